"""How the supervisor and the service loops handle permanent and transient errors."""

import json
import subprocess
import sys
from functools import partial
from threading import Event

import pytest

from core.errors import LedgerError
from operations.maintenance.retention import run_retention_loop
from operations.monitoring.alerts import run_alert_loop

# A supervisor forks and installs signal handlers, so it runs in a process of its own. The child `failing` raises
# `error` at its first start. If it is restarted, it stops the service, which then exits with status 0.
SERVICE_SCRIPT = """
import os, pathlib, signal, sys
from core.errors import *
from operations.service.logging_setup import configure_logging
from operations.service.supervisor import ProcessSpec, Supervisor

class CustomLedgerError(LedgerError):
    exit_status = 7

def fail_once(process):
    marker = pathlib.Path("started")
    if not marker.exists():
        marker.touch()
        raise {error}
    os.kill(os.getppid(), signal.SIGTERM)

configure_logging()
idle = ProcessSpec("idle", lambda process: process.stop_event.wait())
specs = [idle, ProcessSpec("failing", fail_once)]
if {after_reload}:
    edits = iter([specs])
    supervisor = Supervisor([idle], once=False, reload=lambda force: next(edits, None), roll_back=lambda _: [idle])
else:
    supervisor = Supervisor(specs, once={once})
sys.exit(supervisor.run())
"""


def run_failing_service(directory, error, *, once=False, after_reload=False):
    """Return the exit status of `SERVICE_SCRIPT`, and the event and reason of each entry that it logged."""
    script = SERVICE_SCRIPT.format(error=error, once=once, after_reload=after_reload)
    result = subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, timeout=30)
    entries = map(json.loads, result.stderr.splitlines())
    return result.returncode, [(entry["event"], entry.get("reason")) for entry in entries]


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        ("LedgerError('cause')", 2),
        ("CustomLedgerError('cause')", 7),
        ("ExceptionGroup('tasks', [LedgerUnavailableError('outage'), LedgerError('cause')])", 2),
        ("ProjectError('cause')", 2),
    ],
)
def test_permanent_error_stops_the_service_with_its_message_and_exit_status(tmp_path, error, expected_status):
    assert run_failing_service(tmp_path, error) == (expected_status, [("cannot go on", "cause")])


def test_permanent_ledger_error_after_a_reload_is_not_rolled_back(tmp_path):
    assert run_failing_service(tmp_path, "LedgerError('cause')", after_reload=True) == (2, [("cannot go on", "cause")])


@pytest.mark.parametrize("error", ["LedgerUnavailableError('outage')", "ValueError('bug')"])
def test_child_is_restarted_after_an_outage_or_a_crash(tmp_path, error):
    exit_status, entries = run_failing_service(tmp_path, error)
    assert (exit_status, entries[-1]) == (0, ("child died and is restarted", None))


def test_outage_stops_a_once_service(tmp_path):
    exit_status, entries = run_failing_service(tmp_path, "LedgerUnavailableError('outage')", once=True)
    assert (exit_status, entries) == (1, [("cannot go on", "outage")])


@pytest.mark.parametrize(
    "run_loop", [run_alert_loop, partial(run_retention_loop, once=False)], ids=["alerts", "retention"]
)
def test_loop_propagates_a_permanent_write_error(sqlite_project, monkeypatch, run_loop):
    # An acknowledged finding that is now resolved makes the health check write.
    sqlite_project.configure_report(every="never")
    assert sqlite_project.run_cli_json("acknowledge", "--all")
    sqlite_project.configure_report(every="quarter", at=None)
    stop_event = Event()

    def fail_write(*_arguments):
        stop_event.set()  # a loop that swallows the error returns instead of hanging the test
        raise LedgerError("permission denied")

    with sqlite_project.open_context() as context:
        monkeypatch.setattr(context.ledger, "write", fail_write)
        with pytest.raises(LedgerError, match="permission denied"):
            run_loop(context, stop_event)

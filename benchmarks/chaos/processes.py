"""The processes under test, started through the real command."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_CHECKOUT_ROOT = Path(__file__).parents[2]


class HostProcess:
    """One `reportfan` command in its own process group, which simulates a host."""

    def __init__(self, project_directory, *, command_prefix=(), disabled_safeguard=None):
        module_arguments = (
            ["benchmarks.chaos.disable_safeguard", disabled_safeguard] if disabled_safeguard else ["reportfan"]
        )
        self._project_directory = project_directory
        self._command = [*command_prefix, sys.executable, "-P", "-m", *module_arguments]
        self._process, self.is_suspended = None, False

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def start(self, *arguments):
        self.kill()
        with (self._project_directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, *arguments],
                cwd=self._project_directory,
                env=os.environ | {"PYTHONPATH": str(_CHECKOUT_ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def get_child_pids(self):
        with suppress(OSError):
            pid = self._process.pid
            return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        return []

    def kill_children(self):
        """Send SIGKILL to the child processes only. The service's supervisor restarts them."""
        for child_pid in self.get_child_pids():
            with suppress(ProcessLookupError):
                os.kill(child_pid, signal.SIGKILL)

    def suspend(self):
        self.is_suspended = True
        self._send_signal(signal.SIGSTOP)

    def resume(self):
        self.is_suspended = False
        self._send_signal(signal.SIGCONT)

    def kill(self):
        self._send_signal(signal.SIGKILL)
        if self._process:
            self._process.wait()
        self._process, self.is_suspended = None, False

    def _send_signal(self, signal_number):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal_number)

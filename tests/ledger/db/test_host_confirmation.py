"""A new host does not act on a ledger until a host with records has confirmed it, or would have objected."""

from datetime import timedelta
from threading import Event
from time import monotonic

import pytest
from sqlalchemy import select

from ledger.db.connection import Ledger
from ledger.db.host_confirmation import wait_for_confirmation
from ledger.db.schema import open_ledger
from ledger.tables import unconfirmed_counters
from tests.ledger.db.test_commit_tracking import commit_change, copy_directory_in_place
from tests.support.project import ProjectFixture, wait_until, wait_until_equal

LONG_TIMEOUT = timedelta(hours=1)


@pytest.fixture
def switch_host(monkeypatch, tmp_path_factory):
    """Return a function that makes this process a new host."""
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("host")))


def is_confirmed(ledger_url):
    """Return whether a service of this host would start without waiting."""
    stop_event = Event()
    stop_event.set()
    with open_ledger(ledger_url) as ledger:
        return wait_for_confirmation(ledger, LONG_TIMEOUT, stop_event)


def list_unconfirmed_counters(ledger_url):
    with Ledger(ledger_url) as ledger:
        return ledger.read(lambda transaction: transaction.execute(select(unconfirmed_counters)).all())


def test_first_installation_does_not_wait(project, ledger, switch_host):
    commit_change(ledger)
    switch_host()
    assert is_confirmed(project.ledger_url)
    project.run_scheduler_once()
    assert is_confirmed(project.ledger_url)


def test_own_commits_and_other_new_hosts_confirm_nothing(project, switch_host):
    project.run_scheduler_once()
    assert is_confirmed(project.ledger_url)
    for _ in range(2):
        switch_host()
        assert project.run_cli("pause").exit_code == 0
        assert not is_confirmed(project.ledger_url)
        assert not is_confirmed(project.ledger_url)


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_running_host_confirms_a_new_one(sqlite_project, monkeypatch, tmp_path, role):
    sqlite_project.run_scheduler_once()
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "new_host"))
        assert not is_confirmed(sqlite_project.ledger_url)
    getattr(sqlite_project, f"run_{role}_once")()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new_host"))
    assert is_confirmed(sqlite_project.ledger_url)


def test_only_host_confirms_itself_after_the_timeout(sqlite_project, switch_host):
    sqlite_project.run_scheduler_once()
    switch_host()
    started_at = monotonic()
    with open_ledger(sqlite_project.ledger_url) as ledger:
        assert wait_for_confirmation(ledger, timedelta(seconds=0.2), Event())
    assert monotonic() - started_at >= 0.2 and is_confirmed(sqlite_project.ledger_url)


@pytest.mark.slow
@pytest.mark.parametrize(("is_restored", "expected_exit_status"), [(True, 1), (False, 0)])
def test_new_host_that_starts_before_a_surviving_one_sends_nothing_twice(
    tmp_path, relay, request, is_restored, expected_exit_status
):
    (ledger_directory := tmp_path / "ledger").mkdir()
    project = ProjectFixture(tmp_path / "project", f"sqlite:///{ledger_directory}/ledger.db", relay)
    request.addfinalizer(project.close)
    project.run_cli("migrate")
    project.add_sellers(2)
    project.replay_period()
    if is_restored:
        (snapshot := tmp_path / "snapshot").mkdir()
        copy_directory_in_place(ledger_directory, snapshot)
        project.run_worker_once()
        copy_directory_in_place(snapshot, ledger_directory)

    new_host = project.spawn_cli("run", "--once", "--role", "worker", XDG_STATE_HOME=str(tmp_path / "new_host"))
    wait_until(lambda: "new host waits" in new_host.output())
    assert list_unconfirmed_counters(project.ledger_url) and len(relay.mails) == 2 * is_restored
    project.run_worker_once()
    wait_until_equal(new_host.poll, expected_exit_status)
    assert relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 1}

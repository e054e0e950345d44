"""An exception while rendering or sending ends in an outcome, and a permanent ledger error stops the worker."""

import inspect
import pkgutil
from datetime import timedelta
from itertools import count

import pytest

from core.errors import LedgerError
from delivery.worker import jobs, render_process

SMTP_SESSION = "delivery.transports.smtp.session:SmtpSession"


@pytest.fixture
def inject_error(monkeypatch):
    """Return a function that makes the first call of `owner_path`'s attribute `name` raise `error`."""

    def patch_attribute(owner_path, name, error):
        owner, call_indexes = pkgutil.resolve_name(owner_path), count()
        original = getattr(owner, name)

        def raise_once(*arguments, **keywords):
            if next(call_indexes) == 0:
                raise error
            return original(*arguments, **keywords)

        async def raise_once_async(*arguments, **keywords):
            return await raise_once(*arguments, **keywords)

        monkeypatch.setattr(owner, name, raise_once_async if inspect.iscoroutinefunction(original) else raise_once)

    return patch_attribute


@pytest.fixture
def queued_project(sqlite_project):
    sqlite_project.configure(smtp={"connections": 1})
    sqlite_project.add_sellers(4)
    sqlite_project.replay_period()
    return sqlite_project


@pytest.fixture
def subprocess_rendering(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_INLINE_ROW_COUNT", -1)


@pytest.mark.parametrize("formats", [["csv"], pytest.param(["csv", "xlsx"], marks=pytest.mark.slow)], ids="+".join)
def test_timestamp_beyond_the_tenants_zone_ends_in_an_outcome(postgres_project, formats):
    project = postgres_project
    project.configure(sources={"default": project.ledger_url})
    project.set_tenants(acme="Europe/Berlin")
    project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT :tenant AS tenant, id, id AS owner, 's' || id || '@acme.test' AS email, 'Seller' AS name"
        " FROM generate_series(1, 2) AS id",
    )
    project.write_file(
        "reports/shipments/shipments.sql",
        "SELECT :tenant AS tenant, seller_id, 'item' AS item, valid_until FROM"
        " (VALUES (1, timestamp '9999-12-31 23:59:59'), (2, timestamp '2026-01-01')) AS t (seller_id, valid_until)",
    )
    project.configure_report(data={"shipments": {"attach": formats}})
    project.replay_period()
    project.run_worker_once()

    assert project.lookup_delivery("1")["state"] in ("sent", "failed")
    assert project.lookup_delivery("2")["state"] == "sent"
    assert project.list_runs()[0]["state"] == "done"


@pytest.mark.parametrize(
    ("owner_path", "name", "expected_state"),
    [
        ("delivery.message.tracking:TrackingHeaderBuilder", "build_headers", "failed"),
        ("delivery.message.composer:MessageComposer", "__init__", "failed"),
        ("delivery.message.composer:MessageComposer", "compose_message", "failed"),
        ("delivery.transports.smtp.transport:SmtpTransport", "open_connection", "queued"),
        (SMTP_SESSION, "prepare_message", "queued"),
        ("delivery.worker.group_commit:GroupCommitter", "commit_intent", "queued"),
        (SMTP_SESSION, "commit_message", "unknown"),
    ],
)
def test_exception_at_each_stage_ends_only_that_delivery(
    queued_project, inject_error, owner_path, name, expected_state
):
    inject_error(owner_path, name, ZeroDivisionError("injected"))
    queued_project.run_worker_once()

    assert queued_project.get_state_counts() == {"sent": 3, expected_state: 1}
    assert len(queued_project.relay.mails) == 3
    [attempt] = queued_project.lookup_delivery("1")["attempts"]
    assert attempt["state"] == expected_state
    assert "ZeroDivisionError" in attempt["reply"]

    queued_project.run_worker_once(timedelta(hours=1))
    assert len(queued_project.relay.mails) == (4 if expected_state == "queued" else 3)
    assert set(queued_project.relay.recipients.values()) == {1}


def test_exception_after_the_relay_accepted_is_unknown_and_not_resent(queued_project, inject_error):
    inject_error("delivery.worker.relay_dispatcher:RelayDispatcher", "handle_acceptance", ZeroDivisionError())
    queued_project.run_worker_once()
    queued_project.run_worker_once(timedelta(hours=1))
    assert queued_project.get_state_counts() == {"sent": 3, "unknown": 1}
    assert len(queued_project.relay.mails) == len(queued_project.relay.recipients) == 4


@pytest.mark.parametrize("name", ["reset", "close"])
def test_exception_between_messages_changes_no_outcome(queued_project, inject_error, name):
    inject_error(SMTP_SESSION, name, ZeroDivisionError())
    queued_project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if address == "s1@acme.test" else None
    queued_project.run_worker_once()
    assert queued_project.get_state_counts() == {"sent": 3, "rejected": 1}


def test_message_of_a_transport_exception_is_neither_logged_nor_stored(queued_project, inject_error, caplog):
    inject_error(SMTP_SESSION, "prepare_message", ValueError("token=hunter2"))
    queued_project.run_worker_once()
    assert "unexpected error" in caplog.messages
    assert "hunter2" not in str([vars(record) for record in caplog.records])
    assert "hunter2" not in str(queued_project.lookup_delivery("1"))


@pytest.mark.usefixtures("subprocess_rendering")
def test_failure_to_spawn_a_render_process_is_retried(queued_project, inject_error):
    inject_error("asyncio", "create_subprocess_exec", OSError("injected"))
    queued_project.run_worker_once()
    assert queued_project.get_state_counts() == {"sent": 3, "queued": 1}


@pytest.mark.usefixtures("subprocess_rendering")
def test_render_process_that_never_starts_does_not_block_the_worker(queued_project, monkeypatch):
    monkeypatch.setattr(render_process, "_BOOTSTRAP_CODE", "raise SystemExit(3)")
    monkeypatch.setattr(render_process, "_START_RETRY_DELAY_SECONDS", 0)
    queued_project.run_worker_once()
    assert queued_project.get_state_counts() == {"queued": 4}
    assert "failed to start 3 times (exit status 3)" in queued_project.lookup_delivery("1")["reason"]


@pytest.mark.usefixtures("subprocess_rendering")
@pytest.mark.parametrize(
    ("module_name", "function_name"),
    [
        ("lease", "insert_worker"),
        ("claimer", "claim_deliveries"),
        ("render_queue", "load_delivery_chunks"),
        ("group_commit", "write_claim_updates"),
        ("ledger_sync", "archive_finished_claims"),
        ("loop", "delete_worker"),
    ],
)
def test_permanent_ledger_error_stops_the_worker(queued_project, inject_error, module_name, function_name):
    error = LedgerError("permission denied")
    inject_error(f"delivery.worker.{module_name}", function_name, error)
    with pytest.raises(LedgerError) as raised:
        queued_project.run_worker_once()
    assert raised.value is error

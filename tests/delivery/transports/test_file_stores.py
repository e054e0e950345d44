"""File destinations, on a directory, moto and OpenSSH."""

import asyncio
import errno
import os
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import pytest
from asyncssh.sftp import SFTPClientHandler
from sqlalchemy import text

from delivery.payloads.models import Payload, PayloadFile
from delivery.transports.base import SendStatus
from delivery.transports.files.base import FileStoreConnection
from delivery.transports.registry import create_transport
from reports.project import load_project
from tests.delivery.message.test_dkim import get_pem
from tests.support.file_stores import open_file_store
from tests.support.project import REPORT_DATE
from tests.support.ssh_server import generate_ssh_key

S3, SFTP = pytest.param("s3", marks=pytest.mark.slow), pytest.param("sftp", marks=pytest.mark.slow)
ON_ALL = pytest.mark.parametrize("store", ["file", S3, SFTP], indirect=True)
ON_DIRECTORIES = pytest.mark.parametrize("store", ["file", SFTP], indirect=True)


@pytest.fixture
def store(request, sqlite_project, tmp_path):
    with open_file_store(getattr(request, "param", "file"), tmp_path) as store:
        sqlite_project.configure(destinations={"archive": store.settings})
        sqlite_project.configure_report(deliver_to=["mail", "archive"], data={"shipments": {"attach": ["csv"]}})
        yield store


def configure_archive(project, **settings):
    project.configure(destinations={"archive": settings})


def send_period(project, seller_count=1):
    if seller_count:
        project.add_sellers(seller_count)
    project.replay_period()
    project.run_worker_once()


def store_files(project, *files):
    """Store each pair of path and content concurrently, and return the results."""
    settings = load_project(project.root).settings
    transport = create_transport(settings.destinations["archive"], settings, None)
    payloads = [
        Payload(key=b"", date_header=datetime.now(UTC), body_hash="", files=(PayloadFile(path, "text/csv", content),))
        for path, content in files
    ]

    async def send_all():
        return await asyncio.gather(*map(transport.send_message, payloads))

    return asyncio.run(send_all())


def list_archive_states(project):
    with project.open_context() as context:
        query = text("SELECT state FROM deliveries WHERE route = 'destination:archive' ORDER BY id")
        return context.ledger.read(lambda transaction: transaction.execute(query).scalars().all())


@ON_ALL
def test_files_are_byte_for_byte_as_mailed_even_if_stored_later(sqlite_project, store):
    sqlite_project.configure(public={"url": "https://mail.shop.test"}, smtp={"provider": "mailgun"})
    sqlite_project.configure_report(data={"shipments": {"attach": ["csv", "xlsx"]}})
    sqlite_project.add_sellers(2)
    configure_archive(sqlite_project, eml=True, rate="1/h")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once(timedelta(minutes=5))
    assert (len(sqlite_project.relay.mails), len(store.read_files())) == (2, 3)
    sqlite_project.run_worker_once(timedelta(hours=2))

    for seller_id in (1, 2):
        [mail] = sqlite_project.relay.get_mails_to(f"s{seller_id}@acme.test")
        prefix = f"acme/shipments/{REPORT_DATE}/{seller_id}-"
        files = {Path(path).name: content for path, content in store.read_files().items() if path.startswith(prefix)}
        expected_files = {
            part.get_filename(): part.get_payload(decode=True) for part in mail.message.iter_attachments()
        }
        assert files == expected_files | {f"shipments-{REPORT_DATE}.eml": mail.raw}


def read_eml(store):
    [eml] = [content for path, content in store.read_files().items() if path.endswith(".eml")]
    return eml


@pytest.mark.parametrize("provider", [None, "ses"])
def test_eml_has_the_dkim_signature_of_its_mail(sqlite_project, store, provider):
    configure_archive(sqlite_project, eml=True)
    sqlite_project.write_file("dkim.pem", get_pem("ed25519"))
    sqlite_project.configure(
        smtp={"provider": provider}, dkim={'"shop.test"': {"selector": "a", "key_file": "dkim.pem"}}
    )
    send_period(sqlite_project)
    assert read_eml(store).startswith(b"DKIM-Signature:") and read_eml(store) == sqlite_project.relay.mails[0].raw


def test_mail_that_has_waited_for_days_has_a_current_date_and_equals_its_eml(sqlite_project, store):
    configure_archive(sqlite_project, eml=True, rate="1/d")
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once(timedelta(days=3, minutes=10))
    sqlite_project.run_worker_once(timedelta(days=5))  # the second `.eml` is stored long after its mail was sent

    mails, emls = sqlite_project.relay.mails, [file for path, file in store.read_files().items() if ".eml" in path]
    assert sorted(emls) == sorted(mail.raw for mail in mails)
    sent_at = datetime.fromisoformat(sqlite_project.run_cli_json("lookup", "s1@acme.test")[0]["attempts"][0]["at"])
    assert timedelta() <= sent_at - parsedate_to_datetime(mails[0].message["Date"]) < timedelta(hours=1)


def test_eml_is_that_of_the_subscribers_mail_when_it_has_several_recipients(sqlite_project, store):
    configure_archive(sqlite_project, eml=True)
    sqlite_project.configure(public={"url": "https://mail.shop.test"})
    sqlite_project.configure_report(cc=["manager@acme.test"])
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'b@acme.test; a@acme.test'")
    send_period(sqlite_project, 0)
    assert read_eml(store) == sqlite_project.relay.get_mails_to("a@acme.test")[0].raw


def test_report_without_attachments_or_an_address_is_stored_as_a_message(sqlite_project, store):
    sqlite_project.configure_report(deliver_to=["archive"], data={"shipments": {"attach": None}})
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("UPDATE sellers SET email = ''")
    send_period(sqlite_project, 0)
    [(path, content)] = store.read_files().items()
    assert path.endswith(f"/shipments-{REPORT_DATE}.eml") and b"Subject: Shipments for" in content


@pytest.mark.slow
def test_large_report_is_rendered_in_a_subprocess(sqlite_project, store):
    sqlite_project.add_shipments(*[("acme", 1, f"item {index}", f"{REPORT_DATE} 12:00:00") for index in range(600)])
    send_period(sqlite_project)
    [attachment] = sqlite_project.relay.mails[0].message.iter_attachments()
    assert list(store.read_files().values()) == [attachment.get_payload(decode=True)]


@pytest.mark.parametrize("subscriber_id", ["../../../../escaped", "/etc/x", "..", "a\\b:c", "é" * 200])
def test_subscriber_id_stays_one_segment(sqlite_project, store, subscriber_id):
    configure_archive(sqlite_project, path="{year}/{month}/{subscriber}/{subscriber}{subscriber}-{file_name}")
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', ?, 'a@acme.test', 'A')", [subscriber_id])
    sqlite_project.add_shipments(("acme", subscriber_id, "item", f"{REPORT_DATE} 12:00:00"))
    send_period(sqlite_project, 0)
    [path] = map(Path, store.read_files())
    assert (path.parts[:2], len(path.parts), path.suffix) == (("2025", "11"), 4, ".csv")


@ON_ALL
def test_deliveries_with_one_path_keep_their_own_files_and_a_repeat_adds_none(sqlite_project, store):
    files = [("a b/report.csv", b"content %d" % index) for index in range(3)]
    results = [store_files(sqlite_project, file)[0] for file in files]
    stored_files = store.read_files()
    assert len(stored_files) == 3
    for result, (_, content) in zip(results, files, strict=True):
        _, url = result.reason.split()
        assert stored_files["a b/" + unquote(url).rpartition("/a b/")[2]] == content
    assert store_files(sqlite_project, *files) == results
    assert store.read_files() == stored_files


@ON_DIRECTORIES
def test_concurrent_writers_never_replace_a_file(sqlite_project, store):
    contents = [bytes([index]) * 100_000 for index in range(6)]
    store_files(sqlite_project, *[("a/b/report.csv", content) for content in contents])
    assert sorted(store.read_files().values()) == contents


@ON_DIRECTORIES
def test_symbolic_link_out_of_the_root_is_refused(sqlite_project, store, tmp_path):
    (tmp_path / "outside").mkdir()
    (store.root / "link").symlink_to(tmp_path / "outside")
    [result] = store_files(sqlite_project, ("link/a/report.csv", b"x"))
    assert (result.status, list((tmp_path / "outside").iterdir())) == (SendStatus.REJECTED, [])


@ON_DIRECTORIES
def test_only_an_abandoned_staged_file_is_removed(sqlite_project, store):
    (store.root / ".reportfan-tmp").mkdir()
    for name in ("abandoned", "in progress"):
        (store.root / ".reportfan-tmp" / name).write_text("partial")
    os.utime(store.root / ".reportfan-tmp/abandoned", (1, 1))
    store_files(sqlite_project, ("a.csv", b"x"))
    assert store.read_files().keys() == {"a.csv", ".reportfan-tmp/in progress"}


def test_failed_write_leaves_no_partial_file(sqlite_project, store, monkeypatch):
    def fail_to_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_to_sync)
    [result] = store_files(sqlite_project, ("a.csv", b"x"))
    assert (result.reason, store.read_files()) == ("The file store failed: No space left on device", {})


def test_file_system_without_hard_links_works(sqlite_project, store, monkeypatch):
    def fail_to_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", fail_to_link)
    for content in (b"x", b"y", b"x"):
        store_files(sqlite_project, ("a.csv", content))
    assert sorted(store.read_files().values()) == [b"x", b"y"]


def test_failure_after_a_write_is_repeated_and_is_never_unknown(sqlite_project, store, monkeypatch):
    commit_message = FileStoreConnection.commit_message

    async def commit_and_raise(*arguments):
        patch.undo()
        await commit_message(*arguments)
        raise RuntimeError

    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    with monkeypatch.context() as patch:
        patch.setattr(FileStoreConnection, "commit_message", commit_and_raise)
        sqlite_project.run_worker_once()
    sqlite_project.run_worker_once(timedelta(days=3))
    assert (list_archive_states(sqlite_project), len(store.read_files())) == (["sent"], 1)


def test_unsubscribe_stops_the_mail_but_not_the_archive(sqlite_project, store):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    assert sqlite_project.run_cli("suppress", "add", "s1@acme.test", "--reason", "Asked").exit_code == 0
    sqlite_project.run_worker_once()
    assert (len(sqlite_project.relay.mails), len(store.read_files())) == (0, 1)


def test_redirect_to_stores_nothing(sqlite_project, store):
    sqlite_project.configure(mail={"redirect_to": "me@shop.test"})
    send_period(sqlite_project)
    assert (sqlite_project.relay.recipients, store.read_files()) == ({"me@shop.test": 1}, {})
    assert list_archive_states(sqlite_project) == ["skipped"]


@pytest.mark.slow
def test_outage_of_one_destination_holds_up_no_other(sqlite_project, store, tmp_path):
    sqlite_project.configure(destinations={"unmounted": {"url": (tmp_path / "missing").as_uri()}})
    sqlite_project.configure_report(deliver_to=["unmounted", "mail", "archive"])
    send_period(sqlite_project, 5)
    assert (len(sqlite_project.relay.mails), len(store.read_files())) == (5, 5)
    assert not (tmp_path / "missing").exists()


@pytest.mark.parametrize("store", [SFTP], indirect=True)
def test_sftp_connects_only_to_a_known_host_key(sqlite_project, store, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    host, (_, other_key) = f"[127.0.0.1]:{store.server.port}", generate_ssh_key()

    def store_with(known_hosts, **settings):
        sqlite_project.write_file("known_hosts", known_hosts)
        configure_archive(sqlite_project, **{"host_key": None, "known_hosts_file": None} | settings)
        return store_files(sqlite_project, ("a.csv", b"x"))[0].reason

    assert "host key is unknown or has changed" in store_with("", host_key=other_key)
    assert "host key is unknown or has changed" in store_with(f"{host} {other_key}", known_hosts_file="known_hosts")
    assert "host key is unknown or has changed" in store_with("", known_hosts_file="known_hosts")
    assert "Set `host_key`" in store_with("")
    assert "`host_key` has an invalid key" in store_with("", host_key="SHA256:abc")
    assert store.read_files() == {}
    store_with(f"{host} {store.server.host_key}", known_hosts_file="known_hosts")
    assert store.read_files() == {"a.csv": b"x"}


def test_project_that_sends_no_mail_needs_no_relay(sqlite_project, store):
    sqlite_project.configure(smtp=None)
    sqlite_project.configure_report(deliver_to=["archive"])
    sqlite_project.add_sellers(1)
    assert sqlite_project.run_cli("check").exit_code == 0
    send_period(sqlite_project, 0)
    assert len(store.read_files()) == 1


@pytest.mark.parametrize("store", [SFTP], indirect=True)
def test_sftp_requests_do_not_grow_with_existing_directories(sqlite_project, store):
    def count_requests(directory):
        store_files(sqlite_project, (f"{directory}/first/a.csv", b"a"))
        with patch.object(
            SFTPClientHandler, "_send_request", autospec=True, side_effect=SFTPClientHandler._send_request
        ) as send_request:
            [result] = store_files(sqlite_project, (f"{directory}/second/b.csv", b"b"))
        assert result.status is SendStatus.ACCEPTED
        return send_request.call_count

    assert count_requests("shallow") == count_requests("/".join(["deep"] * 10)) > 0

"""Known-answer tests for hashes and strings that outlive a release: in the ledger and in sent mails."""

import sqlite3
from contextlib import closing

import pytest

from ledger.identifiers import compute_business_key, compute_search_hash
from ledger.keyed_hashes import hash_address, hash_subscription
from ledger.maintenance.recovery import _RECOVERING_ORIGIN_SUFFIX
from ledger.maintenance.transfer import _UNFINISHED_ORIGIN
from tests.console.web.helpers import ConsoleServer, find_form
from tests.support.public_client import open_public_client

LEDGER_SECRET = bytes(range(32))
BUSINESS_KEY = "95b52bbdbef674c605549202560692bfe52bb21b168b5bbd62afb3f414957729"
RETURN_PATH_SIGNATURE = "95b52bbdbef674c605549202c6378b79a72f5a4c"
UNSUBSCRIBE_TOKEN = "p_IPe8-mkeL1dPlvmlIMZhByTQNv19O1ENUon4SdlIaDgGoZU0Jbg6m8fznN"
TOKEN_DIGEST = "71536e85006494da40f79ac5382b8e96e12ea829df079882bf2802766ce272bd"  # of "rf_fixed"
RELEASED_COOKIE_SIGNATURE = "a7dfe116b7c1036f6cbc563a8aabf3ba153613d4f7ef558fe73252df23ab65ed"
ROW_HASH = "c4ebf2715171e499"


def connect_to_ledger(project):
    return closing(sqlite3.connect(project.ledger_url.removeprefix("sqlite:///"), autocommit=True))


def dump_ledger(project):
    """Return the ledger as lower-case SQL, so that a test can find a value without naming its table or column."""
    with connect_to_ledger(project) as connection:
        return "\n".join(connection.iterdump()).lower()


@pytest.fixture
def keyed_project(sqlite_project):
    with connect_to_ledger(sqlite_project) as connection:
        connection.execute("UPDATE identity SET secret = ?", [LEDGER_SECRET])
    return sqlite_project


def test_business_key_and_search_hash():
    assert compute_business_key("acme", "1", "2025-11-03", "shipments", 1).hex() == BUSINESS_KEY
    copy_key = compute_business_key("acme", "1", "2025-11-03", "shipments", 2, 3)
    assert copy_key.hex() == "b622675c9283b7212bead4dab497611fdce485b16b55acd8b238237e7e775a13"
    assert compute_search_hash(" S1@Acme.test") == -5130479


def test_suppression_hashes():
    assert hash_address(LEDGER_SECRET, "S1@Bücher.test") == "803b7bd9092aa72c967a3f6cc7a8694a"
    assert hash_subscription(LEDGER_SECRET, "acme", "shipments", "1") == "a35831159fff4cf17c14878db57c7bc3"


def test_tracking_headers_return_path_and_unsubscribe_token(keyed_project):
    keyed_project.configure(smtp={"return_path": "bounces@shop.test"}, public={"url": "https://mail.shop.test"})
    keyed_project.add_sellers(1)
    keyed_project.replay_period()
    keyed_project.run_worker_once()
    [mail] = keyed_project.relay.mails
    assert mail.sender == f"bounces+{RETURN_PATH_SIGNATURE}@shop.test"
    assert mail.message["Message-ID"].strip() == f"<{BUSINESS_KEY}@shop.test>"
    assert mail.message["X-Reportfan-Key"].strip() == BUSINESS_KEY
    assert mail.message["X-Reportfan-Seal"] == RETURN_PATH_SIGNATURE
    assert mail.message["List-Unsubscribe"].strip() == f"<https://mail.shop.test/unsubscribe/{UNSUBSCRIBE_TOKEN}>"
    with open_public_client(keyed_project) as client:
        assert client.post(f"/unsubscribe/{UNSUBSCRIBE_TOKEN}").status_code == 200


def test_token_digest_and_sign_in_after_upgrade(keyed_project, monkeypatch):
    with closing(ConsoleServer(keyed_project)) as console:
        with monkeypatch.context() as patch:
            patch.setattr("secrets.token_urlsafe", lambda byte_count: "fixed")
            assert console.create_token() == "rf_fixed"
        assert TOKEN_DIGEST in dump_ledger(keyed_project)
        client = console.create_client()
        # Session cookies are not a released interface. One from the release leads to the sign-in page.
        released_cookie = f"reportfan_session={TOKEN_DIGEST}.99999999999.{RELEASED_COOKIE_SIGNATURE}"
        assert client.get("/runs", headers={"Cookie": released_cookie}).headers["location"].startswith("/sign-in")
        client.post("/sign-in", data={"token": "rf_fixed"})
        assert client.get("/api/runs").status_code == 200
        url, fields = find_form(client.get("/overview"), "/pause")
        assert client.post(url, data=fields).status_code == 303


def test_row_hash_for_late_rows(sqlite_project):
    sqlite_project.configure_report(data={"shipments": {"id": "item", "attach": "csv"}})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    is_stored = ROW_HASH in dump_ledger(sqlite_project)
    assert is_stored, f"The ledger does not contain the row hash {ROW_HASH}."


def test_digest_ordering_key(sqlite_project):
    sqlite_project.configure_report(every=None, at=None, event="shipped", coalesce="15m")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql", "SELECT tenant, seller_id, item FROM shipments WHERE item = :item"
    )
    sqlite_project.run_cli_json("emit", "shipped", "--tenant", "acme", "--id", "first")
    sqlite_project.run_scheduler_once()
    is_stored = "' digests of shipments without item'" in dump_ledger(sqlite_project)
    assert is_stored, "The ledger does not contain the ordering key ' digests of shipments without item'."


def test_markers_of_interrupted_recovery_and_move():
    assert (_RECOVERING_ORIGIN_SUFFIX, _UNFINISHED_ORIGIN) == (", being recovered", "an unfinished move")

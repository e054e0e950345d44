"""A revision corrects exactly those whose content has changed, and shows what has changed."""

import pytest
from sqlalchemy import update

from ledger.tables import deliveries
from tests.operations.plans.helpers import REVISE, send_period, update_item
from tests.support.project import REPORT_DATE

QUERY_PATH = "reports/shipments/shipments.sql"


def test_another_sellers_change_invalidates_the_fingerprint(sqlite_project):
    send_period(sqlite_project, 2)
    update_item(sqlite_project, 1, "fixed")
    fingerprint = sqlite_project.run_cli_json(*REVISE)["fingerprint"]
    update_item(sqlite_project, 1, f"acme-1-{REPORT_DATE}")
    update_item(sqlite_project, 2, "fixed")
    assert sqlite_project.run_cli(*REVISE, "--fingerprint", fingerprint).exit_code == 1
    assert len(sqlite_project.list_runs()) == 1


def test_diff_shows_the_changed_lines_of_the_body_and_the_attachment(sqlite_project):
    sqlite_project.configure_report(data={"shipments": {"attach": ["csv"], "columns": ["item"]}})
    send_period(sqlite_project, 3)
    update_item(sqlite_project, 2, "lamp")
    [diff] = sqlite_project.run_cli_json(*REVISE, "--diff")["diffs"]
    assert diff["address"] == "s2@acme.test"
    assert [(part["removed"], part["added"]) for part in diff["parts"]] == [
        ([f"Hello Seller 2: [acme-2-{REPORT_DATE}]"], ["Hello Seller 2: [lamp]"]),
        ([f"acme-2-{REPORT_DATE}"], ["lamp"]),
    ]
    assert "+ Hello Seller 2: [lamp]" in sqlite_project.run_cli(*REVISE, "--diff").stdout


@pytest.mark.parametrize("is_shared", [False, True])
def test_rows_in_another_order_need_no_correction_even_if_a_hidden_column_changed(sqlite_project, is_shared):
    if is_shared:
        sqlite_project.configure_report(data={"shipments": {"owner": None, "shared": True}})
    sqlite_project.add_shipments(*(("acme", n, item, f"{REPORT_DATE} 12:00:00") for n in (1, 2, 3) for item in "xyz"))
    sqlite_project.write_file(QUERY_PATH, "SELECT * FROM shipments ORDER BY item")
    send_period(sqlite_project, 3)
    sqlite_project.write_file(QUERY_PATH, "SELECT * FROM shipments ORDER BY item DESC")
    sqlite_project.execute_sql(f"UPDATE shipments SET updated_at = '{REPORT_DATE} 13:00:00' WHERE seller_id = 1")
    [summary] = sqlite_project.run_cli_json(*REVISE)["runs"]
    assert summary["to_send"] == 0 and "3 subscribers have the same rows in another order" in summary["notes"][1]

    sqlite_project.execute_sql("UPDATE shipments SET item = 'w' WHERE seller_id = 2 AND item = 'x'")
    mails = sqlite_project.run_cli_json(*REVISE, "--list")["mails"]
    assert [mail["subscriber"] for mail in mails] == (["1", "2", "3"] if is_shared else ["2"])


def test_changed_row_that_moves_into_a_truncated_table_is_corrected(sqlite_project):
    sqlite_project.add_shipments(("acme", 1, "b", f"{REPORT_DATE} 13:00:00"))
    sqlite_project.write_file(QUERY_PATH, "SELECT * FROM shipments ORDER BY item")
    for name in ("body.txt", "body.html"):
        sqlite_project.write_file(f"reports/shipments/{name}", "{{ data.shipments[0].item }}")
    send_period(sqlite_project, 1)
    sqlite_project.execute_sql("UPDATE shipments SET item = 'a' WHERE item = 'b'")
    assert sqlite_project.run_cli_json(*REVISE)["to_send"] == 1


def test_only_a_subscriber_who_had_a_mail_gets_a_correction(project):
    send_period(project, 1)
    update_item(project, 1, "fixed")
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 2, 's2@acme.test', 'New')")
    project.add_shipments(("acme", 2, "new", f"{REPORT_DATE} 12:00:00"))
    mails = project.run_cli_json(*REVISE, "--list", "--yes")["mails"]
    project.run_worker_once()
    assert [mail["kind"] for mail in mails] == ["correction", "first"]
    assert project.relay.get_mails_to("s1@acme.test")[1].message["Subject"].startswith("Correction: ")
    assert project.relay.get_mails_to("s2@acme.test")[0].message["Subject"] == f"Shipments for {REPORT_DATE}"
    assert project.run_cli_json(*REVISE)["to_send"] == 0
    assert project.run_cli("erase", "s2@acme.test", "--yes").exit_code == 0


@pytest.mark.parametrize("is_pruned", [False, True])
def test_lookup_does_not_call_a_first_mail_of_a_later_edition_corrected(sqlite_project, is_pruned):
    send_period(sqlite_project, 1)
    update_item(sqlite_project, 1, "fixed")
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 2, 's2@acme.test', 'New')")
    sqlite_project.add_shipments(("acme", 2, "new", f"{REPORT_DATE} 12:00:00"))
    sqlite_project.run_cli_json(*REVISE, "--yes")
    sqlite_project.run_worker_once()
    if is_pruned:
        with sqlite_project.open_context() as context:
            context.ledger.write(lambda transaction: transaction.execute(update(deliveries).values(fields=None)))
    corrected, first = (sqlite_project.lookup_delivery(f"s{n}@acme.test", "--period", REPORT_DATE) for n in (1, 2))
    assert (corrected["edition"], first["edition"]) == (2, 2)
    assert corrected["answer"].startswith("The corrected report")
    assert first["answer"].startswith("The report")


def test_diff_shows_an_amount_that_has_moved_into_a_blank_cell(sqlite_project):
    query = "SELECT *, {} AS debit, {} AS credit FROM shipments"
    sqlite_project.write_file("reports/shipments/body.html", "{{ table(data.shipments, ['debit', 'credit']) }}")
    sqlite_project.write_file(QUERY_PATH, query.format("'ten'", "NULL"))
    send_period(sqlite_project, 1)
    sqlite_project.write_file(QUERY_PATH, query.format("NULL", "'ten'"))
    [diff] = sqlite_project.run_cli_json(*REVISE, "--diff")["diffs"]
    assert [(part["removed"], part["added"]) for part in diff["parts"]] == [(["ten"], ["       ten"])]

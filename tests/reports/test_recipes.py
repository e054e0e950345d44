"""Each recipe of docs/how-to/recipes.md, with its files as the page has them, mails the right numbers."""

import re

import pytest

from tests.reports.helpers import get_attachment_contents
from tests.reports.pdf.helpers import extract_text
from tests.reports.rendering.helpers import list_text_lines
from tests.test_examples import find_code_blocks

CREATE_SALES = "CREATE TABLE sales (tenant, seller_id, sold_at, item, amount)"
INSERT_SALE = "INSERT INTO sales VALUES ('acme', ?, ? || ' 12:00:00', ?, ?)"


@pytest.fixture
def recipe_project(sqlite_project):
    sqlite_project.configure(mail={"currency": "USD"})
    sqlite_project.add_sellers(3, days=())
    return sqlite_project


def write_recipe(project, report_id):
    for block in find_code_blocks("toml|sql|jinja", "docs/how-to/recipes.md"):
        path = re.match(r"\S+ (reports/\S+)", block)[1]
        if path.startswith(f"reports/{report_id}/"):
            project.write_file(path, block)


def send_period(project, report_id, period):
    """Return the mails of the period by their recipients."""
    initial_mail_count = len(project.relay.mails)
    project.replay_period(report=report_id, period=period)
    project.run_worker_once()
    return {mail.message["To"].addresses[0].username: mail for mail in project.relay.mails[initial_mail_count:]}


def list_pdf_lines(mail):
    [pdf] = get_attachment_contents(mail.message).values()
    [page] = extract_text(pdf)
    return [" ".join(line.split()) for line in page.splitlines()]


def test_daily_report_compares_with_last_week(recipe_project):
    write_recipe(recipe_project, "daily")
    recipe_project.execute_sql(CREATE_SALES)
    sales = [("2025-10-31", 7), ("2025-11-03", 200), ("2025-11-10", 100.1), ("2025-11-10", 149.9), ("2025-11-11", 9)]
    recipe_project.execute_sql(INSERT_SALE, *((1, day, "Lamp", amount) for day, amount in sales))
    recipe_project.execute_sql(INSERT_SALE, (2, "2025-11-03", "Lamp", 1000))
    mails = send_period(recipe_project, "daily", "2025-11-10")
    assert mails.keys() == {"s1"}
    lines = list_text_lines(mails["s1"])
    assert lines[2:5] == ["Sales: $250.00 (▲ 25% from $200.00)", "Orders: 2 (▲ 100% from 1)", "Month to date: $450.00"]
    assert lines[5:-1] == [
        *("Oct 28 \N{EN DASH} Oct 30 $0.00", "Oct 31 $7.00", "Nov 1 $0.00", "Nov 2 $0.00", "Nov 3 $200.00"),
        *("Nov 4 \N{EN DASH} Nov 9 $0.00", "Nov 10 $250.00"),
    ]


@pytest.mark.slow
def test_statement_has_opening_running_and_closing_balances(recipe_project):
    write_recipe(recipe_project, "account")
    recipe_project.execute_sql("CREATE TABLE customers (tenant, id, email, name)")
    names = ("active", "new", "dormant", "settled")
    recipe_project.execute_sql("INSERT INTO customers VALUES ('acme', ?1, ?1 || '@shop.test', ?1)", *zip(names))
    recipe_project.execute_sql(
        "CREATE TABLE entries (id INTEGER PRIMARY KEY, tenant, customer_id, booked_at, description, amount)"
    )
    recipe_project.execute_sql(
        "INSERT INTO entries VALUES (NULL, 'acme', ?, ? || ' 12:00:00', ?, ?)",
        ("active", "2025-08-05", "Invoice 1", 300.1),
        ("active", "2025-09-30", "Payment", -100),
        ("active", "2025-10-20", "Invoice 2", 75.25),
        ("active", "2025-10-01", "Payment", -250),
        ("active", "2025-11-01", "Invoice 3", 999),
        ("new", "2025-10-31", "Invoice 4", 10),
        ("dormant", "2025-01-01", "Invoice 5", 40),
        *(("settled", "2025-01-01", "Entry", amount) for amount in (0.1, 0.2, -0.3)),
    )
    mails = send_period(recipe_project, "account", "2025-10")
    assert {name: list_text_lines(mail)[3] for name, mail in mails.items()} == {
        "active": "Closing balance: $25.35",
        "new": "Closing balance: $10.00",
        "dormant": "Closing balance: $40.00",
    }
    assert list_pdf_lines(mails["active"])[2:-1] == [
        "Opening balance Closing balance",
        "$200.10 $25.35",
        "Date Description Amount Balance",
        "Oct 1, 2025 Payment -$250.00 -$49.90",
        "Oct 20, 2025 Invoice 2 $75.25 $25.35",
    ]
    assert list_pdf_lines(mails["new"])[2:4] == ["Opening balance Closing balance", "$0.00 $10.00"]


@pytest.mark.slow
def test_alert_is_sent_above_the_limit_and_once_a_week(recipe_project):
    write_recipe(recipe_project, "refund-alert")
    recipe_project.execute_sql("ALTER TABLE sellers ADD refund_limit")
    recipe_project.execute_sql("UPDATE sellers SET refund_limit = 100.1 WHERE id <= 2")
    recipe_project.execute_sql("CREATE TABLE refunds (tenant, seller_id, refunded_at, order_ref, amount)")
    recipe_project.execute_sql(
        "INSERT INTO refunds VALUES ('acme', ?, ? || ' 12:00:00', ?, ?)",
        (1, "2025-10-27", "A-0", 900),
        (1, "2025-10-31", "A-1", 60),
        (1, "2025-11-03", "A-2", 50.5),
        (1, "2025-11-10", "A-3", 120),
        (2, "2025-11-03", "B-1", 100.1),  # exactly at the limit
        (3, "2025-11-03", "C-1", 499),  # below the default limit
    )
    mails = send_period(recipe_project, "refund-alert", "2025-11-03")
    assert {name: mail.message["Subject"] for name, mail in mails.items()} == {"s1": "Refunds of $110.50 in seven days"}
    assert list_text_lines(mails["s1"])[2:7] == [
        "That is more than your limit of $100.10.",
        *("Order Refund", "A-1 $60.00", "A-2 $50.50", "Total $110.50"),
    ]
    assert send_period(recipe_project, "refund-alert", "2025-11-04") == {}
    [mail] = send_period(recipe_project, "refund-alert", "2025-11-10").values()
    assert mail.message["Subject"] == "Refunds of $120.00 in seven days"


def test_manager_gets_one_mail_with_the_rows_of_their_team(recipe_project):
    write_recipe(recipe_project, "team")
    recipe_project.execute_sql("CREATE TABLE managers (tenant, id, email, name)")
    recipe_project.execute_sql("INSERT INTO managers VALUES ('acme', ?1, ?1 || '@shop.test', ?1)", ("ana",), ("bo",))
    recipe_project.execute_sql("CREATE TABLE team_members (tenant, manager_id, seller_id)")
    members = ("ana", 1), ("ana", 2), ("bo", 2), ("bo", 3)
    recipe_project.execute_sql("INSERT INTO team_members VALUES ('acme', ?, ?)", *members)
    recipe_project.execute_sql(CREATE_SALES)
    recipe_project.execute_sql(
        INSERT_SALE,
        (1, "2025-10-28", "Lamp", 500),
        (1, "2025-11-03", "Lamp", 100),
        (1, "2025-11-04", "Lamp", 20),
        (1, "2025-11-05", "Mug", 5),
        (2, "2025-11-09", "Mug", 275),
        (3, "2025-11-06", "Rug", 1000),
    )
    mails = send_period(recipe_project, "team", "2025-W45")
    assert len(recipe_project.relay.mails) == 2
    assert list_text_lines(mails["ana"])[2:-1] == [
        "Sales: $400.00 (▼ 20% from $500.00)",
        *("Seller 2 $275.00", "Seller 1 $125.00"),
        *("Items", "-----", "Item Orders Amount"),
        *("Seller 1", "Lamp 2 $120.00", "Mug 1 $5.00", "Subtotal 3 $125.00"),
        *("Seller 2", "Mug 1 $275.00", "Subtotal 1 $275.00"),
        "Total 4 $400.00",
    ]
    assert "Total 2 $1,275.00" in list_text_lines(mails["bo"])

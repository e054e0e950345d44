"""The `check` command."""

import pytest

from tests.reports.helpers import write_body_templates


@pytest.mark.parametrize(
    ("file_name", "source", "expected_message"),
    [
        ("body.txt", "Hi\n{% if false %}{{ subscribr.name }}{% endif %}", "body.txt, line 2: `subscribr` is not"),
        (
            "body.txt",
            "{% for row in data.shipments %}\n\n{{ row.itme }}{% endfor %}",
            "line 3: `row.itme` is not defined. Did",
        ),
        ("body.html", "\n{{ data.shipment }}", "body.html, line 2: `data.shipment`"),
        ("body.html", "\n{{ 1|mony }}", "body.html, line 2: No filter named 'mony'"),
        (
            "shipments.sql",
            "SELECT tenant, seller_id,\n  itme\n FROM shipments",
            "shipments.sql, line 2: no such column",
        ),
        (
            "shipments.sql",
            "-- rows\nSELECT tenant FROM shipments",
            "shipments.sql, line 2: there is no `seller_id` column",
        ),
    ],
)
def test_check_reports_file_and_line_without_rows(sqlite_project, file_name, source, expected_message):
    sqlite_project.write_file(f"reports/shipments/{file_name}", source)
    result = sqlite_project.run_cli("check", "--no-ledger", "--no-relay")
    assert result.exit_code != 0
    assert expected_message in result.stdout


def test_check_reports_render_error_with_template_path(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT * FROM shipments")
    write_body_templates(sqlite_project, txt="\n{{ 1 / 0 }}")
    results = sqlite_project.run_cli("check", "--no-relay", "--json").json
    [message] = [result["message"] for result in results if not result["ok"]]
    assert message.endswith("reports/shipments/body.txt, line 2: division by zero")


def test_check_accepts_guarded_names_and_warns_about_late_rows(sqlite_project):
    write_body_templates(
        sqlite_project, txt="{% set count = 1 %}{{ count }} {{ tenant.motto|default('') }} {{ subscriber.get('vip') }}"
    )
    result = sqlite_project.run_cli("check", "--no-relay")
    assert result.exit_code == 0
    assert 'set id = "COLUMN"' in result.stdout


@pytest.mark.parametrize(("owner_expression", "expects_warning"), [("id", False), ("'00' || id", True)])
def test_check_warns_about_rows_without_subscriber(sqlite_project, owner_expression, expects_warning):
    sqlite_project.add_sellers(2)
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT * FROM shipments")
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", f"SELECT *, {owner_expression} AS owner FROM sellers"
    )
    result = sqlite_project.run_cli("check", "--no-relay")
    assert result.exit_code == 0
    assert ("No subscriber of acme owns any of the 2 rows" in result.stdout) == expects_warning


@pytest.mark.parametrize(
    ("reply", "is_ok"),
    [("550 5.1.0 Sender address rejected", False), ("554 Nein", False), ("550 5.1.1 No such user", True)],
)
def test_check_tries_each_distinct_sender_and_sends_nothing(sqlite_project, reply, is_ok):
    tenant_rows = "a,UTC,\nb,UTC,\nc,UTC,C <bad@shop.test>\nd,UTC,bad@shop.test\ne,UTC,zed@shop.test\n"
    sqlite_project.write_file("tenants.csv", f"id,timezone,from\n{tenant_rows}")
    senders = []
    sqlite_project.relay.on_mail = senders.append
    sqlite_project.relay.on_rcpt = {"bad@shop.test": reply}.get
    results = sqlite_project.run_cli("check", "--json").json
    assert senders == ["bad@shop.test", "reports@shop.test", "zed@shop.test"]
    assert [result["ok"] for result in results if reply in result["message"]] == [is_ok]
    assert sqlite_project.relay.mails == []


def test_check_tries_tenant_in_another_zone(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", beta="UTC", gamma="UTC", omega="Asia/Tokyo")
    sqlite_project.add_sellers(1, "omega")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql",
        "SELECT tenant, seller_id, date(updated_at) AS item FROM shipments "
        "WHERE tenant = :tenant AND updated_at >= :start AND updated_at < :end",
    )
    result = sqlite_project.run_cli("check", "--no-ledger", "--no-relay")
    assert result.exit_code == 1
    assert "shifted for Asia/Tokyo" in result.stdout


def test_check_counts_the_rows_of_a_dataset_with_a_window(sqlite_project):
    sqlite_project.write_file("reports/shipments/trend.sql", "SELECT :start_date AS day UNION ALL SELECT :end_date")
    trend = {"query": "trend.sql", "shared": True, "all_tenants": True, "window": "7d"}
    sqlite_project.configure_report(data={"trend": trend})
    assert "2 rows read" in sqlite_project.run_cli("check", "--no-ledger", "--no-relay").stdout

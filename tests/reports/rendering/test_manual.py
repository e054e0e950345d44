"""The examples of docs/reference/templates.md work together as one report."""

from tests.reports.rendering.helpers import list_text_lines
from tests.test_examples import find_code_blocks

PAGE = "docs/reference/templates.md"


def test_examples_form_a_translated_report(sqlite_project):
    definition, catalog, _ = find_code_blocks("toml", PAGE)
    body, *fragments = find_code_blocks("jinja", PAGE)
    files = {
        "report.toml": definition,
        "translations.toml": catalog,
        "body.html": body.replace("{% endblock %}", "".join(fragments) + "{% endblock %}"),
        "subscribers.sql": "SELECT tenant, id, id AS owner, email, name FROM sellers WHERE tenant = :tenant",
        "sales.sql": "SELECT * FROM sales WHERE tenant = :tenant AND sold_at >= :start AND sold_at < :end",
    }
    for name, text in files.items():
        sqlite_project.write_file(f"reports/sales/{name}", text)
    sqlite_project.configure(mail={"currency": "EUR", "locale": "de"})
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("CREATE TABLE sales (tenant, seller_id, sold_at, order_ref, region, status, amount)")
    rows = ("2025-09-02 12:00:00", "A-1", 1000), ("2025-10-03 12:00:00", "A-2", 1120)
    sqlite_project.execute_sql("INSERT INTO sales VALUES ('acme', 1, ?, ?, 'North', 'paid', ?)", *rows)
    sqlite_project.replay_period(report="sales", period="2025-10")
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.mails
    lines = list_text_lines(mail)
    assert mail.message["Subject"] == "Umsatz im Oktober 2025"
    assert "Sales: 1.120,00 € (▲ 12 % ggü. 1.000,00 €)" in lines
    assert "A-2 Bezahlt 1.120,00 € (+) <https://shop.example/orders/A-2>" in lines
    assert {"2. Okt. 0,00 € 1.000,00 €", "3. Okt. 1.120,00 € 0,00 €"} <= set(lines)
    assert any(line.endswith("Sie hatten 1 Bestellung.") for line in lines)

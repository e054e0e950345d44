"""Which result columns the check for late rows ignores."""

import pytest

from reports.sources.sql.statement import scan_statement
from reports.sources.sql.volatility import find_volatile_columns

SALES = "FROM sales s WHERE s.at >= :start AND s.at < :end"
JOINED_SALES = "FROM sales s JOIN lines l ON l.sale_id = s.id WHERE s.at >= :start AND s.at < :end"


@pytest.mark.parametrize(
    ("dialect", "sql", "expected_names"),
    [
        ("postgres", f"SELECT id, amount {SALES} ORDER BY random()", ""),
        ("postgres", f"SELECT id, amount {SALES} ORDER BY random() LIMIT 5", "*"),
        ("postgres", f"SELECT id, amount {SALES} AND due < now()", "*"),
        ("postgres", f"SELECT amount, current_date - due AS Overdue, age(at) AS a {SALES}", "overdue a"),
        ("postgres", f"SELECT amount, extract(epoch FROM clock_timestamp()) {SALES}", "*"),
        ("mysql", f"SELECT unix_timestamp() AS a, unix_timestamp(at) AS b, now() AS c {SALES}", "a c"),
        ("sqlite", f"SELECT julianday('now') AS a, unixepoch() AS b, unixepoch(at) AS c {SALES}", "a b"),
        ("duckdb", f"SELECT sum(amount) AS a, count_if(paid) AS b, today() AS c {SALES}", "b c"),
        ("postgres", f"SELECT count(paid_at) AS a, sum(CASE WHEN paid THEN 1 END) AS b, count(*) AS c {SALES}", "a b"),
        ("postgres", f"SELECT s.amount, l.stock {JOINED_SALES}", "stock"),
        ("postgres", f"SELECT sum(l.amount) AS amount {JOINED_SALES}", ""),
        ("postgres", f"SELECT amount, (SELECT sum(amount) FROM sales) AS lifetime {SALES}", "lifetime"),
        ("postgres", f"WITH day AS (SELECT * {SALES}) SELECT sum(amount) AS amount FROM day", ""),
        (
            "postgres",
            (
                f"WITH day AS (SELECT * {SALES}), ever AS (SELECT sum(amount) AS total FROM sales) "
                "SELECT day.amount, amount / total AS share FROM day, ever"
            ),
            "total share",
        ),
        ("postgres", f"SELECT amount {SALES} UNION ALL SELECT sum(amount) AS total FROM sales", "*"),
        ("postgres", f"SELECT s.amount, stock {JOINED_SALES}", "stock"),
        ("postgres", f"SELECT * {JOINED_SALES}", "*"),
        ("postgres", f"SELECT sum(amount) AS amount FROM (SELECT * {JOINED_SALES}) day", ""),
        ("postgres", f"WITH day AS (SELECT amount {JOINED_SALES}) SELECT sum(amount) AS amount FROM day", ""),
        ("postgres", f"WITH day AS (SELECT l.amount {JOINED_SALES}) SELECT sum(amount) AS amount FROM day", ""),
        ("postgres", f"SELECT s.* {JOINED_SALES}", ""),
        ("postgres", f"SELECT sum(amount) AS amount, max(l.stock) AS stock {JOINED_SALES}", "stock"),
        ("postgres", f"SELECT s.amount, sum(l.stock) OVER () AS stock {JOINED_SALES}", "stock"),
        ("postgres", f"SELECT sum(s.quantity * l.price) AS worth, count(*) AS n {JOINED_SALES}", "worth"),
        ("postgres", f"SELECT sum(s.quantity * l.price) AS worth {JOINED_SALES}", ""),
        ("postgres", f"SELECT sum(l.quantity * l.price) AS worth, count(*) AS n {JOINED_SALES}", ""),
        ("postgres", "SELECT p.stock FROM sales s JOIN products p USING (sku) WHERE at >= :start", "stock"),
        (
            "postgres",
            (
                "WITH day AS (SELECT sku, sum(amount) AS amount FROM sales WHERE at >= :start GROUP BY sku) "
                "SELECT day.amount, p.stock FROM day JOIN products p USING (sku)"
            ),
            "stock",
        ),
        (
            "postgres",
            f"SELECT sold, stock FROM (SELECT sku, sum(amount) AS sold {SALES}) day JOIN products USING (sku)",
            "stock",
        ),
        ("postgres", f"SELECT stock FROM products WHERE sku IN (SELECT sku {SALES})", "stock"),
        ("postgres", f"SELECT p.stock FROM products p WHERE EXISTS (SELECT * {SALES} AND s.sku = p.sku)", "stock"),
        ("postgres", f"SELECT amount {SALES} AND EXISTS (SELECT * {JOINED_SALES})", ""),
        ("postgres", f"SELECT stock, (SELECT sum(amount) {SALES}) AS sold FROM products", "stock"),
        ("postgres", "SELECT amount FROM (SELECT at, amount FROM sales) s WHERE at >= :start", ""),
        ("postgres", f"SELECT amount FROM (SELECT amount {SALES}) day", ""),
        ("postgres", f"SELECT amount, CASE WHEN paid THEN 0 ELSE amount END AS due {SALES}", "due"),
        ("postgres", f"SELECT row_number() OVER (ORDER BY at) AS a, rank() OVER (ORDER BY at) AS b {SALES}", "a"),
        ("postgres", f"SELECT lag(amount) OVER (ORDER BY at) AS a, sum(amount) OVER (ORDER BY at) AS b {SALES}", "a"),
        ("postgres", f"SELECT amount, sum(amount) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) AS a {SALES}", "a"),
    ],
)
def test_volatile_columns(dialect, sql, expected_names):
    assert find_volatile_columns(scan_statement(sql, dialect, None), dialect) == set(expected_names.split())

"""Every output shows the same value for each column type, from each database."""

import html
import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import msgspec
import pytest
from babel import dates, numbers
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from core.errors import DataError, ProjectError, RenderError
from reports.attachments.pdf_writer import PdfWriter
from tests.reports.helpers import (
    parse_csv_attachment,
    parse_xlsx_attachment,
    render_preview_mail,
    set_source_rows,
    write_body_templates,
)
from tests.support import mariadb

QUERY_PATH = "reports/shipments/shipments.sql"
ZONE = ZoneInfo("America/Chicago")
DATABASES = ["postgresql", "mariadb", "sqlite", "duckdb"]
NARROW_SPACE = "\N{NARROW NO-BREAK SPACE}"


@pytest.fixture(scope="module")
def mariadb_server():
    if not mariadb.find_mariadb_executable():
        pytest.skip(mariadb.MARIADB_INSTALL_HINT)
    with mariadb.run_mariadb() as server:
        server.execute_sql("CREATE DATABASE shop")
        yield server


class Source:
    """A project whose dataset is read from one database, and attached in both table formats."""

    def __init__(self, project, database, request):
        self.project, self.database = project, database
        if database == "postgresql":
            cluster = request.getfixturevalue("cluster")
            url = cluster.get_url(cluster.create_database())
        elif database == "mariadb":
            url = f"mariadb://root@127.0.0.1:{request.getfixturevalue('mariadb_server').port}/shop"
        else:
            url = f"{database}:///values.db"
            with closing((duckdb if database == "duckdb" else sqlite3).connect(project.root / "values.db")):
                pass
        project.set_tenants(acme=ZONE.key)
        project.add_sellers(2)
        project.configure(sources={"values": url}, mail={"currency": "USD"})
        write_body_templates(project)

    def set_query(self, *select_lists, types=None, owners=None, **report_settings):
        query = " UNION ALL ".join(
            f"SELECT {index} AS row_index, 'acme' AS tenant, {owners[index] if owners else 1} AS seller_id, {columns}"
            for index, columns in enumerate(select_lists)
        )
        self.project.write_file(QUERY_PATH, f"{query} ORDER BY 1")
        dataset = {"source": "values", "attach": ["csv", "xlsx"], "types": types or {}}
        self.project.configure_report(data={"shipments": dataset}, **report_settings)

    def render_outputs(self):
        """Return the mail, and the rows of its HTML, CSV and XLSX, without the columns that `set_query` adds."""
        mail = render_preview_mail(self.project)
        files = {attachment.name.rpartition(".")[2]: attachment.content for attachment in mail.attachments}
        # A wide table is split into several, each of which repeats the first column.
        tables = re.findall(r"</th></tr>(.*?)</table>", re.sub(r"</?span[^>]*>", "", mail.html), re.DOTALL)
        html_rows = [
            [cell for part in row_parts for cell in re.findall(r"<td[^>]*>(.*?)</td>", part, re.DOTALL)[1:]]
            for row_parts in zip(*(table.split("</tr>")[:-1] for table in tables), strict=True)
        ]
        return (
            mail,
            [list(map(html.unescape, row)) for row in html_rows],
            [row[2:] for row in parse_csv_attachment(files["csv"])[1:]],
            [row[2:] for row in parse_xlsx_attachment(files["xlsx"])[1:]],
        )


@pytest.fixture
def source(sqlite_project, database, request):
    return Source(sqlite_project, database, request)


def format_timestamp(timestamp):
    return dates.format_datetime(timestamp, "short", locale="en")


def to_tenant_time(utc_timestamp):
    return utc_timestamp.replace(tzinfo=UTC).astimezone(ZONE).replace(tzinfo=None)


def format_duration(duration):
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


# calamine returns midnight as a date, so the seconds are never zero.
TIMESTAMPS = st.datetimes(datetime(1971, 1, 1), datetime(2037, 1, 1)).map(  # noqa: DTZ001
    lambda value: value.replace(second=value.second or 1, microsecond=0, fold=0)
)
AMOUNTS = st.decimals(-(10**9), 10**9, places=2).map(lambda amount: amount + 0)
WORDS = st.text("abcXYZäß<&", min_size=1, max_size=8)
# For each column: its values, its SQL types in the order of `DATABASES`, and what the mail, CSV and XLSX show.
COLUMNS = {
    "label": (WORDS, ("text", "char", "text", "text"), lambda value: (value, value, value)),
    "quantity": (
        st.integers(-(10**14), 10**14),
        ("numeric(15, 0)", "signed", "integer", "hugeint"),
        lambda value: (str(value), str(value), value),
    ),
    "order_id": (
        st.integers(0, 2**63 - 1),
        ("numeric", "decimal(20, 0)", "integer", "decimal(20, 0)"),
        lambda value: (str(value),) * 3,
    ),
    "ratio": (
        st.integers(-(10**9), 10**9).map(lambda value: Decimal(value) / 1000),
        ("float8", "double", "real", "double"),
        lambda value: (f"{value:,f}", f"{value:f}", float(value)),
    ),
    "amount": (
        AMOUNTS,
        ("money", "decimal(14, 4)", "real", "decimal(38, 18)"),
        lambda value: (numbers.format_currency(value, "USD", locale="en"), str(value), float(value)),
    ),
    "is_paid": (
        st.sampled_from([0, 1]),
        ("boolean", "signed", "integer", "boolean"),
        lambda value: (str(bool(value)), str(bool(value)), bool(value)),
    ),
    "due_on": (
        st.dates(date(1901, 1, 1)),
        ("date", "date", "text", "date"),
        lambda value: (dates.format_date(value, locale="en"), str(value), value),
    ),
    "opens_at": (
        st.times(time(0, 0, 1)).map(lambda value: value.replace(microsecond=0, fold=0)),
        ("time", "time", "text", "time"),
        lambda value: (str(value), str(value), value),
    ),
    "sold_at": (
        TIMESTAMPS,
        ("timestamptz", "datetime", "text", "timestamptz"),
        lambda value: (format_timestamp(to_tenant_time(value)), str(to_tenant_time(value)), to_tenant_time(value)),
    ),
    "starts_at": (
        TIMESTAMPS,
        ("timestamp", "datetime", "text", "timestamp"),
        lambda value: (format_timestamp(value), str(value), value),
    ),
    "took": (
        st.integers(1, 800 * 3600).map(lambda seconds: format_duration(timedelta(seconds=seconds))),
        ("interval", "time", "text", "interval"),
        lambda value: (value, value, value),
    ),
    "options": (
        st.dictionaries(WORDS, st.none() | st.booleans() | st.lists(st.integers(0, 9), max_size=2), max_size=1).map(
            lambda value: json.dumps(value, ensure_ascii=False)
        ),
        ("jsonb", "char", "text", "json"),
        lambda value: (value, value, value),
    ),
}
DECLARED_TYPES = {"amount": "money", "is_paid": "boolean", "opens_at": "time", "starts_at": "local", "options": "json"}
ROWS = st.lists(
    st.fixed_dictionaries({name: st.one_of(values, values, st.none()) for name, (values, _, _) in COLUMNS.items()}),
    min_size=3,
    max_size=8,
)


def build_select_list(row, database):
    return ", ".join(
        f"CAST({'NULL' if value is None else f"'{value}'"} AS {COLUMNS[name][1][DATABASES.index(database)]}) AS {name}"
        for name, value in row.items()
    )


@pytest.mark.parametrize("database", DATABASES)
def test_all_outputs_agree_for_every_type(source, monkeypatch):
    pdf_inputs = []
    write_attachment = PdfWriter.write_attachment

    def record_pdf_input(writer, stem, content):
        pdf_inputs.append(msgspec.json.encode(content.list_blocks()))
        return write_attachment(writer, stem, content)

    monkeypatch.setattr(PdfWriter, "write_attachment", record_pdf_input)

    @settings(max_examples=8, derandomize=True, phases=[Phase.generate])  # shrinking would take minutes
    @given(ROWS)
    def check_outputs(shuffled_rows):
        rows = [{name: row[name] for name in COLUMNS} for row in shuffled_rows]
        source.set_query(*(build_select_list(row, source.database) for row in rows), types=DECLARED_TYPES, attach="pdf")
        mail, html_rows, csv_rows, xlsx_rows = source.render_outputs()
        expected = [
            [("",) * 3 if value is None else COLUMNS[name][2](value) for name, value in row.items()] for row in rows
        ]
        expected_mail, expected_csv, expected_xlsx = (
            [[cell[output_index] for cell in row] for row in expected] for output_index in range(3)
        )
        assert html_rows == expected_mail
        assert csv_rows == expected_csv
        assert [
            [format_duration(cell) if isinstance(cell, timedelta) else cell for cell in row] for row in xlsx_rows
        ] == expected_xlsx
        [pdf_table] = (block for block in json.loads(pdf_inputs[-1]) if "columns" in block)
        assert list(map(list, zip(*pdf_table["columns"][1:], strict=True))) == expected_mail
        text_lines = [line.split() for line in mail.text.splitlines()]
        for index, row in enumerate(expected_mail):
            assert " ".join([str(index), *row]).split() in text_lines

    check_outputs()


def show_everywhere(text):
    return text, text, text


@pytest.mark.parametrize(
    ("database", "expected_by_column"),
    [
        (
            "postgresql",
            {
                "extract(year FROM date '2026-11-02') AS y": ("2026", "2026", 2026),
                "date_part('year', date '2026-11-02') AS year": ("2026", "2026", 2026),
                "1::numeric / 8": ("0.125", "0.125", 0.125),
                "1::numeric / 3": ("0.333333", "0.33333333333333333333", pytest.approx(1 / 3)),
                "0.00000042": ("0.00000042", "0.00000042", 4.2e-7),
                "0.123456789012345678::numeric(30, 20)": show_everywhere("0.123456789012345678"),
                "1234567890123.4567": ("1,234,567,890,123.4567", "1234567890123.4567", "1234567890123.4567"),
                "1e100 + 0.5": (f"{10**100:,}.5", f"{10**100}.5", f"{10**100}.5"),
                "'NaN'::numeric": show_everywhere("NaN"),
                "(-1234.5)::money": ("-1,234.50", "-1234.50", -1234.5),
                "'[\"a\", 0.12345678901234567890123]'::jsonb": show_everywhere('["a", 0.12345678901234567890123]'),
                "'true'::jsonb": show_everywhere("true"),
                "ARRAY[1.50, 2.25]": show_everywhere("1.50, 2.25"),
                "ARRAY[timestamp '2026-12-01 03:30']": show_everywhere("2026-11-30 21:30:00"),
                "interval '1 month'": show_everywhere("1 month"),
                "interval '14 months -2 days 3 hours'": show_everywhere("1 year 2 months -1 day -21:00:00"),
                "'infinity'::timestamptz": show_everywhere("infinity"),
                "'24:00'::time": show_everywhere("24:00:00"),
                "'0044-03-15 BC'::date": show_everywhere("0044-03-15 BC"),
                "timestamp '0001-01-01'": (f"Jan 1, 1, 12:00:00{NARROW_SPACE}AM", *["0001-01-01 00:00:00"] * 2),
                "'2026-12-01 03:30:00'::text": show_everywhere("2026-12-01 03:30:00"),
            },
        ),
        (
            "mariadb",
            {
                "CAST('0000-00-00' AS date)": show_everywhere(""),
                "CAST('0000-00-00' AS datetime)": show_everywhere(""),
                "CAST('2026-00-00' AS date)": show_everywhere("2026-00-00"),
                "CONVERT(x'61EDA080' USING utf8mb4)": show_everywhere("a" + 3 * "\N{REPLACEMENT CHARACTER}"),
                "18446744073709551615": show_everywhere("18446744073709551615"),
                "'2026-12-01 03:30:00'": show_everywhere("2026-12-01 03:30:00"),
                "x'01ff'": show_everywhere("01ff"),
            },
        ),
        (
            "sqlite",
            {
                "CAST(x'61ff' AS text)": show_everywhere("a\N{REPLACEMENT CHARACTER}"),
                "6316.0": ("6,316", "6316", 6316),
                "0.00000042": ("0.00000042", "0.00000042", 4.2e-7),
                "9e999": show_everywhere("Infinity"),
                "'2026-12-01T04:30:00+01:00'": (
                    f"11/30/26, 9:30{NARROW_SPACE}PM",
                    "2026-11-30 21:30:00",
                    datetime.fromisoformat("2026-11-30 21:30"),
                ),
            },
        ),
        (
            "duckdb",
            {
                "interval '1 month 2 days'": show_everywhere("1 month 2 days"),
                "0.1::float": ("0.1", "0.1", 0.1),
                "'24:00'::time": show_everywhere("24:00:00"),
                "{'gift': true}": show_everywhere('{"gift": true}'),
                "[1.50, 2.25]": show_everywhere("1.50, 2.25"),
                "'12345678901234567890'::hugeint": show_everywhere("12345678901234567890"),
            },
        ),
    ],
    ids=DATABASES,
)
def test_unusual_values_are_shown_in_every_output(source, expected_by_column):
    source.set_query(
        ", ".join(
            column if re.search(r" AS \w+$", column) else f"{column} AS column_{index}"
            for index, column in enumerate(expected_by_column)
        )
    )
    _, [html_row], [csv_row], [xlsx_row] = source.render_outputs()
    assert (
        dict(zip(expected_by_column, zip(html_row, csv_row, xlsx_row, strict=True), strict=True)) == expected_by_column
    )


@pytest.mark.parametrize(
    ("database", "ordinary_cell", "odd_cell", "expected_text"),
    [
        ("postgresql", "timestamptz '2026-12-01 03:30Z'", "'infinity'", "infinity"),
        ("mariadb", "CAST('2026-12-01 03:30' AS datetime)", "CAST('0000-00-00' AS datetime)", ""),
        ("sqlite", "'2026-12-01 03:30:00'", "CAST(x'736563726574ff' AS text)", "secret\N{REPLACEMENT CHARACTER}"),
    ],
)
def test_odd_cell_does_not_affect_other_subscribers(source, ordinary_cell, odd_cell, expected_text, caplog):
    source.set_query(f"{ordinary_cell} AS sold_at", odd_cell, owners=[1, 2])
    write_body_templates(source.project, txt="{% set at = data.shipments[0].sold_at %}[{{ at|date }}] {{ at }}")
    source.project.replay_period()
    source.project.run_worker_once()

    [ordinary_mail], [odd_mail] = map(source.project.relay.get_mails_to, ["s1@acme.test", "s2@acme.test"])
    assert ordinary_mail.text.startswith("[Nov 30, 2026] 2026-11-30 21:30:00")
    assert odd_mail.text.strip() == f"[{expected_text}] {expected_text}".strip()
    assert "secret" not in caplog.text


@pytest.mark.parametrize("database", ["postgresql", "duckdb"])
def test_failed_cast_does_not_reveal_cell(source):
    source.set_query("CAST(reverse('terces') AS integer) AS quantity")
    with pytest.raises(DataError, match=r"shipments\.sql.*\(a cell's value\)") as error:
        render_preview_mail(source.project)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("database", ["postgresql"])
def test_money_and_odd_cells_are_loaded_in_later_batches(source):
    source.set_query(
        "1.25::money AS amount, CASE n WHEN 5001 THEN date 'infinity' END AS due_on FROM generate_series(1, 5002) AS n"
    )
    write_body_templates(
        source.project,
        txt="{{ data.shipments|total('amount') }} {{ data.shipments|select|list|length }}"
        " {{ data.shipments|map(attribute='due_on')|select|join }}",
    )
    assert render_preview_mail(source.project).text.strip() == "6252.50 5002 infinity"


@pytest.mark.parametrize("database", ["sqlite"])
class TestDeclaredTypes:
    def test_declaration_overrides_inference(self, source):
        source.set_query(
            "1796095800 AS seconds, 1796095800000 AS millis, '2026-12-01 03:30:00' AS day, '2026-12-01' AS code, "
            "4400123.0 AS invoice, 0.0045 AS price, '2026-03-08 02:30:00' AS skipped_hour",
            types={
                "seconds": "instant",
                "millis": "instant",
                "DAY": "date",
                "code": "text",
                "invoice": "id",
                "price": "money",
                "skipped_hour": "local",
            },
        )
        _, [html_row], [csv_row], _ = source.render_outputs()
        assert csv_row == [
            *["2026-11-30 21:30:00"] * 2,
            *["2026-12-01"] * 2,
            "4400123",
            "0.0045",
            "2026-03-08 02:30:00",
        ]
        assert html_row[2:] == ["Dec 1, 2026", "2026-12-01", "4400123", "$0.0045", f"3/8/26, 2:30{NARROW_SPACE}AM"]

    def test_selected_rows_keep_the_types_of_their_own_dataset(self, source):
        source.set_query("1200 AS amount", types={"amount": "money"})
        source.project.configure_report(
            data={"other": {"query": "shipments.sql", "source": "values", "owner": "seller_id"}}
        )
        write_body_templates(
            source.project,
            txt="{% for rows in (data.shipments, data.other) %}"
            "{{ table(rows|where(seller_id=1), ['amount']) }}\n{% endfor %}",
        )
        assert re.findall(r"\S*00\S*", render_preview_mail(source.project).text) == ["$1,200.00", "1200"]

    def test_subscriber_column_is_converted(self, source):
        source.set_query("1 AS quantity")
        path = source.project.root / "reports/shipments/report.toml"
        table = '{ query = "subscribers.sql", types = { renews_at = "local" } }'
        path.write_text(path.read_text().replace('"subscribers.sql"', table))
        source.project.write_file(
            "reports/shipments/subscribers.sql",
            "SELECT tenant, id, id AS owner, email, '2026-12-01 03:30:00' AS renews_at FROM sellers",
        )
        write_body_templates(source.project, txt="{{ subscriber.renews_at|datetime('d MMM HH:mm') }}")
        assert render_preview_mail(source.project).text.strip() == "1 Dec 03:30"

    def test_missing_column_is_rejected(self, source):
        source.set_query("1 AS amount", types={"price": "money"})
        with pytest.raises(DataError, match=r"no `price` column, which `data\.shipments\.types` names"):
            render_preview_mail(source.project)

    def test_unknown_type_is_rejected(self, source):
        source.set_query("1 AS amount", types={"amount": "timestamp"})
        with pytest.raises(ProjectError, match=r"'timestamp' is not a column type; use one of .*instant, local"):
            render_preview_mail(source.project)

    def test_total_with_invalid_cell_names_column_but_not_content(self, source):
        source.set_query("1.5 AS amount", "'secret'")
        write_body_templates(source.project, txt="{{ data.shipments|total('amount') }}")
        with pytest.raises(RenderError, match=r"'amount' cannot be totalled: a text value is not a number$"):
            render_preview_mail(source.project)


@pytest.mark.parametrize("chart", ["bar_chart", "line_chart"])
@pytest.mark.parametrize("suffix", ["html", "txt"])
def test_nan_in_chart_does_not_fail_mail(sqlite_project, chart, suffix):
    set_source_rows(sqlite_project, "label, amount", ("a", 17.5), ("b", "NaN"), ("c", 42.5))
    write_body_templates(sqlite_project, **{suffix: f"{{{{ {chart}(data.shipments, 'label', 'amount') }}}}"})
    assert "42.5" in render_preview_mail(sqlite_project).text

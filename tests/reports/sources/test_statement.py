"""Only parameters are replaced in a query, and sqlglot is imported only when it is needed."""

import subprocess
import sys

import pytest

from config.settings import SourceSettings
from core.errors import ProjectError
from reports.sources.sql.query import load_sql_query
from reports.sources.sql.statement import scan_statement


@pytest.mark.parametrize(
    ("dialect", "prefix"),
    [
        ("postgres", "/*+ SeqScan(t) */ SELECT /* a /* :b */ ; :c */ 1 -- it's :d\n"),
        ("postgres", "SELECT $$ :a; $$, $tag$ ' :b $tag$, E'\\' :c', 'd\\', \":e\", 1::text, 5 % 2"),
        ("postgres", "SELECT a[1:tenant], a[:n], a[n :tenant], a[f(1):tenant], f(x := 1)"),
        ("mysql", "SELECT /*+ BKA(t) */ 100--20, 'Ana\\'s :a', \"b\\\" :c\", `:d`, @e:=1 # it's :f;\n"),
        ("mysql", "CALL report('a'"),
        ("sqlite", "SELECT [a :b], /* /* :c */ 'd\\'"),
        ("duckdb", "SELECT {'a':tenant, b :tenant}, c: 1"),
        ("snowflake", "SELECT v:tenant, parse_json(v):tenant // :a\n"),
        ("tsql", "SELECT [it's :a]"),
        ("", "SELECT 'unterminated"),
    ],
)
def test_only_parameter_is_replaced(dialect, prefix):
    statement = scan_statement(f"{prefix}, :tenant; -- :end", dialect, {"tenant"})
    assert statement.sql.replace("\\:", ":") == f"{prefix}, (:tenant__0)"
    assert [parameter.name for parameter in statement.parameters] == ["tenant"]
    assert statement.second_statement_offset is None


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("mysql", "SELECT 1 /*!50000 WHERE a = :n */", "SELECT 1 /*!50000 WHERE a = (:n__0) */"),
        ("mysql", "SELECT 1 LIMIT :n, :n", "SELECT 1 LIMIT :n__0, :n__1"),
        ("postgres", "SELECT ARRAY[:n, :n], :n::int", "SELECT ARRAY[(:n__0), (:n__1)], (:n__2)\\:\\:int"),
    ],
)
def test_parameter_is_found_in_any_position(dialect, sql, expected):
    assert scan_statement(sql, dialect, {"n"}).sql == expected


def test_file_is_validated_in_dialect_of_its_source(tmp_path):
    (path := tmp_path / "query.sql").write_text("SELECT 1 # :note")
    assert not load_sql_query(path, (), SourceSettings(url="mysql://host/shop")).parameter_names
    with pytest.raises(ProjectError, match="no parameter :note"):
        load_sql_query(path, (), SourceSettings(url="postgresql://host/shop"))


@pytest.mark.slow
def test_loading_project_does_not_import_sqlglot(sqlite_project):
    script = (
        "import pathlib, sys, console.cli.options, reports.project, reports.sources.pools\n"
        "assert reports.project.load_project(pathlib.Path(sys.argv[1])).reports\n"
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, sqlite_project.root], check=True)

"""Detection of expressions that would give the UTC date of `:start` or `:end` instead of the tenant's."""

import pytest

from core.errors import ProjectError
from reports.sources.sql.query import load_sql_query


def load_expression(tmp_path, expression):
    (path := tmp_path / "query.sql").write_text(f"SELECT * FROM t -- ) :end::date\nWHERE (day >= {expression})")
    return load_sql_query(path, ("start", "end", "start_date", "end_date"))


@pytest.mark.parametrize(
    "expression",
    [
        ":start::date",
        ":start::timestamp(0) with time zone :: DATE",
        "CAST(:end AS DATE)",
        "CAST(:end - INTERVAL '1 second' AS date)",
        "CAST(CAST(:end AS timestamp) AS date)",
        "(:end - interval '1 day')::date",
        "(:end /* ) */ - make_interval(days => 7))::date",
        "(SELECT :end)::date",
        "greatest(created_at, :start)::date",
        "date(:start)",
        "date(:start, '-7 days')",
        "date(datetime(:start, '-1 day'))",
        "DATE(DATE_SUB(:end, INTERVAL 1 DAY))",
        "CONVERT(:start, DATE)",
        "CONVERT(date, :start)",
        "date_trunc('day', :start)",
        "date_trunc('month', :start - interval '1 month')",
        "date_trunc('hour', :start)::date",
    ],
)
def test_date_cast_of_period_bound_is_rejected(tmp_path, expression):
    with pytest.raises(ProjectError, match="line 2: casting :"):
        load_expression(tmp_path, expression)


@pytest.mark.parametrize(
    "expression",
    [
        ":start_date::date",
        "date(:end_date, '-7 days')",
        ":start - interval '1 day'",
        "CAST(:start AS datetime)",
        "(:start AT TIME ZONE zone)::date",
        "date(timezone('Asia/Tokyo', :start))",
        "DATE(CONVERT_TZ(:start, '+00:00', zone))",
        "date_trunc('day', :start, 'Asia/Tokyo')",
        "date_trunc('hour', :start)",
        "date(created_at) AND at < :end",
        "coalesce(shipped::date, :start)",
        "(SELECT max(at) FROM t WHERE at BETWEEN :start AND :end)::date",
        "date(min(CASE WHEN at >= :start THEN at END))",
        "date(max(at) FILTER (WHERE at < :end))",
        "'date(' || :start || ')::date'",
    ],
)
def test_bound_in_filter_or_zone_conversion_is_allowed(tmp_path, expression):
    assert load_expression(tmp_path, expression).parameter_names

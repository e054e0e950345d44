"""Finds a cast of `:start` or `:end` to a date. It needs neither a database nor SQL that sqlglot can parse."""

import re

from reports.sources.sql.statement import Statement

_INNERMOST_PARENTHESES_PATTERN = re.compile(
    r"""(?<!\w) (?P<function>\w+\s*)? \( (?P<arguments>[^()]*) \)
        (?: \s*::\s*\w+ (?:\s*\(\d\))? (?:\s+with(?:out)?\s+time\s+zone)? )*""",
    re.VERBOSE | re.IGNORECASE,
)
_BOUND_MARKER_PATTERN = re.compile(r":(?P<name>start|end)@(?P<offset>\d+)")
_DATE_CAST_PATTERN = re.compile(
    r"""::\s*date\b[^()]*$
      | ^(?:date|to_date)\s*\(
      | ^(?:\w+_)?cast\s*\(.*\bas\s+date\s*\)
      | ^convert\s*\((?:\s*date\s*,|.*,\s*date\s*\))
      | ^date_trunc\s*\(\s*'(?:day|week|month|quarter|year)'\s*,[^,]*$""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# In such an expression the bound only filters rows, or is converted to a time zone that the author chose.
_SAFE_BOUND_USE_PATTERN = re.compile(
    r"[<>=]|\b(?:where|between|at\s+time\s+zone|timezone|convert_tz|local_time)\b", re.IGNORECASE
)


def find_bound_cast_to_date(statement: Statement) -> re.Match[str] | None:
    """Return the `name` and `offset` of a `:start` or `:end` that is cast to a date, or None.

    Sessions are in UTC, so such a cast would give the wrong day. Parentheses are collapsed from the inside out, and
    each pair is replaced with the marker of the bound that its value derives from, if any.
    """
    cast_bounds: list[re.Match[str]] = []

    def collapse_parentheses(expression: re.Match[str]) -> str:
        function_name = expression["function"] or ""
        bound = _BOUND_MARKER_PATTERN.search(expression["arguments"])
        if not bound or _SAFE_BOUND_USE_PATTERN.search(expression[0]):
            return f" {function_name} "
        if _DATE_CAST_PATTERN.search(expression[0]):
            cast_bounds.append(bound)
        return f" {function_name} {bound[0]} "

    simplified_sql = statement.unquoted_code
    for parameter in reversed(statement.parameters):
        marker = f"(:{parameter.name}@{parameter.start})"
        simplified_sql = simplified_sql[: parameter.start] + marker + simplified_sql[parameter.end :]
    while not cast_bounds and _INNERMOST_PARENTHESES_PATTERN.search(simplified_sql):
        simplified_sql = _INNERMOST_PARENTHESES_PATTERN.sub(collapse_parentheses, simplified_sql)
    return cast_bounds[0] if cast_bounds else None

"""Finds the column in which an aggregate query counts the rows of its period."""

from sqlglot import exp

from reports.sources.sql.statement import Statement
from reports.sources.sql.time_zones.expressions import parse_query

_START_PARAMETERS = ("start", "start_date")


def find_row_count_column(statement: Statement, dialect: str) -> str | None:
    """Return the lowercase alias of a `COUNT(*)` in the outermost select list, or None.

    A count that can grow when a row merely changes is ignored: one with a filter, or of a nullable column. So is every
    count of a query that may read more than its period, because it uses the period's start in the select list.
    """
    tree = parse_query(statement.parsable_code, dialect)
    if not isinstance(tree, exp.Select):
        return None
    start_names = list_start_placeholders(statement)
    for projection in tree.expressions:
        if any(node.name in start_names for node in projection.walk()):
            return None
    aliases = (projection for projection in tree.expressions if isinstance(projection, exp.Alias))
    return next((alias.alias.lower() for alias in aliases if is_row_count(alias.this)), None)


def list_start_placeholders(statement: Statement) -> list[str]:
    return [parameter.placeholder for parameter in statement.parameters if parameter.name in _START_PARAMETERS]


def is_row_count(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Count):
        return False
    argument = node.this
    return isinstance(argument, exp.Star | exp.Literal) or (
        isinstance(argument, exp.Column) and argument.name.lower() == "id"
    )

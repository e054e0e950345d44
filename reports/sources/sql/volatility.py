"""Finds the result columns whose values can change although a period has no late row.

Columns are traced through subqueries by name alone. That can report a stable column, but hides no volatile one.
"""

import re
from collections.abc import Collection, Iterator

from sqlglot import exp

from reports.sources.base import ALL_COLUMNS
from reports.sources.sql.aggregates import is_row_count, list_start_placeholders
from reports.sources.sql.statement import Statement
from reports.sources.sql.time_zones.expressions import parse_query

# It matches the name of sqlglot's class, or of a function for which sqlglot has none, without underscores.
_VOLATILE_FUNCTION_PATTERN = re.compile(
    r"(current|local|utc|sys|sysutc|get|getutc|clock|statement|transaction)(date|time)\w*"
    r"|now\d*|today|yesterday|timeofday|age|rand\w*|uuid\w*|tablesample"
)
_CLOCK_LITERALS = ("now", "today", "yesterday", "tomorrow")
# These read the clock if they have only so many arguments.
_CLOCK_ARGUMENT_COUNTS = {
    **dict.fromkeys(("date", "datetime", "julianday", "time", "unixepoch", "unixtimestamp"), 0),
    "strftime": 1,
}
_CONDITIONS = (exp.Predicate, exp.If, exp.Case)
_POSITIONAL_FUNCTIONS = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue)


def find_volatile_columns(statement: Statement, dialect: str) -> frozenset[str]:
    """Return the lowercase names of those columns, or `ALL_COLUMNS` if the choice of rows is volatile or unknown."""
    tree = parse_query(statement.parsable_code, dialect)
    if not isinstance(tree, exp.Query) or any(
        _affects_row_selection(node, tree) for node in _iter_volatile_nodes(tree)
    ):
        return ALL_COLUMNS
    period_filter = _PeriodFilter(tree, list_start_placeholders(statement))
    selects = (select for select in tree.find_all(exp.Select) if not isinstance(select.parent, exp.Exists))
    projections = [projection for select in selects for projection in select.expressions]
    pending = [projection for projection in projections if _is_volatile(projection, period_filter)]
    names: set[str] = set()
    while pending:
        if any(map(_has_unknown_name, pending)):
            return ALL_COLUMNS
        names.update(projection.alias_or_name.lower() for projection in pending)
        pending = [
            projection
            for projection in projections
            if projection.alias_or_name.lower() not in names
            and any(column.name.lower() in names for column in projection.find_all(exp.Column))
        ]
    return frozenset(names - {"", "*"})  # those of unnamed expressions in scalar subqueries


class _PeriodFilter:
    """Knows which parts of a query are limited to the period."""

    def __init__(self, tree: exp.Expr, start_placeholders: Collection[str]) -> None:
        self._start_placeholders = start_placeholders
        self._cte_names: set[str] = set()
        for cte in tree.find_all(exp.CTE):
            if self._refers_to_period(cte):
                self._cte_names.add(cte.alias.lower())

    def applies_to(self, select: exp.Select) -> bool:
        clauses = (node for node in select.iter_expressions() if isinstance(node, exp.From | exp.Join | exp.Where))
        return any(map(self._refers_to_period, clauses))

    def may_be_from_unfiltered_table(self, column: exp.Column | exp.Star) -> bool:
        """Return whether `column` may belong to a table that is only combined with the one whose times are filtered."""
        select = column.parent_select
        if not (select and self._refers_to_period(select)):  # An outer query may filter it, and then decides.
            return False
        clauses = (node for node in select.iter_expressions() if isinstance(node, exp.From | exp.Join))
        sources = [clause.this for clause in clauses]
        filtered_names = set(self._iter_filtered_qualifiers(select))
        if len(sources) == 1 and filtered_names:
            return False
        filtered_names.update(source.alias_or_name.lower() for source in sources if self._refers_to_period(source))
        qualifier = column.text("table").lower()
        if not qualifier and column.name.lower() in self._list_filtered_outputs(select):
            return False
        return any(
            name not in filtered_names and qualifier in ("", name)
            for name in (source.alias_or_name.lower() for source in sources)
        )

    def _list_filtered_outputs(self, select: exp.Select) -> list[str]:
        """Return the column names of the period's CTEs and derived tables, from which `select` may read."""
        return [
            projection.alias_or_name.lower()
            for other in select.root().find_all(exp.Select)
            if other is not select and self.applies_to(other) and not other.find_ancestor(exp.Predicate)
            for projection in other.expressions
            if not projection.is_star and other is not select.root()
        ]

    def _iter_filtered_qualifiers(self, select: exp.Select) -> Iterator[str]:
        """Yield the table name, which may be empty, of each column that `select` itself compares with the period."""
        for predicate in select.find_all(exp.Predicate):
            if not isinstance(predicate, exp.In | exp.Exists) and self._refers_to_period(predicate):
                columns = predicate.find_all(exp.Column)
                yield from (column.table.lower() for column in columns if column.parent_select is select)

    def _refers_to_period(self, root: exp.Expr) -> bool:
        return any(
            node.name.lower() in self._cte_names
            if isinstance(node, exp.Table)
            else node.name in self._start_placeholders
            for node in root.walk()
        )


def _iter_volatile_nodes(root: exp.Expr) -> Iterator[exp.Expr]:
    """Yield each part of `root` that reads the clock or is random."""
    for node in root.walk():
        name = node.name.lower().replace("_", "") if isinstance(node, exp.Anonymous) else node.key
        if (
            _VOLATILE_FUNCTION_PATTERN.fullmatch(name)
            or (isinstance(node, exp.Anonymous) and len(node.expressions) == _CLOCK_ARGUMENT_COUNTS.get(name))
            or (node.is_string and node.name.lower() in _CLOCK_LITERALS)
        ):
            yield node


def _affects_row_selection(node: exp.Expr, tree: exp.Expr) -> bool:
    """Return False only if `node` is in the outermost select list, or orders a result that has no limit."""
    while node.parent is not None and node.parent is not tree:
        node = node.parent
    if isinstance(node, exp.Order):
        return bool(tree.args.get("limit") or tree.args.get("offset"))
    return node.arg_key != "expressions"


def _is_volatile(projection: exp.Expr, period_filter: _PeriodFilter) -> bool:
    return (
        any(_iter_volatile_nodes(projection))
        or any(not period_filter.applies_to(select) for select in projection.find_all(exp.Select))
        or any(_is_volatile_aggregate(node, period_filter) for node in projection.find_all(exp.AggFunc))
        or any(map(_depends_on_tie_order, projection.find_all(exp.Window)))
        or (projection.parent is projection.root() and _is_volatile_result_column(projection, period_filter))
        or any(
            period_filter.may_be_from_unfiltered_table(column) and not _may_reveal_late_rows(column)
            for column in projection.find_all(exp.Column)
        )
    )


def _depends_on_tie_order(window: exp.Window) -> bool:
    """Return whether `window` gives other values when the database reorders rows that have equal sort keys."""
    frame = window.args.get("spec")
    has_row_frame = frame is not None and frame.text("kind").lower() == "rows"
    return has_row_frame or window.this.find(*_POSITIONAL_FUNCTIONS) is not None


def _is_volatile_result_column(projection: exp.Expr, period_filter: _PeriodFilter) -> bool:
    """Return whether `projection` is the `*` of a join, or an unaggregated value that depends on a condition.

    This applies only to the outermost select list, because the sum of an inner one may be the only sign of a late row.
    """
    if isinstance(projection, exp.Star):
        return period_filter.may_be_from_unfiltered_table(projection)
    return not projection.find(exp.AggFunc) and projection.find(*_CONDITIONS) is not None


def _may_reveal_late_rows(column: exp.Column) -> bool:
    """Return whether an aggregate of `column`, which may be from a joined table, is needed to notice late rows.

    `SUM(line.amount)` is. `MAX(product.stock)` is not, and neither is `SUM(sale.quantity * product.price)` beside a
    `COUNT(*)`. A window function keeps its rows, which are counted.
    """
    aggregate, select = column.find_ancestor(exp.AggFunc), column.parent_select
    if not (aggregate and select):
        return _is_summed_by_outer_query(column)
    if isinstance(aggregate.parent, exp.Window):
        return False
    if not column.table:
        return True
    if isinstance(aggregate, exp.Min | exp.Max | exp.AnyValue):
        return False
    combines_tables = len({other.table.lower() for other in aggregate.find_all(exp.Column)}) > 1
    return not (combines_tables and any(is_row_count(projection.unalias()) for projection in select.expressions))


def _is_summed_by_outer_query(column: exp.Column) -> bool:
    name = (column.find_ancestor(exp.Alias) or column).alias_or_name.lower()
    sums = (node for node in column.root().find_all(exp.Sum) if node.parent_select is not column.parent_select)
    return column.parent_select is not column.root() and any(
        other.name.lower() == name for node in sums for other in node.find_all(exp.Column)
    )


def _is_volatile_aggregate(node: exp.AggFunc, period_filter: _PeriodFilter) -> bool:
    """Return whether `node` covers other periods, or depends on a condition that a row may come to meet."""
    if not (node.parent_select and period_filter.applies_to(node.parent_select)):
        return True
    if isinstance(node, exp.CountIf | exp.CombinedAggFunc) or isinstance(node.parent, exp.Filter):
        return True
    counts_values = isinstance(node, exp.Count) and isinstance(node.this, exp.Column) and not is_row_count(node)
    return counts_values or node.find(*_CONDITIONS) is not None


def _has_unknown_name(projection: exp.Expr) -> bool:
    """Return whether the name under which the result has `projection` may not be its own."""
    container = projection.find_ancestor(exp.SetOperation, exp.CTE, exp.Subquery)
    is_renamed = container is not None and bool(isinstance(container, exp.SetOperation) or container.alias_column_names)
    is_scalar_subquery = isinstance(container, exp.Subquery) and not isinstance(container.parent, exp.From | exp.Join)
    has_name = isinstance(projection, exp.Alias | exp.Column) and not projection.is_star
    return is_renamed or not (has_name or is_scalar_subquery)

"""Traces a column reference through aliases, common table expressions, subqueries and unions."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

ANY_COLUMN = "*"

type Projection = tuple[str, list[exp.Expr]]  # a lower-case name, and its expression in each branch of a union


class Lineage:
    def __init__(self, tree: exp.Expr) -> None:
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(tree)}

    def list_projections(self, query: exp.Expr) -> list[Projection]:
        """Return the columns of `query`. The `*` of a stored table is `ANY_COLUMN`, with that table as expression."""
        if isinstance(query, exp.Subquery):
            return self.list_projections(query.this)
        if isinstance(query, exp.SetOperation):
            left, right = self.list_projections(query.this), self.list_projections(query.expression)
            if len(left) != len(right):
                return left
            return [(name, nodes + other_nodes) for (name, nodes), (_, other_nodes) in zip(left, right, strict=True)]
        if not isinstance(query, exp.Select):
            return []
        projections: list[Projection] = []
        for node in query.selects:
            if isinstance(node, exp.Star | exp.Column) and node.is_star:
                projections += self._iter_source_columns(query, node.text("table"))
            else:
                projections.append((node.output_name.lower(), [node.unalias()]))
        return projections

    def iter_candidates(self, column: exp.Column) -> Iterator[Projection]:
        """Yield what `column` may refer to, most likely first. Only the database knows a stored table's columns."""
        name, select = column.name.lower(), column.find_ancestor(exp.Select)
        while select:
            columns = list(self._iter_source_columns(select, column.table))
            yield from (projection for projection in columns if projection[0] == name)
            yield from (projection for projection in columns if projection[0] == ANY_COLUMN)
            if not column.table:  # GROUP BY and ORDER BY may use an alias of the same query
                aliases = (node for node in select.selects if isinstance(node, exp.Alias))
                yield from ((name, [node.this]) for node in aliases if node.alias.lower() == name)
            select = select.find_ancestor(exp.Select)

    def _iter_source_columns(self, select: exp.Select, table_name: str) -> Iterator[Projection]:
        scope = self._scopes.get(id(select))
        for alias, (node, source) in scope.selected_sources.items() if scope else ():
            if table_name and alias.lower() != table_name.lower():
                continue
            if isinstance(source, Scope) and isinstance(source.expression, exp.Lateral):
                yield from self.list_projections(source.expression.this)
            elif isinstance(source, Scope) and isinstance(source.expression, exp.Query):
                yield from self._list_derived_columns(source.expression, node)
            elif isinstance(node.this, exp.GenerateSeries):
                yield (node.alias_column_names or [alias])[0].lower(), [node.this.args["start"]]
            else:
                yield ANY_COLUMN, [node]

    def _list_derived_columns(self, query: exp.Expr, reference: exp.Expr) -> list[Projection]:
        """Return the columns of a subquery or a common table expression, renamed by its column list."""
        definition = query.find_ancestor(exp.CTE, exp.Subquery)
        if isinstance(definition, exp.CTE) and reference.find_ancestor(exp.CTE) is definition:
            return []  # a recursive reference, whose columns are those of the first branch
        projections = self.list_projections(definition.this if definition else query)
        names = definition.alias_column_names if definition else []
        renamed = [(name.lower(), nodes) for name, (_, nodes) in zip(names, projections, strict=False)]
        return renamed + projections[len(renamed) :]

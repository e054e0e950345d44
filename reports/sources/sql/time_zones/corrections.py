"""Writes parts of a parsed query back as SQL, with the changes that an error message recommends."""

import re

from msgspec import Struct
from sqlglot import ErrorLevel, exp

from reports.sources.sql.time_zones.expressions import ADDITIONS, SUBTRACTIONS, parse_shift
from reports.sources.sql.time_zones.model import EPOCH_UNITS_PER_SECOND, StorageFormat, TimeKind, TimeValue

# The SQL that converts `{time}`, which is in `{zone}`, to the tenant's wall-clock time.
_CONVERSION_TEMPLATES = {
    "mysql": "CONVERT_TZ({time}, '{zone}', :timezone)",
    "sqlite": "local_time({time}, :timezone)",
    "snowflake": "CONVERT_TIMEZONE('{zone}', :timezone, {time})",
    "bigquery": "DATETIME({time}, :timezone)",
    "clickhouse": "toTimeZone({time}, :timezone)",
}


class SqlWriter(Struct, frozen=True, kw_only=True):
    dialect: str
    source_zone: str

    def build_correction(self, node: exp.Expr, operand: exp.Expr, value: TimeValue) -> str:
        """Return the SQL of `node`, with `operand` converted to the tenant's zone."""
        while isinstance(operand, exp.TsOrDsToTimestamp):
            operand = operand.this
        corrected = node.copy()
        if self.dialect == "sqlite" and isinstance(corrected, exp.Anonymous):  # `local_time` replaces these modifiers
            arguments = corrected.expressions
            kept = [item for item in arguments if item.name not in ("unixepoch", "auto") and not parse_shift(item.name)]
            corrected.set("expressions", kept)
        conversion = exp.Var(this=self.build_conversion(operand, value))
        next(child for child in corrected.walk() if child == operand).replace(conversion)
        return self.format_sql(corrected)

    def build_conversion(self, operand: exp.Expr, value: TimeValue) -> str:
        """Return SQL that converts `operand` to the tenant's wall-clock time."""
        operand, kind = operand.unnest(), value.kind
        if value.shift and isinstance(operand, ADDITIONS + SUBTRACTIONS):
            operand = operand.this  # the conversion replaces a fixed offset
        if isinstance(operand, exp.AtTimeZone) and value.kind is TimeKind.INSTANT:
            operand, kind = operand.this, TimeKind.NAIVE  # that clause declared a zone, and converted nothing
        sql = self.format_sql(operand)
        if template := _CONVERSION_TEMPLATES.get(self.dialect):
            is_offset = self.dialect == "mysql" and self.source_zone == "UTC"
            return template.format(time=sql, zone="+00:00" if is_offset else self.source_zone)
        sql = f"({sql})" if isinstance(operand, exp.Binary) else sql
        declaration = f" AT TIME ZONE '{self.source_zone}'" if kind is TimeKind.NAIVE else ""
        return f"{sql}{declaration} AT TIME ZONE :timezone"

    def build_current_date(self) -> str:
        """Return SQL for the tenant's current date."""
        now = {"sqlite": "unixepoch()", "mysql": "NOW()"}.get(self.dialect, "CURRENT_TIMESTAMP")
        local_time = self.build_conversion(exp.Var(this=now), TimeValue(kind=TimeKind.INSTANT))
        return f"date({local_time})" if self.dialect == "sqlite" else f"CAST({local_time} AS DATE)"

    def format_sql(self, node: exp.Expr) -> str:
        """Return the SQL of `node`, with parameters as the user writes them."""

        def restore_parameter(child: exp.Expr) -> exp.Expr:
            inner = child.this if isinstance(child, exp.Paren) else child
            return exp.Var(this=re.sub(r"__\d+$", "", f":{inner.name}")) if type(inner) is exp.Placeholder else child

        sql = node.transform(restore_parameter).sql(self.dialect, unsupported_level=ErrorLevel.IGNORE)
        return str(sql)

    def build_sqlite_normalization(self, node: exp.Expr, formats: frozenset[StorageFormat]) -> str:
        """Return SQL that converts `node`, which is stored in `formats`, to the format of the period's bounds."""
        sql = self.format_sql(node)
        if self.source_zone != "UTC" or len(formats & EPOCH_UNITS_PER_SECOND.keys()) > 1:
            return f"local_time({sql}, '{self.source_zone}')"
        divisor = max(EPOCH_UNITS_PER_SECOND.get(name, 0) for name in formats)
        if divisor > 1:
            return f"local_time({sql}, 'UTC')"
        return f"datetime({sql}, 'auto')" if divisor else f"datetime({sql})"

    def build_from_clause(self, source: exp.Expr) -> str:
        table = source.copy()
        table.set("joins", None)
        return exp.From(this=table).sql(self.dialect, unsupported_level=ErrorLevel.IGNORE)

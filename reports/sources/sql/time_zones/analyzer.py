"""Infers which expressions of a query are instants and which are local times, and finds those that mix the two."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from sqlglot import exp
from sqlglot.errors import SqlglotError

from reports.sources.sql.time_zones.corrections import SqlWriter
from reports.sources.sql.time_zones.expressions import (
    ADDITIONS,
    SQLITE_TIME_FUNCTIONS,
    SUBTRACTIONS,
    CalendarOperation,
    is_timestamp_format,
    is_utc_name,
    match_calendar_operation,
    parse_query,
    parse_shift,
)
from reports.sources.sql.time_zones.lineage import ANY_COLUMN, Lineage
from reports.sources.sql.time_zones.model import (
    EPOCH_UNITS_PER_SECOND,
    SYSTEM_ZONE,
    QueryAnalysis,
    StorageFormat,
    TimeKind,
    TimeValue,
    ZoneDependency,
)

# Takes the SQL of a column and of a FROM clause. Returns None if the table has no such column.
type ColumnInspector = Callable[[str, str], TimeValue | None]

_UNKNOWN = TimeValue()
_LOCAL = TimeValue(kind=TimeKind.LOCAL)
_CURRENT_TIME = TimeValue(kind=TimeKind.INSTANT, is_current_time=True)
_ZONE_DEPENDENT_KINDS = (TimeKind.INSTANT, TimeKind.NAIVE)
_BOUND_KINDS = {
    **dict.fromkeys(("start", "end"), TimeKind.INSTANT),
    **dict.fromkeys(("start_date", "end_date"), TimeKind.LOCAL),
}
_COMPARISONS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.EQ, exp.Between)
# These return the time that is their first argument, or one near it.
_TRANSPARENT_NODES = (
    *(exp.Paren, exp.Min, exp.Max, exp.AnyValue, exp.Window, exp.Filter, exp.Lag, exp.Lead, exp.FirstValue),
    *(exp.LastValue, exp.Nullif, exp.TsOrDsToTimestamp, exp.Timestamp, exp.TimestampTrunc, exp.StrToTime),
)
_UNSORTABLE_FORMATS = frozenset(
    {StorageFormat.MINUTE_TEXT, StorageFormat.OFFSET_TEXT, StorageFormat.JULIAN_DAYS, StorageFormat.OTHER}
)


def analyze_query(
    code: str,
    dialect: str,
    inspect_column: ColumnInspector,
    *,
    source_zone: str,
    local_columns: Collection[str],
    has_period: bool,
) -> QueryAnalysis:
    """Return the analysis of `code`, which has no findings if sqlglot cannot parse it.

    `local_columns` are the lower-case names that the report declares as local times. Unless `has_period`, parameters
    are an event's fields, whatever their names.
    """
    with suppress(SqlglotError, RecursionError):
        if tree := parse_query(code, dialect):
            return _Analyzer(tree, dialect, inspect_column, source_zone, local_columns, has_period).analyze()
    return QueryAnalysis(is_parsed=False)


class _Analyzer:
    """Evaluates expressions to `TimeValue`s. A stored column is inspected only if a finding may depend on it."""

    def __init__(
        self,
        tree: exp.Expr,
        dialect: str,
        inspect_column: ColumnInspector,
        source_zone: str,
        local_columns: Collection[str],
        has_period: bool,
    ) -> None:
        self._tree = tree
        self._dialect = dialect
        self._inspect_column = inspect_column
        self._source_zone = source_zone
        self._local_columns = local_columns
        self._bound_kinds = _BOUND_KINDS if has_period else {}
        self._writer = SqlWriter(dialect=dialect, source_zone=source_zone)
        self._lineage = Lineage(tree)
        self._values: dict[tuple[int, bool], TimeValue] = {}
        self._errors: list[str] = []
        self._dependencies: list[ZoneDependency] = []
        self._bound_formats: dict[str, StorageFormat] = {}
        self._epoch_bounds: dict[int, str] = {}  # the placeholder in each node like `unixepoch(:start)`
        self._zoned_columns: list[str] = []
        self._conversion_zones: set[str] = set()

    def analyze(self) -> QueryAnalysis:
        for node in reversed(list(self._tree.walk())):  # operands first, so that the innermost mistake is reported
            if isinstance(node, _COMPARISONS):
                for key in ("expression", "low", "high"):
                    if other := node.args.get(key):
                        self._check_comparison(node.this, other)
                        self._check_comparison(other, node.this)
            elif isinstance(node, exp.Func):
                self._evaluate(node, inspect=False)
        outputs = self._evaluate_outputs()
        return QueryAnalysis(
            errors=tuple(self._errors),
            dependencies=tuple(dict.fromkeys(self._dependencies)),
            outputs=outputs,
            bound_formats=self._bound_formats,
            zoned_columns=tuple(self._zoned_columns),
            conversion_zones=frozenset(self._conversion_zones),
        )

    def _evaluate_outputs(self) -> dict[str | int, TimeValue]:
        outputs: dict[str | int, TimeValue] = {}
        has_known_index = True
        for index, (name, nodes) in enumerate(self._lineage.list_projections(self._tree)):
            if self._dialect == "mysql" and self._source_zone != "UTC":
                self._record_zoned_output(name, nodes)
            if name == ANY_COLUMN:
                has_known_index = False
            elif (value := self._evaluate_alternatives(nodes, inspect=False)).kind:
                outputs[index if has_known_index else name] = value
        return outputs

    def _record_zoned_output(self, name: str, nodes: list[exp.Expr]) -> None:
        """Record a TIMESTAMP in MySQL's result, which has no offset to distinguish it from a DATETIME."""
        if name == ANY_COLUMN:
            value = self._inspect_column(ANY_COLUMN, self._writer.build_from_clause(nodes[0])) or _UNKNOWN
        else:
            value = self._evaluate_alternatives(nodes, inspect=True)
        if value.is_stored_with_zone:
            self._zoned_columns.append(value.column_name or name)

    def _check_comparison(self, node: exp.Expr, bound_node: exp.Expr) -> None:
        """Record what is wrong with comparing `node` to `bound_node`, if the latter derives from a period bound."""
        bound = self._evaluate(bound_node, inspect=False)
        for child in bound_node.walk():  # an epoch is in UTC, whatever the source's zone
            if id(child) in self._epoch_bounds and self._evaluate(node, inspect=True).formats:
                self._bound_formats[self._epoch_bounds[id(child)]] = StorageFormat.UTC_TEXT
        if not bound.parameter_name or bound.column_name:
            return
        value = self._evaluate(node, inspect=True)
        if value.parameter_name and not value.column_name:
            return
        subject = f"`{self._writer.format_sql(node)}`"
        if bound.kind is TimeKind.LOCAL:
            if value.formats and not value.formats.isdisjoint({*EPOCH_UNITS_PER_SECOND, StorageFormat.JULIAN_DAYS}):
                self._errors.append(f"{subject} holds numbers, not dates. Compare it with :start and :end.")
            elif value.kind in _ZONE_DEPENDENT_KINDS:
                message = f"{subject} is a time in {{zone}}, and is compared with a local date or time"
                self._add_dependency(value, f"{message}. Compare it with :start and :end.")
        elif value.kind is TimeKind.LOCAL:
            remedy = "Compare it with :start_date and :end_date."
            if value.formats == {StorageFormat.DATE}:  # as text, a date sorts before its own midnight
                self._errors.append(f"{subject} holds dates, and :{bound.parameter_name} is an instant. {remedy}")
            self._add_dependency(
                value, f"{subject} is a local date or time, and :{bound.parameter_name} is in {{zone}}. {remedy}"
            )
        elif value.formats:
            self._match_storage_format(node, value, bound_node.unnest())
        elif value.is_stored_with_zone and value.column_name:
            self._zoned_columns.append(value.column_name)

    def _match_storage_format(self, node: exp.Expr, value: TimeValue, bound_node: exp.Expr) -> None:
        """Have a bound sent in the format of the SQLite column `node`, or record why no format would compare right."""
        formats = value.formats
        if self._source_zone == "UTC":  # then a final Z makes no difference
            equivalents = {
                StorageFormat.UTC_TEXT: StorageFormat.TEXT,
                StorageFormat.UTC_ISO_TEXT: StorageFormat.ISO_TEXT,
            }
            formats = frozenset(equivalents.get(name, name) for name in formats)
        if formats - {StorageFormat.OTHER, StorageFormat.DATE} == {StorageFormat.TEXT}:
            return
        formats = formats - {StorageFormat.OTHER} or formats  # an odd cell is no reason to fail the run
        if len(formats) == 1 and isinstance(bound_node, exp.Placeholder) and formats.isdisjoint(_UNSORTABLE_FORMATS):
            [self._bound_formats[bound_node.name]] = formats
            return
        remedy = "Store ISO 8601 times or epoch numbers."
        if StorageFormat.OTHER not in formats:
            remedy = f"Write {self._writer.build_sqlite_normalization(node, formats)} in its place."
        self._errors.append(
            f"the column `{value.column_name}` holds {' and '.join(sorted(formats))}, so comparing it with the "
            f"period's bounds would select the wrong rows. {remedy}"
        )

    def _evaluate(self, node: exp.Expr, *, inspect: bool) -> TimeValue:
        """Return the value of `node`, and record its findings. Unless `inspect`, a bare stored column is unknown."""
        key = (id(node), inspect)
        if key not in self._values:
            self._values[key] = _UNKNOWN  # ends the recursion of `f(x) AS x`
            self._values[key] = self._compute_value(node, inspect=inspect)
        return self._values[key]

    def _evaluate_alternatives(self, nodes: Iterable[exp.Expr | None], *, inspect: bool) -> TimeValue:
        values = [self._evaluate(node, inspect=inspect) for node in nodes if node]
        # The alternative that depends on a zone decides, so that another cannot hide it.
        values.sort(key=lambda value: (value.kind not in _ZONE_DEPENDENT_KINDS, not value.kind, not value.column_name))
        formats = frozenset(name for value in values for name in value.formats)
        return replace(values[0], formats=formats) if values else _UNKNOWN

    def _compute_value(self, node: exp.Expr, *, inspect: bool) -> TimeValue:
        if isinstance(node, exp.Anonymous) and self._dialect == "sqlite":
            return self._evaluate_sqlite_function(node, inspect=inspect)
        if operation := match_calendar_operation(node):
            return self._apply_calendar_operation(node, operation, self._evaluate(operation.operand, inspect=True))
        match node:
            case exp.Column():
                return self._evaluate_column(node, inspect=inspect)
            case exp.Placeholder() if kind := self._bound_kinds.get(name := node.name.rpartition("__")[0]):
                return TimeValue(kind=kind, parameter_name=name)
            case exp.DateDiff() if self._dialect == "mysql":  # it subtracts the dates of its operands
                for operand in (node.this, node.expression):
                    value = self._evaluate(operand, inspect=True)
                    self._apply_calendar_operation(node, CalendarOperation(operand), value)
                return _UNKNOWN
            case exp.CurrentTimestamp():
                return _CURRENT_TIME
            case exp.Anonymous() if node.name.lower() in ("now", "sysdate") and self._dialect == "mysql":
                return _CURRENT_TIME
            case exp.CurrentDate():
                if not node.this:  # BigQuery's takes a zone
                    self._add_current_date_dependency(node, _CURRENT_TIME)
                return _LOCAL
            case exp.TimeToStr() | exp.ToChar():
                return self._evaluate(node.this, inspect=True)
            case exp.DPipe() | exp.Concat():  # a date that is completed with a time of day
                prefix = self._evaluate(node.this or node.expressions[0], inspect=False)
                return _LOCAL if prefix.kind is TimeKind.LOCAL else _UNKNOWN
            case exp.UnixToTime():
                return TimeValue(kind=TimeKind.INSTANT)
            case exp.AtTimeZone():
                return self._apply_at_time_zone(node.this, node.args["zone"])
            case exp.Anonymous() if node.name.lower() == "timezone" and len(node.expressions) == 2:
                return self._apply_at_time_zone(node.expressions[1], node.expressions[0])
            case exp.ConvertTimezone():
                zones = [zone.unnest() for key in ("source_tz", "target_tz") if (zone := node.args.get(key))]
                self._conversion_zones.update(
                    self._writer.format_sql(zone).strip("'")
                    for zone in zones
                    if zone.is_string or type(zone) is exp.Placeholder
                )
                return _convert_to_zone(self._evaluate(node.args["timestamp"], inspect=inspect), zones[-1])
            case exp.Datetime() if node.expression:
                return _convert_to_zone(self._evaluate(node.this, inspect=inspect), node.expression)
            case exp.Cast():
                return self._evaluate_cast(node, inspect=inspect)
            case exp.Coalesce() | exp.Greatest() | exp.Least():
                return self._evaluate_alternatives((node.this, *node.expressions), inspect=inspect)
            case exp.Case():
                results = (*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default"))
                return self._evaluate_alternatives(results, inspect=inspect)
            case exp.If():
                return self._evaluate_alternatives((node.args["true"], node.args.get("false")), inspect=inspect)
            case exp.Subquery() if projections := self._lineage.list_projections(node):
                return self._evaluate_alternatives(projections[0][1], inspect=inspect)
            case _ if isinstance(node, ADDITIONS + SUBTRACTIONS):
                return self._evaluate_arithmetic(node, inspect=inspect)
            case _ if isinstance(node, _TRANSPARENT_NODES):
                return self._evaluate(node.this, inspect=inspect)
        return _UNKNOWN

    def _evaluate_column(self, column: exp.Column, *, inspect: bool) -> TimeValue:
        for name, nodes in self._lineage.iter_candidates(column):
            if name != ANY_COLUMN:
                return self._evaluate_alternatives(nodes, inspect=inspect)
            if not inspect:
                continue
            if column.name.lower() in self._local_columns:
                return replace(_LOCAL, column_name=column.name)
            if value := self._inspect_column(column.this.sql(self._dialect), self._writer.build_from_clause(nodes[0])):
                return replace(value, column_name=column.name)
        return _UNKNOWN

    def _evaluate_cast(self, node: exp.Cast, *, inspect: bool) -> TimeValue:
        if not node.to.is_type(*exp.DataType.TEMPORAL_TYPES, *exp.DataType.TEXT_TYPES):
            return _UNKNOWN
        is_text = node.to.is_type(*exp.DataType.TEXT_TYPES)
        value = self._evaluate(node.this, inspect=inspect or not is_text or self._dialect != "sqlite")
        if is_text or value.kind in (TimeKind.LOCAL, TimeKind.UTC, TimeKind.CONVERTED):
            return value
        if node.this.is_string and not node.to.is_type("timestamptz"):
            return _UNKNOWN  # only the author knows the zone of this constant
        return replace(value, kind=TimeKind.INSTANT if node.to.is_type("timestamptz") else TimeKind.NAIVE)

    def _evaluate_arithmetic(self, node: exp.Expr, *, inspect: bool) -> TimeValue:
        amount = node.expression
        value = self._evaluate(node.this, inspect=inspect or isinstance(amount, exp.Interval) or "unit" in node.args)
        if not value.kind or value.formats or (type(node) is exp.Sub and self._evaluate(amount, inspect=True).kind):
            return _UNKNOWN  # a number or a duration
        interval = amount if isinstance(amount, exp.Interval) else node
        length = amount.this if isinstance(amount, exp.Interval) else amount
        shift = parse_shift(f"{length.sql().strip("'")} {interval.text('unit')}")
        return replace(value, shift=value.shift + (-shift if isinstance(node, SUBTRACTIONS) else shift))

    def _apply_at_time_zone(self, operand: exp.Expr, zone: exp.Expr) -> TimeValue:
        value = self._evaluate(operand, inspect=True)
        if self._dialect not in ("postgres", "duckdb", "redshift"):  # elsewhere the result keeps the zone
            return replace(value, kind=TimeKind.UTC)
        if value.kind is TimeKind.INSTANT:
            return _convert_to_zone(value, zone)
        if not value.kind and is_utc_name(zone):
            return _UNKNOWN
        if value.kind is TimeKind.NAIVE and type(zone.unnest()) is exp.Placeholder:
            message = (
                f"`{self._writer.format_sql(operand)}` has no zone and is in {{zone}}, but AT TIME ZONE declares it to "
                f"be in the tenant's. Write {self._writer.build_conversion(operand, value)} wherever it occurs."
            )
            self._add_dependency(value, message)
        return replace(value, kind=TimeKind.INSTANT if value.kind else TimeKind.CONVERTED)

    def _evaluate_sqlite_function(self, node: exp.Anonymous, *, inspect: bool) -> TimeValue:
        name, arguments = node.name.lower(), list(node.expressions)
        if name == "local_time" and len(arguments) == 2:
            value = replace(self._evaluate(arguments[0], inspect=False), formats=frozenset())
            if arguments[1].is_string and arguments[1].name == self._source_zone:
                return replace(value, kind=TimeKind.NAIVE if self._source_zone != "UTC" else TimeKind.UTC)
            return _convert_to_zone(value, arguments[1])
        format_node = arguments.pop(0) if name == "strftime" and arguments else None
        if name not in SQLITE_TIME_FUNCTIONS or not arguments:
            return _UNKNOWN

        operand, modifiers = arguments[0], [argument.name.lower() for argument in arguments[1:]]
        value = _CURRENT_TIME if operand.is_string and operand.name == "now" else self._evaluate(operand, inspect=True)
        reads_epoch = "unixepoch" in modifiers or "auto" in modifiers
        epoch_formats = value.formats & EPOCH_UNITS_PER_SECOND.keys()
        if epoch_formats - ({StorageFormat.EPOCH_SECONDS} if reads_epoch else set()):
            normalization = self._writer.build_sqlite_normalization(operand, value.formats)
            self._errors.append(
                f"the column `{value.column_name}` holds {min(epoch_formats)}, which "
                f"{self._writer.format_sql(node)} cannot read. Write {normalization} in its place."
            )
        if not all(argument.is_string for argument in arguments[1:]):
            return _UNKNOWN  # a computed modifier, such as the tenant's offset
        value = replace(
            value,
            kind=TimeKind.INSTANT if reads_epoch and epoch_formats else value.kind,
            formats=frozenset(),
            shift=sum(map(parse_shift, modifiers), value.shift),
        )
        is_timestamp = name not in ("date", "time") and is_timestamp_format(format_node)
        if "localtime" in modifiers and value.is_current_time and not is_timestamp:
            self._add_current_date_dependency(node, value, zone=SYSTEM_ZONE)
            return _LOCAL
        if "localtime" in modifiers and not value.is_current_time and value.kind in _ZONE_DEPENDENT_KINDS:
            conversion = self._writer.build_conversion(operand, value)
            message = f"{self._writer.format_sql(node)} uses this machine's zone. Use {conversion}."
            self._add_dependency(value, message, zone=SYSTEM_ZONE)
            return replace(value, kind=TimeKind.LOCAL)
        if not is_timestamp or any(modifier.startswith("start of") for modifier in modifiers):
            return self._apply_calendar_operation(node, CalendarOperation(operand, returns_date=name != "time"), value)
        if (
            name == "datetime"
            and value.kind is TimeKind.INSTANT
            and not value.parameter_name
            and self._source_zone != "UTC"
        ):
            return replace(value, kind=TimeKind.UTC, formats=frozenset({StorageFormat.UTC_TEXT}))
        if name == "datetime":
            return value
        if format_node and "%Y" in format_node.name:  # a format of the author's choice, so no longer a plain bound
            return replace(value, parameter_name=None)
        if isinstance(bound := operand.unnest(), exp.Placeholder) and value.kind is TimeKind.INSTANT:
            self._epoch_bounds[id(node)] = bound.name
        return _UNKNOWN

    def _apply_calendar_operation(self, node: exp.Expr, operation: CalendarOperation, value: TimeValue) -> TimeValue:
        if value.kind in _ZONE_DEPENDENT_KINDS and value.is_current_time:
            if not operation.allows_whole_hours:
                self._add_current_date_dependency(node, value)
        elif value.kind in _ZONE_DEPENDENT_KINDS:
            # sqlglot reads MySQL's `month(x)` as `month(date(x))`.
            is_argument = isinstance(node, exp.TsOrDsToDate) and node.parent and match_calendar_operation(node.parent)
            shown_node = node.parent if is_argument and node.parent else node
            self._add_dependency(
                value,
                f"{self._writer.format_sql(shown_node)} is computed in {{zone}}. "
                f"Write {self._writer.build_correction(shown_node, operation.operand, value)} wherever it occurs.",
                zone="UTC"
                if self._dialect == "sqlite" and value.kind is TimeKind.INSTANT and value.column_name
                else None,
                allows_whole_hours=operation.allows_whole_hours,
            )
        if operation.preserves_kind:
            return value
        if not operation.returns_date:
            return _UNKNOWN
        return replace(value, kind=TimeKind.LOCAL, formats=frozenset(), shift=timedelta())

    def _add_current_date_dependency(self, node: exp.Expr, value: TimeValue, *, zone: str | None = None) -> None:
        self._dependencies.append(
            ZoneDependency(
                message=f"{self._writer.format_sql(node)} uses the current date in {{zone}}, which is not the "
                f"tenant's at this hour. Write {self._writer.build_current_date()} for the tenant's date.",
                column_name=None,
                zone=zone or ("UTC" if self._dialect == "sqlite" else None),
                shift=value.shift,
                is_current_date=True,
            )
        )

    def _add_dependency(
        self, value: TimeValue, message: str, *, zone: str | None = None, allows_whole_hours: bool = False
    ) -> None:
        self._dependencies.append(
            ZoneDependency(
                message=message,
                column_name=value.column_name,
                zone=zone,
                shift=value.shift,
                allows_whole_hours=allows_whole_hours,
            )
        )


def _convert_to_zone(value: TimeValue, zone: exp.Expr) -> TimeValue:
    return replace(value, kind=TimeKind.UTC if is_utc_name(zone) else TimeKind.LOCAL, shift=timedelta())

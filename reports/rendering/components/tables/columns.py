"""Resolution of a `table` call's arguments into columns. Most calls repeat in all of a run's mails, so it is cached."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, msgpack

from reports.models.columns import ColumnType
from reports.rendering.components.arguments import require_columns, resolve_headings
from reports.rendering.components.tables.model import TableColumn
from reports.rendering.context import LocaleContext
from reports.rendering.formatters import LocaleFormatter, ValueFormatter

_NUMERIC_FORMAT_NAMES = ("money", "number", "percent")
_NUMERIC_COLUMN_TYPES = {ColumnType.INTEGER, ColumnType.DECIMAL, ColumnType.FLOAT, ColumnType.MONEY}
_MAX_CACHED_SPEC_COUNT = 256  # the arguments may differ for each subscriber


class ColumnSpec(Struct, frozen=True, kw_only=True, array_like=True):
    """The arguments of `table` that define its columns, and the names and types of the columns that its rows have."""

    columns: Sequence[str] | Mapping[str, str] | None
    formats: Mapping[str, str]
    totals: str | Iterable[str] | None
    badges: Mapping[str, Mapping[str, str]]
    group_by: str | Sequence[str] | None
    row_keys: list[str]
    column_types: Mapping[str, ColumnType]


class ResolvedColumns(Struct, frozen=True):
    shown: list[TableColumn]
    grouping: list[TableColumn]


def get_columns(spec: ColumnSpec, locale_context: LocaleContext) -> ResolvedColumns:
    """Return columns that the caller must not modify. Raise `ValueError` for an unknown column or format."""
    try:
        key = _encode_spec(spec)
    except TypeError, ValueError, OverflowError:  # an argument is a generator or an undefined name, for example
        return _resolve_columns(spec, locale_context)
    cache = locale_context.table_columns
    if (columns := cache.get(key)) is None:
        if len(cache) >= _MAX_CACHED_SPEC_COUNT:
            cache.clear()
        columns = cache[key] = _resolve_columns(spec, locale_context)
    return columns


def _encode_string_subclass(value: object) -> tuple[str, str]:
    """Keep `Markup` and the result of `_()` apart from a plain string with the same characters."""
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")
    return type(value).__name__, str(value)


_encode_spec = msgpack.Encoder(enc_hook=_encode_string_subclass).encode


def _resolve_columns(spec: ColumnSpec, locale_context: LocaleContext) -> ResolvedColumns:
    total_names, group_names = _to_name_list(spec.totals), _to_name_list(spec.group_by)
    columns = spec.columns
    if columns is None:
        columns = [name for name in spec.row_keys if name.lower() != "tenant" and name not in group_names]
    headings = resolve_headings(columns, locale_context)
    require_columns(dict.fromkeys(spec.row_keys), (*headings, *spec.formats, *total_names, *spec.badges, *group_names))

    def build_column(name: str, heading: str) -> TableColumn:
        column_type, format_spec, has_total = spec.column_types.get(name), spec.formats.get(name), name in total_names
        has_numbers = (
            format_spec.startswith(_NUMERIC_FORMAT_NAMES) if format_spec else column_type in _NUMERIC_COLUMN_TYPES
        )
        return TableColumn(
            name=name,
            heading=heading,
            format_spec=format_spec,
            format_value=_select_formatter(locale_context.formatter, column_type, format_spec, has_total=has_total),
            is_numeric=has_total or has_numbers,
            has_total=has_total,
            badge_tones=spec.badges.get(name),
        )

    return ResolvedColumns(
        shown=[build_column(name, heading) for name, heading in headings.items()],
        grouping=[build_column(name, name) for name in group_names],
    )


def _to_name_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _select_formatter(
    formatter: LocaleFormatter, column_type: ColumnType | None, format_spec: str | None, *, has_total: bool
) -> ValueFormatter | None:
    """Return None for the default format of the column's type. The cells of a totalled column match their total."""
    if format_spec:
        return formatter.get_value_formatter(format_spec)
    if not has_total:
        return None
    has_own_format = column_type in (ColumnType.FLOAT, ColumnType.MONEY)
    return formatter.get_column_formatter(column_type) if has_own_format else formatter.format_number

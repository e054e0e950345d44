"""The schema of `report.toml`, and the `Report` that `reports.loader` builds from it."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    PrivateAttr,
    StringConstraints,
    field_validator,
    model_validator,
)

from config.branding import normalize_locale
from config.environment import ENV_PREFIX
from config.fields import Duration, InputFormats, PositiveDuration, SettingsFilePath, SettingsSection, ensure_list
from config.settings import DEFAULT_NAME, OnUnknownPolicy
from core.routes import Route
from reports.addressing import AddressList, DestinationNames, MailboxList
from reports.attachments.registry import PDF_FORMAT_NAME, REPORT_FORMAT_NAMES, TABLE_FORMATS, WORKBOOK_FORMAT_NAME
from reports.calendars.loading import CalendarFiles
from reports.calendars.settings import CalendarSettings
from reports.calendars.windows import WindowSetting
from reports.choices import ChoicesDefinition, require_choices_apply
from reports.models.addressing import ADDRESSING_OPTIONS, Addressing
from reports.models.columns import ColumnType
from reports.models.edition import AttachmentMode
from reports.pdf.paper import PAPER_SIZES
from reports.per_subscriber import PerSubscriberDefinition
from reports.rendering.loading.template_set import TemplateSet
from reports.rendering.sandbox.send_condition import ConditionExpression, is_data_condition
from reports.schedules import PER_FREQUENCY_SETTINGS, iter_frequency_settings, require_schedule_options_apply
from reports.sources.base import Query
from reports.sources.files.table import JSON_LINES_SUFFIXES
from reports.sources.sql.query import SqlQuery

if TYPE_CHECKING:  # A type checker cannot evaluate a computed Literal; pydantic can, and lists its values in errors.
    type TableFormatName = str
    type ReportFormatName = str
    type PaperName = str
else:
    TableFormatName = Literal[*TABLE_FORMATS]
    ReportFormatName = Literal[*REPORT_FORMAT_NAMES]
    PaperName = Literal[*PAPER_SIZES]

DEFINITION_FILE_NAME = "report.toml"
_CALENDAR_ONLY_SETTINGS = (*CalendarSettings.model_fields, "settle", "catch_up", "hold_if_change", "cooldown")
_EVENT_ONLY_SETTINGS = ("delay", "coalesce", "when", "example")


def _parse_percentage(value: object) -> float:
    """Return 0.5 for `50%`."""
    if (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", str(value).strip())) and float(match[1]):
        return float(match[1]) / 100
    raise ValueError(f'{value!r} is not a share above zero; write it like "50%"')


def _parse_column_type(value: object) -> ColumnType:
    names = [column_type.value for column_type in ColumnType if column_type is not ColumnType.TIMESTAMP]
    if value not in names:
        raise ValueError(f"{value!r} is not a column type; use one of {', '.join(names)}")
    return ColumnType(str(value))


def _expand_query_shorthand(value: object) -> object:
    return {"query": value} if isinstance(value, str) else value


class QueryDefinition(SettingsSection):
    """A query file and the key in `[sources]` of the database that executes it."""

    query: SettingsFilePath
    source: str = DEFAULT_NAME


ConditionQuery = Annotated[QueryDefinition, BeforeValidator(_expand_query_shorthand)]
ColumnTypes = dict[str, Annotated[ColumnType, PlainValidator(_parse_column_type)]]  # by column name
DisplayTitle = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class TableDefinition(SettingsSection):
    """Where the rows of a dataset or a subscriber list come from: an SQL query, a file or a command."""

    query: SettingsFilePath | None = None
    source: str = DEFAULT_NAME
    file: SettingsFilePath | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: list[str] = []  # the environment variables that are forwarded to `command`
    input_formats: InputFormats = {}
    types: ColumnTypes = {}

    @field_validator("command", mode="before", json_schema_input_type=list[str])
    @classmethod
    def _reject_shell_command(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError('runs without a shell, so write it as a list, such as ["python3", "export.py"]')
        return command

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if sum(map(bool, (self.query, self.file, self.command))) != 1:
            raise ValueError("set exactly one of `query`, `file` and `command`")
        if "source" in self.model_fields_set and not self.query:
            raise ValueError("`source` names the database of a `query`")
        if self.env and not self.command:
            raise ValueError("`env` is for a `command`")
        if any(name.upper().startswith(ENV_PREFIX) for name in self.env):
            raise ValueError(f"`env` cannot name a {ENV_PREFIX} variable; give the command a variable of its own")
        return self


class DatasetDefinition(TableDefinition):
    """`[data.NAME]`."""

    owner: str | None = None
    shared: bool = False
    all_tenants: bool = False
    window: WindowSetting | None = None  # the time range to read in place of the period
    id: str | None = None  # the unique column by which late rows are detected
    late: Duration = timedelta(days=3)
    attach: Annotated[list[TableFormatName], BeforeValidator(ensure_list)] = []
    columns: Annotated[list[str], Field(min_length=1)] | None = None  # of its attachments and its default table
    sheet: bool = True  # whether the report's workbook has the dataset
    totals: list[str] | None = None  # the columns that the report's workbook sums
    file_name: str | None = None
    period_column: str | None = None  # the date or time by which the rows of a `file` are limited to the period
    all_periods: bool = False  # every period gets all rows of the `file`

    @property
    def named_columns(self) -> list[str]:
        """The columns that these settings refer to, and that therefore identify a file's header row."""
        return list(dict.fromkeys(filter(None, (*(self.columns or ()), self.owner, self.id, self.period_column))))

    @model_validator(mode="after")
    def _validate_file_settings(self) -> Self:
        if self.query and self.query.suffix.lower() in (".csv", ".xlsx", *JSON_LINES_SUFFIXES):
            raise ValueError(f'`query` is for SQL; write file = "{self.query.name}"')
        if not self.file and (self.period_column or self.all_periods or self.input_formats):
            raise ValueError("`period_column`, `all_periods` and `input_formats` are for a dataset with `file`")
        if self.period_column and self.all_periods:
            raise ValueError("set `period_column` or `all_periods`, not both")
        if self.file and self.file.suffix.lower() not in JSON_LINES_SUFFIXES and not self.named_columns:
            raise ValueError('set columns = ["NAME", ...], by which the header row of the file is found')
        return self

    @model_validator(mode="after")
    def _validate_ownership(self) -> Self:
        if bool(self.owner) == self.shared:
            raise ValueError('set either owner = "COLUMN", or shared = true if every subscriber may see every row')
        if self.all_tenants and not self.shared:
            raise ValueError("only a shared dataset may have all_tenants = true")
        if self.window and self.id:
            raise ValueError("a dataset with `window` has no late rows, so it takes no `id`")
        if "late" in self.model_fields_set and self.late and not self.id:
            raise ValueError('`late` needs id = "COLUMN", to tell which rows are new')
        return self


class SubscribersDefinition(TableDefinition):
    """`[subscribers]`. A `query` without the suffix `.sql` is read as a `file`."""

    all_tenants: bool = False


class ReportDefinition(CalendarSettings):
    """The top level of `report.toml`."""

    id: str | None = None
    enabled: bool = True
    event: str | None = None  # the event kind that triggers the report
    delay: Duration = timedelta()
    coalesce: PositiveDuration | None = None
    when: ConditionQuery | None = None
    example: dict[str, Any] | None = None  # a payload for `check` and `preview`
    title: DisplayTitle | None = None  # what a sentence for a subscriber calls the report
    titles: dict[Annotated[str, AfterValidator(normalize_locale)], DisplayTitle] = {}  # by language or locale
    subject: str
    subjects: dict[Annotated[str, AfterValidator(normalize_locale)], str] = {}  # by language or locale
    subscribers: SubscribersDefinition
    per_subscriber: PerSubscriberDefinition = PerSubscriberDefinition()
    cc: AddressList = ()
    bcc: AddressList = ()
    reply_to: MailboxList = ()
    deliver_to: DestinationNames = Addressing().deliver_to
    tenants: SettingsFilePath | None = None
    when_empty: Literal["skip", "send"] = "skip"
    send_if: ConditionExpression | None = None
    cooldown: PositiveDuration | None = None
    on_unknown: OnUnknownPolicy | None = None
    mandatory: bool = False  # subscribers cannot unsubscribe
    choices: ChoicesDefinition = ChoicesDefinition()
    archive: bool = False  # subscribers can open their past mails
    attach_as: AttachmentMode = "auto"
    settle: Duration = timedelta(minutes=1)
    deadline: Duration = timedelta(hours=2)
    catch_up: Duration = timedelta(days=7)
    ready: ConditionQuery | None = None
    hold_if_change: Annotated[float, PlainValidator(_parse_percentage)] | None = None
    attach: Annotated[list[ReportFormatName], BeforeValidator(ensure_list)] = []
    paper: PaperName | None = None
    file_name: str | None = None
    data: dict[str, DatasetDefinition] = {}

    _calendar_settings: dict[str, dict[str, Any]] = PrivateAttr({})  # by frequency, if `every` is a list

    @property
    def addressing(self) -> Addressing | None:
        """The settings of `ADDRESSING_OPTIONS`, or None if every subscriber just gets mail at their own addresses."""
        addressing = Addressing(**{option: getattr(self, option) for option in ADDRESSING_OPTIONS})
        has_column = any(getattr(self.per_subscriber, option) for option in ADDRESSING_OPTIONS)
        return addressing if has_column or addressing != Addressing() else None

    @property
    def frequencies(self) -> tuple[str, ...]:
        """The frequencies that subscribers can have, starting with the default."""
        return tuple(self._calendar_settings) or ((self.every,) if self.every else ())

    @property
    def is_unconditional(self) -> bool:
        """Whether every subscriber gets a mail in every period."""
        return self.when_empty == "send" and not (self.send_if or self.cooldown)

    def select_frequency(self, frequency: str) -> Self:
        """Return the definition whose calendar is that of `frequency`, or this one if it is not in a list `every`."""
        settings = self._calendar_settings.get(frequency)
        return self.model_copy(update=settings) if settings else self

    @model_validator(mode="before")
    @classmethod
    def _expand_subscribers_shorthand(cls, values: Any) -> Any:
        """Convert `subscribers = "FILE"` and a top-level `all_tenants` into a `[subscribers]` table."""
        if not isinstance(values.get("subscribers"), str):
            return values
        values = dict(values)
        values["subscribers"] = {"query": values["subscribers"], "all_tenants": values.pop("all_tenants", False)}
        return values

    @model_validator(mode="before")
    @classmethod
    def _set_when_empty_default(cls, values: Any) -> Any:
        """Let a `send_if` about the data decide on empty mails too, so that an alert on missing rows is sent."""
        return (
            {"when_empty": "send"} | values if "send_if" in values and is_data_condition(values["send_if"]) else values
        )

    @field_validator("event")
    @classmethod
    def _validate_event_kind(cls, kind: str) -> str:
        if not kind or kind != kind.strip() or not kind.isprintable():
            raise ValueError('must be a kind of event, such as "shipment.updated", with no space at an end')
        return kind

    @model_validator(mode="after")
    def _validate_trigger(self) -> Self:
        if sum(map(bool, (self.every, self.cron, self.periods, self.event))) != 1:
            raise ValueError('set either `every` (such as "day"), `cron` or `periods`, or else `event`')
        inapplicable_settings = _CALENDAR_ONLY_SETTINGS if self.event else _EVENT_ONLY_SETTINGS
        if name := min(self.model_fields_set.intersection(inapplicable_settings), default=None):
            raise ValueError(f"`{name}` is for a report {'without' if self.event else 'with'} `event`")
        if self.event and any(dataset.id for dataset in self.data.values()):
            raise ValueError("a dataset's `id` finds late rows, which a report with `event` does not have")
        return self

    @model_validator(mode="after")
    def _validate_attachments(self) -> Self:
        if self.per_subscriber.pdf_password and PDF_FORMAT_NAME not in self.attach:
            raise ValueError('`per_subscriber.pdf_password` needs attach = ["pdf"]')
        if self.per_subscriber.attach and not (self.attach or any(dataset.attach for dataset in self.data.values())):
            raise ValueError("`per_subscriber.attach` chooses among the formats of `attach`, and the report has none")
        return self

    @model_validator(mode="after")
    def _validate_file_periods(self) -> Self:
        for name, dataset in self.data.items():
            if self.event and (dataset.period_column or dataset.window):
                setting_name = "window" if dataset.window else "period_column"
                raise ValueError(f"`data.{name}.{setting_name}` is for a report without `event`")
            if dataset.file and not (self.event or dataset.period_column or dataset.all_periods):
                raise ValueError(
                    f'`data.{name}` would mail the same rows of its file in every period. Set period_column = "COLUMN" '
                    "to the date of each row, or all_periods = true if the rows are not about a period"
                )
        return self

    @model_validator(mode="wrap")  # It is declared last, so `validate` includes the other validators.
    @classmethod
    def _validate_frequencies(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Validate a list `every` as one definition for each item, and return that of the first."""
        if isinstance(values, dict) and isinstance(values.get("every"), list):
            variants = list(map(validate, iter_frequency_settings(values)))
            definition = variants[0]
            definition._calendar_settings = {
                str(variant.every): {name: getattr(variant, name) for name in PER_FREQUENCY_SETTINGS}
                for variant in variants
            }
            if len(definition.frequencies) < len(variants):
                raise ValueError("`every` lists a frequency twice")
        else:
            definition = validate(values)
        require_schedule_options_apply(definition)
        require_choices_apply(definition)
        return definition


@dataclass(frozen=True, kw_only=True)
class Report:
    """A validated definition with the queries and templates that it refers to."""

    id: str
    directory: Path
    definition: ReportDefinition
    subscribers_query: Query
    dataset_queries: dict[str, Query]  # by dataset name
    queries: dict[Path, SqlQuery]  # every SQL file of the report; a change to one requires a reload
    templates: TemplateSet
    calendar_files: CalendarFiles
    changed_at: datetime  # the modification time of `report.toml`
    archive_routes: frozenset[str] = frozenset()  # of its destinations that are file stores

    def ignores_opt_outs(self, route: Route) -> bool:
        """Return True if no unsubscribe or pause stops a delivery with `route`."""
        return self.definition.mandatory or route in self.archive_routes

    @cached_property
    def late_row_datasets(self) -> dict[str, DatasetDefinition]:
        """The datasets whose late rows the mail shows. Other late rows must not be recorded as reported."""
        return {
            name: dataset
            for name, dataset in self.definition.data.items()
            if dataset.id
            and dataset.late
            and (
                dataset.attach
                or (dataset.sheet and WORKBOOK_FORMAT_NAME in self.definition.attach)
                or self.templates.has_late_row_reference(name)
            )
        }

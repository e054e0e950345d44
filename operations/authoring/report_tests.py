"""Running a report's test cases: rendering each mail from fixture rows, and comparing it with the expected output."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from difflib import unified_diff
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from config.fields import read_text_file, read_toml_file
from config.settings import DEFAULT_NAME, Settings, SourceSettings
from core.errors import DataError, InvalidRequestError, ProjectError, RenderError
from core.text import suggest_name
from ledger.models import DeliveryState
from operations.authoring.attachment_content import read_attachment_sheets
from operations.authoring.context import PreviewContext
from operations.authoring.fixtures import (
    TEST_FILE_NAME,
    TESTS_DIRECTORY_NAME,
    FixturePools,
    ReportCase,
    list_case_directories,
    load_case,
)
from operations.authoring.preview import render_subscriber_mail
from operations.queries.recipient_fields import format_recipient
from reports.definition import DEFINITION_FILE_NAME, Report
from reports.project import Project, load_project, load_project_settings
from reports.rendering.renderer import TEXT_PART_NAME, MailRenderer
from reports.snapshot.snapshot import Snapshot, Subscriber
from scheduler.expansion.staging import InitialStateResolver, build_state_resolver
from scheduler.periods.selection import parse_selection

EXPECTED_FILE_NAME = "expected.snap"  # with the suffix `.txt`, it would be loaded as one of the report's templates

_MAIL_HEADING_PREFIX = "=== "
_PARTS_SHOWN_AS_RENDERED = ("Subject", "Attachment ")  # prefixes of the names in `render_part_lines`


class CaseStatus(StrEnum):
    PASSED = "passed"
    UPDATED = "updated"
    FAILED = "failed"  # the output differs or is not yet recorded, or a mail cannot be rendered
    INVALID = "invalid"  # the report, the case's settings or a fixture cannot be read


class CaseResult(Struct, frozen=True, kw_only=True):
    report: str
    case: str | None  # None if the report itself is invalid
    status: CaseStatus
    message: str | None = None
    diff: list[str] = []


def run_report_tests(
    project_root: Path, report_id: str | None = None, case_name: str | None = None, *, update: bool = False
) -> Iterator[CaseResult]:
    """Run the cases of `report_id`, or of all reports. With `update`, record the output instead of comparing it.

    Raise `InvalidRequestError` if there is no such case, so that a CI job cannot pass without testing anything.
    """
    project = load_project(project_root, _add_missing_sources(load_project_settings(project_root), project_root))
    reports = [project.get_report(report_id)] if report_id else project.reports.values()
    errors = {} if report_id else project.report_errors
    cases = [(report, directory) for report in reports for directory in list_case_directories(report.directory)]
    selected_cases = [(report, directory) for report, directory in cases if case_name in (None, directory.name)]
    if case_name and not selected_cases:
        hint = suggest_name(case_name, [directory.name for _, directory in cases])
        raise InvalidRequestError(f"There is no test case {case_name!r}.{hint}")
    if not (selected_cases or errors):
        raise InvalidRequestError(
            f"There is no test case. Create reports/{report_id or 'REPORT'}/{TESTS_DIRECTORY_NAME}/NAME/ with a "
            f"{TEST_FILE_NAME} that sets `period`, a subscribers.csv, and a CSV file named after each dataset."
        )
    for invalid_id, message in errors.items():
        yield CaseResult(report=invalid_id, case=None, status=CaseStatus.INVALID, message=message)
    for report, directory in selected_cases:
        yield _run_case(project, report, directory, update=update)


def diff_outputs(expected: str, actual: str) -> list[str]:
    """Return a unified diff, in which each hunk is headed by the subscriber whose mail it starts in."""
    expected_lines, actual_lines = expected.splitlines(), actual.splitlines()
    diff_lines = list(unified_diff(expected_lines, actual_lines, "expected", "actual", n=2, lineterm=""))
    for index, line in enumerate(diff_lines):
        if line.startswith("@@"):
            first_line_number = int(line.split()[1].removeprefix("-").partition(",")[0])
            headings = (text for text in expected_lines[:first_line_number] if text.startswith(_MAIL_HEADING_PREFIX))
            diff_lines[index] = " ".join([line, *list(headings)[-1:]]).replace(_MAIL_HEADING_PREFIX, "", 1)
    return diff_lines


def _add_missing_sources(settings: Settings, project_root: Path) -> Settings:
    """Define the sources that reports name, because CI need not have the variables that define them in production."""
    names = {DEFAULT_NAME}
    for path in project_root.glob(f"reports/*/{DEFINITION_FILE_NAME}"):
        with suppress(ProjectError):  # loading the report gives the error
            names.update(_iter_source_names(read_toml_file(path)))
    placeholder = SourceSettings.model_validate({"url": ""})
    return settings.model_copy(update={"sources": dict.fromkeys(names, placeholder) | settings.sources})


def _iter_source_names(table: Mapping[str, object]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_source_names(value)
        elif key == "source":
            yield str(value)


def _run_case(project: Project, report: Report, directory: Path, *, update: bool) -> CaseResult:
    def build_result(status: CaseStatus, message: str | None = None, diff: list[str] | None = None) -> CaseResult:
        return CaseResult(report=report.id, case=directory.name, status=status, message=message, diff=diff or [])

    expected_path = directory / EXPECTED_FILE_NAME
    try:
        actual = _normalize_output("\n".join(_iter_output_lines(load_case(project, report, directory))))
        expected = _normalize_output(read_text_file(expected_path)) if expected_path.exists() else None
        if actual == expected:
            return build_result(CaseStatus.PASSED)
        if update:
            expected_path.write_text(actual, encoding="utf-8")
    except RenderError as error:
        return build_result(CaseStatus.FAILED, str(error))
    except (DataError, InvalidRequestError, ProjectError) as error:
        return build_result(CaseStatus.INVALID, str(error))
    except OSError as error:
        return build_result(CaseStatus.INVALID, f"{error.filename}: {error.strerror}.")
    message = None if update or expected is not None else f"{expected_path} does not exist yet."
    return build_result(
        CaseStatus.UPDATED if update else CaseStatus.FAILED, message, diff_outputs(expected or "", actual)
    )


def _normalize_output(text: str) -> str:
    """Remove the trailing whitespace that editors and Git may change."""
    return "\n".join(map(str.rstrip, text.rstrip().splitlines())).encode(errors="replace").decode() + "\n"


def _iter_output_lines(case: ReportCase) -> Iterator[str]:
    definition, report = case.definition, case.report
    event_time = definition.event_time.replace(tzinfo=definition.event_time.tzinfo or UTC)
    with FixturePools(case) as sources:
        context = PreviewContext(case.project, sources, example_time=event_time, late_row_window=case.late_row_window)
        tenant = context.list_tenants(report, definition.tenant)[0]
        selection = parse_selection(definition.period) if definition.period else None
        with context.open_snapshot(report, tenant, selection, matches_frequency=True) as snapshot:
            yield f"Tenant {tenant.id}, period {snapshot.edition.period.label}"
            if snapshot.note:
                yield f"Note: {snapshot.note}"
            renderer = MailRenderer(snapshot.edition, snapshot.templates)
            resolve_state = build_state_resolver(report, None)
            for subscriber in snapshot.iter_subscribers():
                try:
                    yield from _iter_subscriber_lines(renderer, snapshot, subscriber, resolve_state)
                except RenderError as error:
                    raise RenderError(f"For subscriber {subscriber.id}: {error}") from error


def _iter_subscriber_lines(
    renderer: MailRenderer, snapshot: Snapshot, subscriber: Subscriber, resolve_state: InitialStateResolver
) -> Iterator[str]:
    """Yield what a run would do for each recipient of `subscriber`, and then the mail if any of them gets it."""
    yield f"\n{_MAIL_HEADING_PREFIX}Subscriber {subscriber.id} <{subscriber.address}>"
    has_mail = False
    for recipient in snapshot.expand_recipients([subscriber]):
        initial_state = resolve_state(recipient)
        label = f" to {format_recipient(recipient.route, recipient.address)}" if recipient.route else ""
        if initial_state.state is DeliveryState.FAILED:
            raise RenderError(str(initial_state.reason))
        if initial_state.state is not DeliveryState.QUEUED:
            yield f"Not sent{label} ({initial_state.state}): {initial_state.reason}"
            continue
        has_mail = True
        if label:
            yield f"Sent{label}"
    if has_mail:
        yield from _iter_mail_lines(renderer, snapshot, subscriber)


def _iter_mail_lines(renderer: MailRenderer, snapshot: Snapshot, subscriber: Subscriber) -> Iterator[str]:
    """Yield what the mail and its attachments say. Markup and styles are omitted, as in a comparison by `revise`."""
    mail = render_subscriber_mail(renderer, snapshot, subscriber)
    content_chunks = snapshot.get_content_chunks(subscriber.owners)
    parts = renderer.render_part_lines(subscriber.id, subscriber.address, subscriber.fields, content_chunks)
    yield f"From: {snapshot.edition.sender}\nSubject: {mail.subject}\n\n{(mail.text or '').rstrip()}"
    for name, lines in parts.items():
        if lines and lines != parts[TEXT_PART_NAME] and not name.startswith(_PARTS_SHOWN_AS_RENDERED):
            yield f"\n--- {name}"
            yield from lines
    for attachment in mail.attachments:
        yield f"\n--- Attachment {attachment.name}"
        for sheet_name, rows in read_attachment_sheets(attachment, snapshot.edition.tenant["csv_delimiter"]).items():
            if sheet_name:
                yield f"[{sheet_name}]"
            yield from map(" | ".join, rows)

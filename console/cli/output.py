"""Terminal output and prompts.

Text from a project, a source or a relay is untrusted: it is never interpreted as markup or as escape sequences.
"""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from core.datetimes import format_timestamp
from core.errors import EXIT_NEEDS_ATTENTION
from ledger.models import DeliveryState
from ledger.queue.pauses import Pause
from operations.context import ProgressCallback, ignore_progress
from operations.queries.delivery_status import DeliveryHistoryItem, DeliveryStatus
from operations.queries.runs import RunView

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLUMN_SEPARATOR = "  "
_STYLE_BY_STATE = {
    **dict.fromkeys(("ok", "done", "sent", "delivered"), "green"),
    **dict.fromkeys(("missed", "held", "unknown", "cancelled"), "yellow"),
    **dict.fromkeys(("problem", "failed", "rejected", "bounced"), "red"),
}

_stdout_console = Console(highlight=False, soft_wrap=True)
_stderr_console = Console(highlight=False, soft_wrap=True, stderr=True)


def print_line(text: str = "", style: str = "") -> None:
    _stdout_console.print(Text(_replace_control_characters(text), style))


def print_error(text: str) -> None:
    _stderr_console.print(Text(_replace_control_characters(text), "red"))


def print_hint(text: str) -> None:
    """Print advice on standard error, so that a program that parses the output does not see it."""
    _stderr_console.print(Text(_replace_control_characters(text), "dim"))


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print aligned columns, with integers right-aligned. An empty `header` is omitted.

    Unlike `rich.table.Table`, it never truncates or wraps a cell, so keys and labels can be copied.
    """
    rows = list(rows)
    text_rows = [list(header)] if header else []
    text_rows += ([_format_cell(value) for value in row] for row in rows)
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    numeric_columns = {index for row in rows for index, value in enumerate(row) if type(value) is int}
    for row_index, cells in enumerate(text_rows):
        padded_cells = [
            _pad_cell(cell, width, align_right=column_index in numeric_columns)
            for column_index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        if not _stdout_console.is_terminal:
            print((indent + _COLUMN_SEPARATOR.join(padded_cells)).rstrip())
            continue
        styles = ["bold" if header and row_index == 0 else _STYLE_BY_STATE.get(cell, "") for cell in cells]
        line = Text(indent) + Text(_COLUMN_SEPARATOR).join(map(Text, padded_cells, styles, strict=True))
        line.rstrip()
        _stdout_console.print(line)


def print_next_steps(project_directory: Path, steps: Iterable[tuple[str, str]]) -> None:
    """Print (command, description) pairs. The commands can be pasted even if `reportfan` is not on PATH."""
    scripts_directory = Path(sys.executable).parent
    if not shutil.which("reportfan") and (scripts_directory / "reportfan").exists():
        print_line(f'  export PATH={shlex.quote(str(scripts_directory))}:"$PATH"')
    print_line(f"  cd {shlex.quote(str(project_directory))}")
    print_table((), steps, indent="  ")


def print_runs(runs: list[RunView]) -> None:
    print_table(("Report", "Tenant", "Period", "Due", "Status", "Deliveries"), map(_format_run_row, runs))


def print_delivery_statuses(statuses: list[DeliveryStatus]) -> None:
    for index, status in enumerate(statuses):
        if index:
            print_line()
        print_line(status.answer, "bold")
        if status.translation:
            print_line(status.translation.text)
        identifiers = {"tenant": status.tenant, "subscriber": status.subscriber, "role": status.role, "key": status.key}
        if details := "  ".join(f"{name} {value}" for name, value in identifiers.items() if value):
            print_line(f"  {details}", "dim")
        if status.reason and status.period and not status.history:
            print_line(f"  {status.reason}", "dim")
        if status.next_step:
            print_line(f"  Next: {status.next_step}")
        if status.candidates:
            rows = [(item.tenant, item.subscriber, item.name, item.address) for item in status.candidates]
            print_table(("Tenant", "Subscriber", "Name", "Address"), rows, indent="  ")
        for delivery in status.deliveries:
            if len(status.deliveries) > 1:
                copy_text = f", copy {delivery.copy}" if delivery.copy else ""
                print_line(
                    f"  Edition {delivery.edition}{copy_text}, to {status.format_recipient(delivery.address)}", "dim"
                )
            _print_delivery_history(delivery.history, status.timezone)


def _print_delivery_history(history: list[DeliveryHistoryItem], timezone: str | None) -> None:
    rows = [
        (
            format_timestamp(entry.at, timezone, "%Y-%m-%d %H:%M:%S %Z"),
            f"attempt {entry.attempt}" if entry.attempt else entry.actor,
            entry.state,
            " ".join(filter(None, (entry.reply, entry.actor_reason and f"({entry.actor_reason})"))),
        )
        for entry in history
    ]
    print_table((), rows, indent="  ")


def print_pauses(pauses: list[Pause]) -> None:
    for pause in pauses:
        reason = f": {pause.reason}" if pause.reason else ""
        print_line(f"Paused: {pause} (by {pause.actor}, {format_timestamp(pause.started_at)}{reason})", "yellow")


def print_queued(description: str) -> None:
    print_line(f"Queued {description}, for a running worker or `reportfan run --once` to send.", "green")


def confirm_action(prompt: str, *, skip_confirmation: bool, as_json: bool = False) -> bool:
    """Return True if the plan just printed may be applied. Without a terminal or with --json, that needs --yes."""
    if skip_confirmation or as_json:
        return skip_confirmation
    if sys.stdin.isatty() and typer.confirm(prompt, err=True):
        return True
    print_hint("Nothing was changed." if sys.stdin.isatty() else "Nothing was changed. Add --yes to go ahead.")
    return False


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Show a progress bar if standard error is a terminal, and yield the callback that updates it."""
    if not _stderr_console.is_terminal:
        yield ignore_progress
        return
    from rich.progress import Progress  # slow to import

    with Progress(console=_stderr_console, transient=True) as progress_bar:
        task_id = progress_bar.add_task(description, total=None)
        yield lambda done, total: progress_bar.update(task_id, completed=done, total=total if total > 1 else None)


def exit_if_attention_needed(needs_attention: bool) -> None:
    """Exit with status 1 if `needs_attention`. The command has already printed the cause."""
    if needs_attention:
        raise typer.Exit(EXIT_NEEDS_ATTENTION)


def _replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)


def _format_cell(value: object) -> str:
    if type(value) is int:  # not `isinstance`, which includes `bool`
        return f"{value:,}"
    return "" if value is None else " ".join(_replace_control_characters(str(value)).split())


def _pad_cell(cell: str, width: int, *, align_right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if align_right else cell + padding


def _format_state_counts(counts: Mapping[DeliveryState, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _format_run_row(run: RunView) -> tuple[object, ...]:
    period = f"{run.period} (edition {run.edition})" if run.edition and run.edition > 1 else run.period
    state_counts = _format_state_counts(run.counts)
    if run.destinations:
        parts = (f"{name}: {_format_state_counts(counts)}" for name, counts in run.destinations.items())
        state_counts += f" (of which {'; '.join(parts)})"
    status = "superseded" if run.superseded_by else run.status.label.lower()
    outcome = ". ".join(filter(None, (state_counts, run.reason)))
    return run.report, run.tenant, period, format_timestamp(run.due, run.timezone), status, outcome

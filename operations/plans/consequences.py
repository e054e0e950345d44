"""Sentences for the consequences that several kinds of plan share. They name no command and no option."""

from collections import Counter
from collections.abc import Collection, Iterable

from core.datetimes import format_timestamp
from core.text import format_count
from ledger.queue.pauses import Pause
from ledger.runs.store import Run

SUPPRESSED_BLOCKER = "the address is suppressed, or the subscriber has unsubscribed"


def describe_pauses(pauses: Iterable[Pause], report_id: str, tenant_id: str, period: str) -> tuple[str, ...]:
    """Return a sentence for each of `pauses` that would hold the mail of this period."""
    return tuple(
        f"A pause ({pause}) holds the mail until it is resumed."
        for pause in pauses
        if pause.matches_run(report_id, tenant_id, period)
    )


def describe_frozen_data(run: Run) -> str:
    frozen_at = format_timestamp(run.frozen_at, run.timezone)
    return f"The mail has the numbers that were frozen on {frozen_at}. Only a revision reads them again."


def describe_blocker(blocker: str, delivery_count: int) -> str:
    return f"{delivery_count:,} left unsent: {blocker}."


def merge_consequences(consequences_by_run: Collection[Iterable[str]]) -> list[str]:
    """Return each distinct sentence once, with the number of runs that it applies to unless there is only one run."""
    counts = Counter(consequence for consequences in consequences_by_run for consequence in consequences)
    if len(consequences_by_run) == 1:
        return list(counts)
    return [f"{format_count(count, 'run')}: {consequence}" for consequence, count in counts.items()]

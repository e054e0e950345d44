"""Evaluation of a report's `send_if` for each subscriber of a snapshot."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from core.errors import RenderError
from core.text import ensure_end_punctuation, format_count, sanitize_text
from reports.definition import ReportDefinition
from reports.rendering.renderer import MailRenderer
from reports.rendering.sandbox.send_condition import SEND_IF_TEMPLATE
from reports.snapshot.snapshot import Snapshot, Subscriber, Withholding, WithholdingCause

_FALSE_CONDITION = Withholding(cause=WithholdingCause.CONDITION, reason="The report's `send_if` was false.")
_PLAN_NOTES = {
    WithholdingCause.CONDITION: "`send_if` is false for {subscribers}.",
    WithholdingCause.CONDITION_ERROR: "`send_if` fails for {subscribers}, whose mail is recorded as failed.",
    WithholdingCause.COOLDOWN: "The `cooldown` withholds the mail of {subscribers}.",
}


def apply_send_if(snapshot: Snapshot, definition: ReportDefinition) -> Snapshot:
    """Return `snapshot` with a withholding for each subscriber for whom `send_if` is false or fails."""
    if not definition.send_if:
        return snapshot
    renderer = MailRenderer(snapshot.edition, snapshot.templates)
    withholdings = {}
    for subscriber in iter_candidates(snapshot, definition):
        content_chunks = snapshot.get_content_chunks(subscriber.owners)
        try:
            if not renderer.evaluate_send_if(subscriber.id, subscriber.address, subscriber.fields, content_chunks):
                withholdings[subscriber.id] = _FALSE_CONDITION
        except RenderError as error:
            withholdings[subscriber.id] = Withholding(
                cause=WithholdingCause.CONDITION_ERROR, reason=_describe_failure(error)
            )
    return replace(snapshot, withholdings=withholdings)


def iter_candidates(snapshot: Snapshot, definition: ReportDefinition) -> Iterator[Subscriber]:
    """Yield the subscribers whom neither `when_empty` nor an earlier withholding leaves out."""
    skips_empty = definition.when_empty == "skip"
    for subscriber in snapshot.iter_subscribers():
        if not (subscriber.withholding or (subscriber.is_empty and skips_empty)):
            yield subscriber


def count_withholdings(snapshot: Snapshot) -> Counter[WithholdingCause]:
    return Counter(withholding.cause for withholding in snapshot.withholdings.values())


def describe_withholdings(counts: Counter[WithholdingCause]) -> list[str]:
    """Return a plan's note for each cause in `counts`."""
    return [
        note.format(subscribers=format_count(counts[cause], "subscriber"))
        for cause, note in _PLAN_NOTES.items()
        if counts[cause]
    ]


def _describe_failure(error: RenderError) -> str:
    message = sanitize_text(str(error).partition(": ")[2] if str(error).startswith(SEND_IF_TEMPLATE) else str(error))
    return (
        f"The report's `send_if` failed: {ensure_end_punctuation(message)} "
        "Correct it or the data, and `reportfan revise` evaluates it again."
    )

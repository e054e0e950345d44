"""Handling of the exceptions that end a job."""

import logging
from traceback import format_tb

from core.errors import RenderError
from core.text import sanitize_text
from delivery.worker.jobs import SendJob, UnsendableReason
from delivery.worker.render_process import describe_render_error
from ledger.models import DeliveryState, UnsentCause

log = logging.getLogger("reportfan.worker")


def handle_render_error(job: SendJob, error: Exception) -> UnsendableReason:
    """Log `error` if it was not anticipated, and return the failure to record.

    Rendering is deterministic, so the delivery fails at once. A replay can queue it again.
    """
    if not isinstance(error, RenderError):
        log_unexpected_error(job, error)
    return UnsendableReason(
        state=DeliveryState.FAILED,
        cause=UnsentCause.TEMPLATE,
        description=sanitize_text(f"The mail could not be rendered: {describe_render_error(error)}"),
    )


def log_unexpected_error(job: SendJob | None, error: Exception) -> None:
    """Log the type and the stack of `error`. Its message is left out, because it may hold a credential."""
    log_fields = {"error": type(error).__name__, "stack": "".join(format_tb(error.__traceback__))}
    if job:
        log_fields |= {"key": job.delivery.key.hex(), "job_state": job.state.name}
    log.error("unexpected error", extra=log_fields)

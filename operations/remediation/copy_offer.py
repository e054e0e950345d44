"""Whether a page may offer to send a copy of a mail."""

from dataclasses import dataclass

from core.errors import DataError, InvalidRequestError, LedgerRestoredError, ProjectError
from ledger.models import DeliveryState
from operations.context import AppContext
from operations.lookup.audiences import call_with_timeout
from operations.queries.delivery_status import DeliveryStatus
from operations.remediation.resend import plan_resend, require_resendable_mail

_MAX_VERIFIED_AUDIENCE_SIZE = 20_000  # reading a longer subscriber list would delay every answer noticeably
_RECEIVED_STATES = (DeliveryState.SENT, DeliveryState.DELIVERED)


@dataclass(frozen=True, kw_only=True)
class CopyOffer:
    """A copy can be sent, or may be, or `obstacle` says why not. Nothing is set if there is no mail to copy yet."""

    is_possible: bool = False
    is_unverified: bool = False  # the subscriber list is too long or too slow to read for this page
    new_address: str | None = None  # set if the subscriber's address has changed
    obstacle: str | None = None


def get_copy_offer(context: AppContext, status: DeliveryStatus, *, is_suppressed: bool) -> CopyOffer:
    """Plan a copy of the mail of `status`, whose tenant the caller may access, and report whether that works."""
    key = status.key
    if (
        not key
        or status.state == DeliveryState.SENDING
        or (status.state == DeliveryState.QUEUED and not status.attempts)
    ):
        return CopyOffer()
    try:
        run, _ = require_resendable_mail(context, key)
        if run.audience > _MAX_VERIFIED_AUDIENCE_SIZE and status.state in _RECEIVED_STATES and not is_suppressed:
            return CopyOffer(is_unverified=True)
        plan = call_with_timeout(lambda: plan_resend(context, key, allow_duplicate=True))
    except TimeoutError:  # the page that confirms the copy waits for a slow source
        return CopyOffer(is_unverified=True)
    except InvalidRequestError as error:
        return CopyOffer(obstacle=str(error))
    except DataError, ProjectError, LedgerRestoredError:  # these messages may name other tenants
        return CopyOffer(obstacle="No copy can be sent at present, because of a fault on our side. Tell an operator.")
    new_address = plan.address if plan.address != status.address else None
    return CopyOffer(is_possible=not plan.is_duplicate, new_address=new_address)

"""What the console and the API need to act for a subscriber: access to the subscription, and its state."""

from collections.abc import Iterable

from config.settings import DEFAULT_NAME
from core.errors import InvalidRequestError
from ledger.db.connection import Transaction
from ledger.evidence.suppressions import Recipient
from ledger.subscribers.subscriptions import Subscription, select_latest_addresses
from operations.auth.scoped_context import ScopedContext
from operations.lookup.profile import SubscriberProfile
from operations.subscriber_page.subscriptions import SubscriptionState, load_combined_state
from reports.project import Project


def require_subscription(
    scoped_context: ScopedContext, tenant_id: str, report_id: str, subscriber: str
) -> Subscription:
    """Raise `NotFoundError` if the tenant or report is not accessible. `tenant_id` may be blank if it is implied."""
    if not (report_id and subscriber):
        raise InvalidRequestError("Give both `report` and `subscriber`.")
    if not tenant_id:
        has_tenant_list = scoped_context.context.project.settings.tenants is not None
        tenant_ids = scoped_context.principal.tenants or (() if has_tenant_list else (DEFAULT_NAME,))
        if len(tenant_ids) != 1:
            raise InvalidRequestError("Give `tenant`, because a subscriber id is unique only within its tenant.")
        [tenant_id] = tenant_ids
    scoped_context.build_filter(report_id, tenant_id)
    return Subscription(tenant_id, report_id, subscriber)


def load_profile_states(
    transaction: Transaction, project: Project, profiles: Iterable[SubscriberProfile]
) -> dict[str, SubscriptionState]:
    """Return the state of each subscription of `profiles` by its report. An erased subscriber has none."""
    states = {}
    for profile in profiles:
        latest_addresses = select_latest_addresses(transaction, profile.id, [profile.tenant])
        listed_address = next((use.address for use in profile.addresses if use.is_current), None)
        for report_id in (summary.report for summary in profile.subscriptions):
            if address := latest_addresses.get(Subscription(profile.tenant, report_id, profile.id)) or listed_address:
                recipient = Recipient(profile.tenant, report_id, profile.id, address)
                states[report_id] = load_combined_state(transaction, project, recipient)
    return states

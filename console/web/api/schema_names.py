"""The name of each schema in the OpenAPI document.

Generated clients take their class names from these, so they are released names and must not follow a Python rename.
"""

from typing import Any, get_args

from console.web.api.events import AcknowledgeFeedBody, CancelEventBody, RewindFeedBody
from console.web.api.mails import StoredAttachment, StoredMail
from console.web.api.remediation import (
    AcknowledgeFindingsBody,
    ConfirmationBody,
    DeadLetterConfirmationBody,
    DeadLetterPlanBody,
    PauseScopeBody,
    ReasonBody,
    ReplayConfirmationBody,
    ResolutionConfirmationBody,
    ResolutionPlanBody,
    ResolveBody,
    RevisionConfirmationBody,
)
from console.web.api.responses import ErrorBody
from console.web.api.subscriptions import SubscriptionBody, SubscriptionChangeBody
from console.web.parameters import PeriodParameters, ReplayParameters
from core.routes import AddressRole
from ledger.admin.audit_log import AuditLogEntry
from ledger.evidence.suppressions import Suppression
from ledger.models import DeliveryState, RunState, SuppressionReason
from ledger.queue.outages import Outage
from ledger.queue.pauses import Pause
from operations.events.emit import EmitResult
from operations.events.feed import ConsumerPosition, FeedEntry, FeedPage
from operations.events.manage import EventCancellationResult, EventRunView, EventView
from operations.monitoring.health import Finding, HealthStatus
from operations.monitoring.health_checks import FindingKind
from operations.plans.manifest import MailKind, PlannedMail
from operations.queries.delivery_status import (
    DeliveryHistoryItem,
    DeliveryStatus,
    PeriodDelivery,
    SubscriberCandidate,
    Translation,
)
from operations.queries.period_status import PeriodStatus
from operations.queries.runs import DeliveryView, RunView
from operations.remediation.confirmation import ConfirmablePlan, CopySummary, ResolutionSummary
from operations.remediation.dead_letters import DeadLetterAction, DeadLetterRunSummary, DeadLetterSummary
from operations.remediation.resolve import Resolution
from operations.remediation.run_control import ReachedRecipient, RunCancellationResult
from operations.replay.apply import ReplaySummary
from operations.replay.models import AddressChange, ReplayPeriodSummary
from operations.revision.models import MailDiff, RevisionPeriodSummary, RevisionSummary
from operations.subscriber_page.application_links import SubscriberLinks
from operations.subscriber_page.choice_export import ExportedChoice
from operations.subscriber_page.subscriptions import AddressStatus, SubscriptionState, SubscriptionStatus
from scheduler.expansion.corrections.mail_content import PartDiff

SCHEMA_REFERENCE_PREFIX = "#/components/schemas/"

SCHEMA_NAMES: dict[Any, str] = {
    # Requests
    AcknowledgeFeedBody: "Acknowledgement",
    AcknowledgeFindingsBody: "Acknowledging",
    CancelEventBody: "NamedEvent",
    SubscriptionBody: "SubscriptionReference",
    SubscriptionChangeBody: "SubscriptionChange",
    ConfirmationBody: "Agreed",
    DeadLetterAction: "DeadLetterAction",
    DeadLetterConfirmationBody: "DeadLetterConfirmation",
    DeadLetterPlanBody: "DeadLetterRequest",
    PauseScopeBody: "Scoped",
    PeriodParameters: "Periods",
    ReasonBody: "Reasoned",
    ReplayConfirmationBody: "AgreedReplay",
    ReplayParameters: "Replay",
    Resolution: "Verdict",
    ResolutionConfirmationBody: "ResolutionConfirmation",
    ResolutionPlanBody: "ResolutionRequest",
    ResolveBody: "Resolving",
    RevisionConfirmationBody: "AgreedRevision",
    RewindFeedBody: "Rewinding",
    # Responses
    AddressChange: "Move",
    AuditLogEntry: "Action",
    ConfirmablePlan[CopySummary]: "Offer_Copy_",
    ConfirmablePlan[DeadLetterSummary]: "DeadLetterPlan",
    ConfirmablePlan[ResolutionSummary]: "ResolutionPlan",
    ConfirmablePlan[ReplaySummary]: "Offer_Summary_",
    ConfirmablePlan[RevisionSummary]: "Offer_Revision_",
    ConsumerPosition: "Place",
    CopySummary: "Copy",
    DeadLetterRunSummary: "DeadLetterRunSummary",
    DeadLetterSummary: "DeadLetterSummary",
    DeliveryHistoryItem: "Step",
    DeliveryState: "State",
    DeliveryStatus: "Answer",
    DeliveryView: "DeliveryView",
    AddressRole: "AddressRole",
    EmitResult: "Emitted",
    ErrorBody: "Error",
    EventCancellationResult: "Cancellation",
    EventRunView: "Hearing",
    EventView: "EventView",
    FeedEntry: "FeedEntry",
    FeedPage: "FeedPage",
    Finding: "Finding",
    FindingKind: "Kind",
    HealthStatus: "Health",
    MailDiff: "MailDiff",
    MailKind: "MailKind",
    Outage: "Outage",
    PartDiff: "PartDiff",
    Pause: "Pause",
    PlannedMail: "PlannedMail",
    PeriodDelivery: "PeriodDelivery",
    ReachedRecipient: "Reached",
    ReplayPeriodSummary: "operations.replay_step.Line",
    ReplaySummary: "Summary",
    ResolutionSummary: "ResolutionSummary",
    RevisionPeriodSummary: "operations.revise.Line",
    RevisionSummary: "Revision",
    RunCancellationResult: "Stopped",
    PeriodStatus: "PeriodStatus",
    RunState: "RunState",
    RunView: "RunView",
    SubscriberCandidate: "SubscriberCandidate",
    StoredAttachment: "StoredAttachment",
    StoredMail: "StoredMail",
    ExportedChoice: "Choice",
    SubscriberLinks: "SubscriberLinks",
    AddressStatus: "AddressStatus",
    SubscriptionState: "Subscription",
    SubscriptionStatus: "SubscriptionStatus",
    Suppression: "Suppression",
    SuppressionReason: "Ground",
    Translation: "Translation",
}


def apply_schema_names(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the OpenAPI `document` whose schemas and references have the names in `SCHEMA_NAMES`.

    Raises `KeyError` for a schema that is not in the table, so that a Python name is never published by accident.
    """
    public_names = {_get_generated_name(schema_type): name for schema_type, name in SCHEMA_NAMES.items()}
    renamed: dict[str, Any] = _rename_references(document, public_names)
    renamed["components"]["schemas"] = {
        public_names[name]: schema | {"title": public_names[name]}
        for name, schema in renamed["components"]["schemas"].items()
    }
    return renamed


def _get_generated_name(schema_type: Any) -> str:
    """Return the name that pydantic and msgspec generate: `Plan` for a class, and `Plan_Copy_` for `Plan[Copy]`."""
    return f"{schema_type.__name__}{''.join(f'_{argument.__name__}_' for argument in get_args(schema_type))}"


def _rename_references(node: Any, public_names: dict[str, str]) -> Any:
    match node:
        case dict():
            return {key: _rename_references(value, public_names) for key, value in node.items()}
        case list():
            return [_rename_references(item, public_names) for item in node]
        case str() if node.startswith(SCHEMA_REFERENCE_PREFIX):
            return SCHEMA_REFERENCE_PREFIX + public_names[node.removeprefix(SCHEMA_REFERENCE_PREFIX)]
        case _:
            return node

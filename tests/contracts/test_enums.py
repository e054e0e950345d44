"""Enum values that are stored in the ledger or occur in JSON, URLs, options and metric labels."""

from console.cli.commands.run import ServiceRole
from ledger.evidence.store import IngestResult
from ledger.maintenance.retention import RetentionStage
from ledger.models import DeliveryState, EvidenceType, Priority, RunState, SuppressionReason, UnsentCause
from operations.auth.tokens import Role
from operations.evidence.unsubscribe import UnsubscribeAction
from operations.monitoring.health_checks import FindingKind
from operations.queries.period_status import PeriodStatus
from tests.contracts.snapshots import assert_snapshot_is_subset


def test_enum_values():
    enum_classes = {
        "calendar cell status": PeriodStatus,
        "delivery cause": UnsentCause,
        "delivery state": DeliveryState,
        "evidence event": EvidenceType,
        "finding kind": FindingKind,
        "ingest result": IngestResult,
        "retention stage": RetentionStage,
        "run priority": Priority,
        "run state": RunState,
        "service role": ServiceRole,
        "suppression reason": SuppressionReason,
        "token role": Role,
        "unsubscribe action": UnsubscribeAction,
    }
    values = {label: [member.value for member in enum_class] for label, enum_class in enum_classes.items()}
    assert_snapshot_is_subset("enums", values)

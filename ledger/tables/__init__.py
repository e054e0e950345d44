"""The ledger's tables. `migrations/` creates them, and a test checks that the two definitions match.

Tables that grow with every mail have no foreign keys: each would cost one lookup per row, and only the `ledger` package
writes to them.
"""

from ledger.tables.audit import audit_log, audit_targets, finding_states, history, sessions, tokens
from ledger.tables.base import metadata
from ledger.tables.directory import directory_backlog, directory_entries, directory_terms
from ledger.tables.events import MAX_EXTERNAL_ID_LENGTH, MAX_PAYLOAD_LENGTH, consumers, event_runs, events, listeners
from ledger.tables.evidence import (
    evidence,
    idempotency_keys,
    imap_checkpoints,
    postfix_queue_entries,
    refresh_tokens,
    suppressions,
)
from ledger.tables.project import (
    clock_gaps,
    commit_counters,
    component_errors,
    cursors,
    distinct_schedules,
    identity,
    known_ids,
    last_scheduler,
    project_errors,
    project_sources,
    renames,
    tenants,
    unconfirmed_counters,
)
from ledger.tables.queue import claims, connection_slots, outages, pauses, queue, rate_limit_usage, workers
from ledger.tables.runs import (
    CURRENT_REREAD_SQL,
    INCOMPLETE_RUN_SQL,
    OPEN_ORDERED_RUN_SQL,
    OPEN_RUN_SQL,
    RESTRICTED_RUN_SQL,
    RUN_WITHOUT_AUDIENCE_SQL,
    deliveries,
    destination_counts,
    editions,
    former_addresses,
    row_chunks,
    runs,
    templates,
)
from ledger.tables.schedules import frequency_spans, send_times
from ledger.tables.subscribers import subscriber_choices, subscriber_requests

__all__ = [
    "CURRENT_REREAD_SQL",
    "INCOMPLETE_RUN_SQL",
    "MAX_EXTERNAL_ID_LENGTH",
    "MAX_PAYLOAD_LENGTH",
    "OPEN_ORDERED_RUN_SQL",
    "OPEN_RUN_SQL",
    "RESTRICTED_RUN_SQL",
    "RUN_WITHOUT_AUDIENCE_SQL",
    "audit_log",
    "audit_targets",
    "claims",
    "clock_gaps",
    "commit_counters",
    "component_errors",
    "connection_slots",
    "consumers",
    "cursors",
    "deliveries",
    "destination_counts",
    "directory_backlog",
    "directory_entries",
    "directory_terms",
    "distinct_schedules",
    "editions",
    "event_runs",
    "events",
    "evidence",
    "finding_states",
    "former_addresses",
    "frequency_spans",
    "history",
    "idempotency_keys",
    "identity",
    "imap_checkpoints",
    "known_ids",
    "last_scheduler",
    "listeners",
    "metadata",
    "outages",
    "pauses",
    "postfix_queue_entries",
    "project_errors",
    "project_sources",
    "queue",
    "rate_limit_usage",
    "refresh_tokens",
    "renames",
    "row_chunks",
    "runs",
    "send_times",
    "sessions",
    "subscriber_choices",
    "subscriber_requests",
    "suppressions",
    "templates",
    "tenants",
    "tokens",
    "unconfirmed_counters",
    "workers",
]

"""Finding the events that make a digest fail, so that each can fail in a run of its own."""

from time import monotonic

from msgspec import structs

from ledger.models import RunState
from reports.definition import Report
from reports.models.period import Period
from reports.snapshot.spool import Spool
from reports.tenants import Tenant
from scheduler.expansion.reader import BlockedRead, RunReader

# An error that is common to all events may be a timeout, and must not be awaited once for each.
_MAX_TIMEOUT_COUNT = 2


def find_failing_events(reader: RunReader, report: Report, tenant: Tenant, period: Period) -> set[int]:
    """Read each event of `period` alone, and return the ledger ids of those that fail.

    Return none if no event succeeds. The cause is then the query or the source, and the digest stays whole.
    """
    remaining_seconds = _MAX_TIMEOUT_COUNT * reader.project.settings.scheduler.query_timeout.total_seconds()
    failing_ids: set[int] = set()
    has_succeeded = False
    for event in period.events:
        started_at = monotonic()
        with Spool() as spool:
            event_period = structs.replace(period, events=(event,))
            result = structs.replace(reader, spool=spool).read_period(report, tenant, event_period)
        if not isinstance(result, BlockedRead):
            has_succeeded = True
        elif result.state is RunState.FAILED:
            failing_ids.add(event.number)
            remaining_seconds -= monotonic() - started_at
            if remaining_seconds <= 0:
                break
    return failing_ids if has_succeeded else set()

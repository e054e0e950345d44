"""A report's `cooldown`: no subscriber is mailed for two periods whose ends are closer together than that.

The rule uses the periods' ends and looks both ways, so it holds whenever and in whatever order the periods are read.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from core.datetimes import get_zone
from core.errors import ConcurrentModificationError
from core.text import format_count
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.recent_mail import is_subscriber_mailed, select_mailed_subscribers
from ledger.runs.store import Run, select_runs_ending_between
from reports.definition import Report
from reports.snapshot.audience.conditions import iter_candidates
from reports.snapshot.snapshot import CooldownClaim, Snapshot, Withholding, WithholdingCause

_ONE_DAY = timedelta(days=1)


class CooldownConflictError(ConcurrentModificationError):
    """A nearby period was frozen with mail for some of a run's recipients after that run was read."""


def apply_cooldown(
    ledger: Ledger | None, report: Report, snapshot: Snapshot, planned_claims: Iterable[CooldownClaim] = ()
) -> Snapshot:
    """Return `snapshot` with a withholding for each subscriber who has the mail of a nearby period.

    `planned_claims` are those of the tenant's snapshots that the caller will freeze with this one.
    """
    if not (cooldown := report.definition.cooldown) or not ledger:
        return snapshot
    edition = snapshot.edition
    claim = CooldownClaim(
        cooldown=cooldown,
        period_label=edition.period.label,
        period_end=edition.period.end,
        timezone=edition.period_timezone,
    )
    withholdings = dict(snapshot.withholdings)
    mailed_ids_by_period = ledger.read(_load_nearby_recipients, report.id, edition.tenant["id"], claim)
    mailed_ids_by_period += [
        (other.period_label, other.recipient_ids) for other in planned_claims if _is_nearby(claim, other.period_end)
    ]
    candidate_ids = {subscriber.id for subscriber in iter_candidates(snapshot, report.definition)}
    for period_label, mailed_ids in mailed_ids_by_period:
        reason = f"The subscriber's mail for {period_label} is within the report's `cooldown`."
        withholding = Withholding(cause=WithholdingCause.COOLDOWN, reason=reason)
        withholdings |= dict.fromkeys(candidate_ids.intersection(mailed_ids), withholding)
    recipient_ids = frozenset(candidate_ids - withholdings.keys())
    return replace(snapshot, withholdings=withholdings, cooldown_claim=replace(claim, recipient_ids=recipient_ids))


def claim_cooldown(transaction: Transaction, run: Run, claim: CooldownClaim) -> None:
    """Raise `CooldownConflictError` if a nearby period has mail for one of the recipients of `run`.

    Call it in the transaction that publishes `run`: the lock that it takes serializes competing publications.
    """
    transaction.acquire_lock(f"cooldown {run.report} {run.tenant}")
    for period_label, mailed_ids in _load_nearby_recipients(transaction, run.report, run.tenant, claim):
        if conflicting_ids := claim.recipient_ids.intersection(mailed_ids):
            raise CooldownConflictError(
                f"{period_label} has mail for {format_count(len(conflicting_ids), 'subscriber')} "
                f"of {run.report} {run.period}, tenant {run.tenant}."
            )


def is_in_cooldown(
    transaction: Transaction, report_id: str, tenant_id: str, subscriber_id: str, claim: CooldownClaim
) -> bool:
    """Return True if the subscriber has the mail of a period that is near that of `claim`."""
    nearby_runs = _list_nearby_runs(transaction, report_id, tenant_id, claim)
    return any(is_subscriber_mailed(transaction, run, subscriber_id) for run in nearby_runs)


def _load_nearby_recipients(
    transaction: Transaction, report_id: str, tenant_id: str, claim: CooldownClaim
) -> list[tuple[str, Collection[str]]]:
    """Return the label and the mailed subscribers of each nearby run."""
    nearby_runs = _list_nearby_runs(transaction, report_id, tenant_id, claim)
    return [(run.period, select_mailed_subscribers(transaction, run)) for run in nearby_runs]


def _list_nearby_runs(transaction: Transaction, report_id: str, tenant_id: str, claim: CooldownClaim) -> list[Run]:
    """Return the frozen runs of the other periods within the cooldown."""
    margin = claim.cooldown + _ONE_DAY
    runs = select_runs_ending_between(
        transaction, report_id, tenant_id, claim.period_end - margin, claim.period_end + margin
    )
    return [
        run
        for run in runs
        if run.frozen_at and run.end and run.period != claim.period_label and _is_nearby(claim, run.end)
    ]


def _is_nearby(claim: CooldownClaim, other_end: datetime) -> bool:
    """Measure whole days on the local clock, so that a change of DST does not add a period to the cooldown."""
    zone = get_zone("UTC" if claim.cooldown % _ONE_DAY else claim.timezone)
    return abs(claim.period_end.astimezone(zone) - other_end.astimezone(zone)) < claim.cooldown

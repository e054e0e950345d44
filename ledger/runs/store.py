"""Run rows: one per report, tenant, period and edition. They are never deleted, which prevents a second fan-out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, Integer, Text, bindparam, exists, func, select, text, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import EnumText, UtcDateTime, build_batch_subquery, in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.models import STORED_DELIVERY_STATES, DeliveryState, Priority, RunState
from ledger.tables import OPEN_RUN_SQL, RUN_WITHOUT_AUDIENCE_SQL, claims, deliveries, history, runs


class NewRun(Struct, frozen=True):
    report: str
    tenant: str
    period: str
    edition: int
    start: datetime | None
    end: datetime | None
    start_date: str | None
    end_date: str | None
    due: datetime
    timezone: str  # the tenant's time zone, in which the run's times are displayed
    state: RunState
    reason: str | None
    priority: int = Priority.ON_TIME
    only_subscriber: str | None = None  # set by a replay for a single subscriber
    ordering_key: str | None = None  # each subscriber receives a tenant's runs with the same key in order
    frequency: str = ""  # that of its cursor; if it is blank, the run is for every subscriber


class Run(NewRun, frozen=True, kw_only=True):
    id: int
    relay: str | None
    version: int
    next_read_at: datetime | None  # when a scheduler may next lease the run; while it is leased, the lease's expiry
    fencing_token: int
    failure_count: int
    released: bool
    superseded: bool
    is_reread: bool  # it replaces an edition that was read before the period ended, and is not a correction
    frozen_at: datetime | None
    done_at: datetime | None
    retention_stage_started: int  # 0 or a `ledger.maintenance.retention.RetentionStage`
    read_seconds: float | None
    row_count: int
    retry_count: int  # attempts that ended with the delivery requeued
    audience: int
    restriction: int  # the `RecipientRestriction` under which it was frozen
    mismatched_subscriber_count: int  # subscribers whose owner resembles that of rows that went to nobody
    late_subscriber_count: int  # subscribers for whom the period has rows that no mail has shown
    late_check_at: datetime | None  # when to next look for such rows
    extra_delivery_count: int  # by how many its frozen deliveries outnumber its subscribers
    has_destinations: bool  # some of its deliveries are not mails
    unselected_count: int  # listed subscribers who have another frequency, and so are not in the audience
    last_send_at: datetime | None  # the latest time for which a delivery waited; see `ledger.queue.send_times`
    counts: dict[DeliveryState, int]  # omits the states with no deliveries

    @property
    def is_unchosen(self) -> bool:
        """Whether the run was frozen without reading its datasets, because no subscriber had its frequency."""
        return bool(self.frozen_at and self.frequency and not self.audience)

    @property
    def subscriber_count(self) -> int:
        """The audience without further addresses and destinations. Each copy counts as one."""
        return self.audience - self.extra_delivery_count


_SCALAR_FIELDS = Run.__struct_fields__[:-1]  # all but `counts`, which has one column per state
RUN_COLUMNS = (*(runs.c[name] for name in _SCALAR_FIELDS), *(runs.c[state] for state in STORED_DELIVERY_STATES))


DELIVERY_IS_IN_RUN = deliveries.c.id.between(runs.c.id * MAX_AUDIENCE_SIZE, (runs.c.id + 1) * MAX_AUDIENCE_SIZE - 1)


def build_run_from_row(*row: Any) -> Run:
    """Build a `Run` from the values of `RUN_COLUMNS`."""
    state_counts = zip(STORED_DELIVERY_STATES, row[len(_SCALAR_FIELDS) :], strict=True)
    counts = {state: count for state, count in state_counts if count}
    return Run(**dict(zip(_SCALAR_FIELDS, row, strict=False)), counts=counts)


def build_run_keyset_condition(
    before: tuple[datetime, int], id_column: ColumnElement[int] = runs.c.id
) -> ColumnElement[bool]:
    """Return `(runs.due, id_column) < before`, in a form that can use an index on `due`."""
    due, row_id = before
    return (runs.c.due <= due) & ((runs.c.due < due) | (id_column < row_id))


_NEW_RUNS = build_batch_subquery(
    "new_runs", **{name: runs.c[name].type for name in NewRun.__struct_fields__}, next_read_at=UtcDateTime()
)
_INSERT_RUNS = runs.insert().from_select(list(_NEW_RUNS.c.keys()), select(_NEW_RUNS)).returning(*RUN_COLUMNS)


def insert_runs(transaction: Transaction, new_runs: Iterable[NewRun], action_id: int | None = None) -> list[Run]:
    """Insert and return runs. The caller has locked their cursors, and checked that no run covers their periods."""
    rows = [
        (*(getattr(run, name) for name in NewRun.__struct_fields__), run.due if run.state is RunState.WAITING else None)
        for run in new_runs
    ]
    inserted_runs = transaction.fetch_all(build_run_from_row, _INSERT_RUNS, new_runs=rows) if rows else []
    insert_run_history(transaction, inserted_runs, action_id)
    return inserted_runs


_UPDATE_RUN = (
    update(runs).where(runs.c.id == bindparam("run_id")).values(version=runs.c.version + 1).returning(*RUN_COLUMNS)
)


def update_run(transaction: Transaction, run_id: int, *, action_id: int | None = None, **values: object) -> Run:
    """Set the columns in `values` on a run that the caller has locked, append its history, and return it."""
    [run] = transaction.fetch_all(build_run_from_row, _UPDATE_RUN, run_id=run_id, **values)
    insert_run_history(transaction, [run], action_id)
    return run


def insert_run_history(transaction: Transaction, updated_runs: Collection[Run], action_id: int | None = None) -> None:
    if updated_runs:
        rows = ((transaction.now, run.id, run.version, run.state, run.reason, action_id) for run in updated_runs)
        transaction.bulk_insert(history, ("occurred_at", "run_id", "version", "state", "reason", "action_id"), rows)


_SELECT_BY_ID = select(*RUN_COLUMNS).where(in_id_list(runs.c.id, "ids")).order_by(runs.c.id)
_LOCK_BY_ID = _SELECT_BY_ID.with_for_update()


def get_runs_by_id(transaction: Transaction, ids: Iterable[int]) -> dict[int, Run]:
    return {run.id: run for run in transaction.fetch_all(build_run_from_row, _SELECT_BY_ID, ids=list(ids))}


def lock_runs(transaction: Transaction, ids: Iterable[int]) -> dict[int, Run]:
    """Lock runs in id order until the transaction ends, and return them by id."""
    return {run.id: run for run in transaction.fetch_all(build_run_from_row, _LOCK_BY_ID, ids=list(ids))}


_NEW_COUNTS = build_batch_subquery(
    "new_counts",
    id=BigInteger(),
    state=EnumText(RunState),
    version=Integer(),
    done_at=UtcDateTime(),
    retry_count=BigInteger(),
    **{state.value: Integer() for state in STORED_DELIVERY_STATES},
)
_UPDATE_COUNTS = (
    update(runs)
    .where(runs.c.id == _NEW_COUNTS.c.id)
    .values({column.name: column for column in _NEW_COUNTS.c if column.name != "id"})
)


def update_run_counts(
    transaction: Transaction, count_deltas: Mapping[int, Counter[DeliveryState]], retry_deltas: Counter[int]
) -> dict[int, Run]:
    """Add the deltas, which are keyed by run id, to the runs' counts. Return the runs as they were before the update.

    A published run that is not cancelled is `done` if and only if it has no queued delivery.
    """
    previous_runs = lock_runs(transaction, count_deltas)
    count_rows, history_rows = [], []
    for run in previous_runs.values():
        counts = {state: run.counts.get(state, 0) + count_deltas[run.id][state] for state in STORED_DELIVERY_STATES}
        state, version, done_at = run.state, run.version, run.done_at
        if state in (RunState.SENDING, RunState.DONE):
            state = RunState.SENDING if counts[DeliveryState.QUEUED] else RunState.DONE
        if state is not run.state:
            version += 1
            done_at = done_at or transaction.now
            history_rows.append((transaction.now, run.id, version, state))
        count_rows.append((run.id, state, version, done_at, run.retry_count + retry_deltas[run.id], *counts.values()))
    transaction.execute(_UPDATE_COUNTS, new_counts=count_rows)
    if history_rows:
        transaction.bulk_insert(history, ("occurred_at", "run_id", "version", "state"), history_rows)
    return previous_runs


def fetch_runs(
    transaction: Transaction,
    *,
    report: str | None = None,
    tenants: Collection[str] | None = None,
    periods: Collection[str] | None = None,
    start_date_range: tuple[date, date] | None = None,
    before: tuple[datetime, int] | None = None,
    limit: int | None = None,
) -> list[Run]:
    """Return the runs that match every given filter, newest first.

    `start_date_range` extends `periods`: a run also matches if its local start date is in that inclusive range.
    `before` is the due time and id of the last run of the previous page.
    """
    query = select(*RUN_COLUMNS).order_by(runs.c.due.desc(), runs.c.id.desc()).limit(limit)
    if report is not None:
        # The index on `report` covers the report's whole history. `+ ""` disables it when a more selective one applies.
        report_column = runs.c.report if tenants is None and periods is None else runs.c.report + ""
        query = query.where(report_column == report)
    if tenants is not None:
        query = query.where(runs.c.tenant.in_(tenants))
    if periods is not None:
        period_condition: ColumnElement[bool] = runs.c.period.in_(periods)
        if start_date_range:
            first_date, last_date = start_date_range
            period_condition |= (runs.c.start_date >= str(first_date)) & (runs.c.start_date <= str(last_date))
        query = query.where(period_condition)
    if before:
        query = query.where(build_run_keyset_condition(before))
    return transaction.fetch_all(build_run_from_row, query)


_CUTOFFS = build_batch_subquery("cutoffs", report=Text(), tenant=Text(), cutoff=UtcDateTime())
_SELECT_ENDING_AFTER = select(*RUN_COLUMNS).join_from(
    _CUTOFFS,
    runs,
    (runs.c.report == _CUTOFFS.c.report) & (runs.c.tenant == _CUTOFFS.c.tenant) & (runs.c.end > _CUTOFFS.c.cutoff),
)


def select_runs_ending_after(
    transaction: Transaction, cutoffs: Sequence[tuple[str, str, datetime]], *, limit: int | None = None
) -> list[Run]:
    """Return, for each `(report, tenant, cutoff)`, the runs whose period ends after `cutoff`; `limit` in all."""
    query = _SELECT_ENDING_AFTER.limit(limit) if limit else _SELECT_ENDING_AFTER
    return transaction.fetch_all(build_run_from_row, query, cutoffs=cutoffs) if cutoffs else []


def select_runs_ending_between(
    transaction: Transaction, report: str, tenant: str, earliest: datetime, latest: datetime
) -> list[Run]:
    query = select(*RUN_COLUMNS).filter_by(report=report, tenant=tenant).where(runs.c.end.between(earliest, latest))
    return transaction.fetch_all(build_run_from_row, query)


def select_latest_runs(
    transaction: Transaction, report: str, tenant: str, limit: int = 1, *, frequencies: Collection[str] = ("",)
) -> list[Run]:
    """Return the runs of `frequencies` for the tenant's most recent calendar periods that have ended, newest first."""
    query = (
        select(*RUN_COLUMNS)
        .filter_by(report=report, tenant=tenant)
        .where(runs.c.end <= transaction.now, runs.c.frequency.in_(frequencies))
        .order_by(runs.c.end.desc(), runs.c.edition.desc())
        .limit(limit)
    )
    return transaction.fetch_all(build_run_from_row, query)


def list_open_runs(transaction: Transaction) -> list[Run]:
    """Return the runs that are unfinished or have an unknown or failed delivery, oldest first."""
    query = select(*RUN_COLUMNS).where(text(OPEN_RUN_SQL)).order_by(runs.c.due)
    return transaction.fetch_all(build_run_from_row, query)


def list_runs_without_audience(transaction: Transaction, since: datetime) -> list[Run]:
    """Return the runs due from `since` on that had no valid address, although the previous period had one."""
    earlier = runs.alias("earlier")
    previous_recipient_count = (
        select(earlier.c.audience - earlier.c.rejected + earlier.c.unselected_count)
        .where(earlier.c.report == runs.c.report, earlier.c.tenant == runs.c.tenant)
        .where(earlier.c.end <= runs.c.start, earlier.c.edition == 1, earlier.c.frozen_at.is_not(None))
        .order_by(earlier.c.end.desc())
        .limit(1)
        .scalar_subquery()
    )
    has_attempt = exists().where(DELIVERY_IS_IN_RUN, deliveries.c.attempts > 0)  # the relay refused a valid address
    query = select(*RUN_COLUMNS).where(
        text(RUN_WITHOUT_AUDIENCE_SQL),
        runs.c.due >= since,
        runs.c.unselected_count == 0,
        previous_recipient_count > 0,
        ~has_attempt,
    )
    return transaction.fetch_all(build_run_from_row, query)


def has_report_runs(transaction: Transaction, report: str) -> bool:
    return transaction.execute(select(runs.c.id).where(runs.c.report == report).limit(1)).first() is not None


_CLAIM_RUN_ID = claims.c.delivery_id // bindparam("max_audience_size", MAX_AUDIENCE_SIZE, literal_execute=True)
_COUNT_CLAIMS_BY_RUN = select(_CLAIM_RUN_ID.label("run_id"), func.count()).group_by("run_id")


def get_live_delivery_counts(
    transaction: Transaction, selected_runs: Iterable[Run]
) -> dict[int, dict[DeliveryState, int]]:
    """Return each run's delivery counts by run id, with claimed deliveries counted as `sending` instead of `queued`."""
    claim_counts = transaction.fetch_dict(_COUNT_CLAIMS_BY_RUN)
    counts_by_run = {}
    for run in selected_runs:
        claim_count = claim_counts.get(run.id, 0)
        counts = run.counts | {
            DeliveryState.QUEUED: run.counts.get(DeliveryState.QUEUED, 0) - claim_count,
            DeliveryState.SENDING: claim_count,
        }
        counts_by_run[run.id] = {state: counts[state] for state in DeliveryState if counts.get(state)}
    return counts_by_run

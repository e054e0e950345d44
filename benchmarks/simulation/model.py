"""The reference model: which source rows each subscriber must have received. It imports nothing from the product.

It has no runs, editions or deliveries. Its inputs are the rows that were committed and the mails that the SMTP server
accepted. A report or a tenant is the same object under every id that it has had.
"""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

# The documented defaults of `deadline` and `data.NAME.late`.
DEADLINE = timedelta(hours=2)
LATE_WINDOW = timedelta(days=3)


class ViolationKind(StrEnum):
    SILENT_LOSS = "silent losses"
    DUPLICATE = "duplicates"
    UNSUBSCRIBED = "mails after an unsubscribe"
    MISDIRECTED = "misdirected mails"
    FAILED_REMEDY = "failed remedies"
    FALSE_FINDING = "false findings"


@dataclass(frozen=True)
class Schedule:
    every: str
    at: time

    def get_period_end(self, day):
        """Return the first date after the period that contains `day`."""
        match self.every:
            case "day":
                return day + timedelta(days=1)
            case "week":
                return day + timedelta(days=7 - day.weekday())
            case "month":
                return date(day.year + day.month // 12, day.month % 12 + 1, 1)

    def get_due_time(self, timestamp, zone_name, *, period_count=1):
        """Return the send time of the last of `period_count` periods, of which the first contains `timestamp`."""
        zone = ZoneInfo(zone_name)
        day = timestamp.astimezone(zone).date()
        for _ in range(period_count):
            day = self.get_period_end(day)
        return datetime.combine(day, self.at, zone).astimezone(UTC)


@dataclass(eq=False, kw_only=True)
class Entity:
    """A report or a tenant."""

    ids: list[str]  # every id that it has had, oldest first
    is_present: bool = True
    unreported_old_id: str | None = None  # set from a rename until `reportfan rename` has been run

    @property
    def id(self):
        return self.ids[-1]

    @property
    def key(self):
        """The identity that the source database uses, which no rename changes."""
        return self.ids[0]


@dataclass(eq=False, kw_only=True)
class Report(Entity):
    kind = "report"

    schedule: Schedule
    has_row_ids: bool  # with `data.NAME.id`, a late row goes into a later period's mail
    broken_file: str | None = None


@dataclass(eq=False, kw_only=True)
class Tenant(Entity):
    kind = "tenant"

    zone: str
    has_invalid_zone: bool = False


@dataclass(frozen=True, kw_only=True)
class Subscriber:
    id: int
    tenant: Tenant
    address: str
    has_mailbox: bool


@dataclass(frozen=True, kw_only=True)
class Row:
    id: int
    report: Report
    subscriber: Subscriber
    occurred_at: datetime
    committed_at: datetime

    @property
    def is_late(self):
        return self.committed_at > self.occurred_at

    def __str__(self):
        lateness = f", committed {self.committed_at:%F %R}" if self.is_late else ""
        return f"row {self.id} of {self.report.id} for {self.subscriber.address} ({self.occurred_at:%F %R}{lateness})"


@dataclass(frozen=True, kw_only=True)
class Mail:
    recipient: str
    subject: str
    period_row_ids: tuple[int, ...]
    late_row_ids: tuple[int, ...]
    unsubscribe_url: str

    @property
    def row_ids(self):
        return self.period_row_ids + self.late_row_ids


@dataclass(frozen=True, kw_only=True)
class Finding:
    """An unacknowledged finding of `reportfan health`."""

    id: str
    kind: str
    message: str
    report: str | None = None
    period: str | None = None
    # The bounds of `period` for each tenant id, or None if it has no run. The id "" stands for every tenant.
    bounds_by_tenant: dict[str, tuple[datetime, datetime] | None] = field(default_factory=lambda: {"": None})

    def names_row(self, row):
        if self.report and self.report not in row.report.ids:
            return False
        tenant_ids = self.bounds_by_tenant.keys() & {"", *row.subscriber.tenant.ids}
        return any(_can_contain_row(self.bounds_by_tenant[tenant_id], row) for tenant_id in tenant_ids)


def _can_contain_row(bounds, row):
    if bounds is None:
        return True
    start, end = bounds
    return row.occurred_at < end and (start <= row.occurred_at or (row.is_late and row.report.has_row_ids))


@dataclass(frozen=True, kw_only=True)
class Violation:
    kind: ViolationKind
    description: str
    row: Row | None = None


@dataclass(frozen=True, kw_only=True)
class _Calendar:
    schedule: Schedule
    zone: str
    seen_at: datetime
    since: datetime  # the latest time at which it can start


class Model:
    def __init__(self):
        self.mail_count = 0
        self.received_row_ids = set()
        self.unsubscribe_urls = {}  # of the last mail, by (report, subscriber)
        self._period_row_ids = set()  # received in the mail of their own period, not as late rows
        self._rows_by_id = {}
        self._pending_rows = {}  # by id
        self._unsubscribed = set()  # of (report, subscriber)
        self._calendars = {}  # oldest first, by (report, tenant)
        self._latest_clock_times = {}  # by (report, tenant)

    def record_rows(self, rows):
        for row in rows:
            self._rows_by_id[row.id] = row
            if row.subscriber.has_mailbox and (row.report, row.subscriber) not in self._unsubscribed:
                self._pending_rows[row.id] = row

    def record_unsubscribe(self, report, subscriber):
        self._unsubscribed.add((report, subscriber))
        del self.unsubscribe_urls[report, subscriber]
        self.discard_rows(
            [row for row in self._pending_rows.values() if (row.report, row.subscriber) == (report, subscriber)]
        )

    def record_calendar(self, report, tenant, now, clock_time):
        """Record that a scheduler, whose clock showed `clock_time`, could see the pair's schedule and zone at `now`.

        By the contract, a new calendar starts where the last period that has a run ends. That is in the future if a
        clock was ahead.
        """
        pair = (report, tenant)
        calendars = self._calendars.setdefault(pair, [])
        latest_clock_time = max(now, self._latest_clock_times.get(pair, now))
        if not calendars or (calendars[-1].schedule, calendars[-1].zone) != (report.schedule, tenant.zone):
            calendars.append(
                _Calendar(schedule=report.schedule, zone=tenant.zone, seen_at=now, since=latest_clock_time)
            )
        self._latest_clock_times[pair] = max(latest_clock_time, clock_time)

    def record_mail(self, mail):
        """Record a mail that the SMTP server accepted, and return its violations."""
        self.mail_count += 1
        rows = [self._rows_by_id[row_id] for row_id in mail.row_ids]
        violations = [
            Violation(kind=kind, description=f"{mail.subject!r} to {mail.recipient} has {row}", row=row)
            for kind, offending_rows in self._find_offending_rows(mail, rows).items()
            for row in offending_rows[:1]
        ]
        self.received_row_ids.update(mail.row_ids)
        self._period_row_ids.update(mail.period_row_ids)
        self.discard_rows(rows)
        if rows and (subscription := (rows[0].report, rows[0].subscriber)) not in self._unsubscribed:
            self.unsubscribe_urls[subscription] = mail.unsubscribe_url
        return violations

    def list_owed_rows(self, now):
        """Return the rows that have not been received, although their deadline is before `now`."""
        return [row for row in self._pending_rows.values() if self.get_due_time(row) + DEADLINE < now]

    def list_pending_rows(self):
        return list(self._pending_rows.values())

    def discard_rows(self, rows):
        for row in rows:
            self._pending_rows.pop(row.id, None)

    def get_due_time(self, row):
        """Return the send time of the period in which `row` was committed.

        A late row without an id is sent only by a correction, and the product has `LATE_WINDOW` to ask for that.
        """
        calendars, timestamp = self._calendars[row.report, row.subscriber.tenant], row.committed_at
        due_times = [timestamp + LATE_WINDOW] if row.is_late and not row.report.has_row_ids else []
        for calendar, successor in zip(calendars, [*calendars[1:], None], strict=True):
            is_replaced = successor and (successor.since <= timestamp or successor.since == successor.seen_at)
            if not is_replaced:
                due_times.append(calendar.schedule.get_due_time(timestamp, calendar.zone))
                # The first period of a new calendar merges into the next one if its label is taken.
                if calendar is not calendars[0]:
                    first_time = min(calendar.since, max(calendar.seen_at, timestamp))
                    due_times.append(calendar.schedule.get_due_time(first_time, calendar.zone, period_count=2))
        return max(due_times)

    def _find_offending_rows(self, mail, rows):
        repeated_rows = [row for row in rows if row.id in self.received_row_ids or mail.row_ids.count(row.id) > 1]
        # A correction restates its period, which is justified only if it adds a row to what that period's mail showed.
        adds_row = len(repeated_rows) < len(rows) or not self._period_row_ids.issuperset(mail.period_row_ids)
        is_justified = mail.subject.startswith("Correction:") and adds_row
        return {
            ViolationKind.DUPLICATE: [] if is_justified else repeated_rows,
            ViolationKind.UNSUBSCRIBED: [row for row in rows if (row.report, row.subscriber) in self._unsubscribed],
            ViolationKind.MISDIRECTED: [row for row in rows if row.subscriber.address != mail.recipient],
        }

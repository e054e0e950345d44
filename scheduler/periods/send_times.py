"""When a subscriber's mail is sent, if they have their own hour or time zone."""

from datetime import datetime
from itertools import count

from core.datetimes import get_zone
from reports.schedules import SubscriberSchedule, is_hourly
from scheduler.periods.calendar import ONE_DAY, resolve_local_time


def get_send_time(schedule: SubscriberSchedule, frequency: str | None, due: datetime) -> datetime | None:
    """Return the subscriber's first local `at` that is not before `due`, or None if the mail need not wait for it.

    `frequency` is that of the run, which may be the one that the subscriber is leaving.
    """
    if schedule.at is None or is_hourly(frequency):
        return None
    zone = get_zone(schedule.timezone)
    first_day = due.astimezone(zone).date() - ONE_DAY  # A gap can move that day's `at` past midnight.
    send_times = (resolve_local_time(first_day + index * ONE_DAY, schedule.at, zone) for index in count())
    send_at = next(send_at for send_at in send_times if send_at >= due)
    return send_at if send_at > due else None

"""Periodic jobs that keep their interval when the host's clock jumps. APScheduler itself goes by the wall clock."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import monotonic, time

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

_MAX_CLOCK_DRIFT_SECONDS = 1.0


class _DelayTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires one interval after the current time. APScheduler's own trigger enumerates every firing that it missed."""

    def __init__(self, interval: timedelta) -> None:
        self._interval = interval

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self._interval


class PeriodicTimers:
    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None}, daemon=True)
        self._clock_offset = time() - monotonic()

    def add_job(self, job: Callable[[], object], *, interval_seconds: float, name: str) -> None:
        self._scheduler.add_job(job, _DelayTrigger(timedelta(seconds=interval_seconds)), name=name)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)

    def follow_clock(self) -> None:
        """Run every job now if the clock went back since the last call, because they would wait for it to catch up."""
        previous_offset, self._clock_offset = self._clock_offset, time() - monotonic()
        if previous_offset - self._clock_offset > _MAX_CLOCK_DRIFT_SECONDS:
            for job in self._scheduler.get_jobs():
                job.modify(next_run_time=datetime.now(UTC))

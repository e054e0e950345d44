"""The log of a simulation, from which the steps that bear on one violation are selected."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class _Step:
    occurred_at: datetime
    description: str
    subjects: frozenset  # the reports, tenants and subscribers that it is limited to


class Trace:
    def __init__(self):
        self._steps = []
        self._healthy_times = []

    def record_step(self, now, description, *subjects):
        self._steps.append(_Step(occurred_at=now, description=description, subjects=frozenset(subjects)))

    def record_healthy_state(self, now):
        """Record that no fault is active, no finding is open and no mail is owed."""
        self._healthy_times.append(now)

    def format_steps(self, row=None):
        """Return the steps that can have affected `row`, from the last healthy state before it occurred.

        A step that names its subscriber is included at any age. Without `row`, return every step since the
        last healthy state.
        """
        steps = [step for step in self._steps if step.occurred_at >= self._healthy_times[-1]]
        if row:
            since = max((time for time in self._healthy_times if time <= row.occurred_at), default=row.occurred_at)
            subjects = {row.report, row.subscriber.tenant, row.subscriber}
            steps = [
                step
                for step in self._steps
                if step.subjects <= subjects and (step.occurred_at >= since or row.subscriber in step.subjects)
            ]
        return [f"{step.occurred_at:%F %R} {step.description}" for step in steps]

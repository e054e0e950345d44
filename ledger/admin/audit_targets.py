"""Where an audited action applied and with what result, and how several such targets are described together."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Self

from msgspec import Struct

from core.text import format_count, format_truncated_list
from ledger.runs.store import NewRun

ALL_TENANTS = ""


class AuditTarget(Struct, frozen=True, kw_only=True):
    """One tenant's part of an action. Its fields name no other tenant and no subscriber."""

    # Decides who sees the entry: a tenant's operators, every operator for `ALL_TENANTS`, or, for None, only those
    # who are not limited to tenants.
    tenant: str | None
    report: str | None = None
    period: str | None = None
    key: str | None = None  # the delivery key, if the action concerns one delivery
    outcome: str | None = None  # such as "paused"; with a `mail_count`, what happened to those mails, such as "queued"
    mail_count: int | None = None

    @classmethod
    def from_run(cls, run: NewRun, outcome: str, *, mail_count: int | None = None, key: str | None = None) -> Self:
        return cls(
            tenant=run.tenant, report=run.report, period=run.period, key=key, outcome=outcome, mail_count=mail_count
        )


def get_common_value(values: Iterable[str | None]) -> str | None:
    """Return the value that all of `values` have, or None if they differ."""
    distinct_values = set(values)
    return distinct_values.pop() if len(distinct_values) == 1 else None


def describe_scope(targets: Collection[AuditTarget]) -> str:
    """Return the reports, periods and tenants of `targets`, such as "shipments 2026-11-01, tenant acme"."""
    reports = {target.report for target in targets if target.report}
    periods = {target.period for target in targets if target.period}
    tenants = {target.tenant for target in targets if target.tenant is not None}
    subject = " ".join(format_truncated_list(names) for names in (reports, periods) if names)
    if ALL_TENANTS in tenants:
        scope = "all tenants"
    else:
        scope = f"{'tenant' if len(tenants) == 1 else 'tenants'} {format_truncated_list(tenants)}"
    return f"{subject}, {scope}" if subject else scope


def describe_result(targets: Iterable[AuditTarget]) -> str | None:
    """Return the outcomes of `targets` with their totals, such as "run cancelled, 3 mails not sent"."""
    uncounted_outcomes: dict[str, None] = {}
    mail_counts: Counter[str] = Counter()
    for target in targets:
        if target.outcome and target.mail_count is None:
            uncounted_outcomes[target.outcome] = None
        elif target.outcome:
            mail_counts[target.outcome] += target.mail_count or 0
    counted_outcomes = (f"{format_count(count, 'mail')} {outcome}" for outcome, count in mail_counts.items())
    return ", ".join((*uncounted_outcomes, *counted_outcomes)) or None

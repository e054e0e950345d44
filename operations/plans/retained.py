"""Plans that stay open between two requests, in case their data differs on every read.

A query with `now()` never gives the same fingerprint twice, so its plan could never be confirmed by planning again.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from threading import Lock, Timer
from typing import Any, Protocol

from msgspec import Struct

from operations.plans.manifest import Plan, build_manifest, compute_outline_hash

_RETENTION_SECONDS = 600
_MAX_PLAN_COUNT = 4  # each holds temporary files

type _PlanKey = tuple[str, str]  # the ledger's name and the fingerprint


class HasFingerprint(Protocol):
    @property
    def fingerprint(self) -> str: ...


class _RetainedPlan(Struct, frozen=True, kw_only=True):
    plan: Any
    cleanup: ExitStack
    expiry_timer: Timer


_plans: dict[_PlanKey, _RetainedPlan] = {}  # oldest first
_lock = Lock()


def confirm_or_retain_plan[P: Plan, R: HasFingerprint](
    ledger_name: str,
    open_plan: Callable[[], AbstractContextManager[P]],
    confirm: Callable[[P], R],
    expected_fingerprint: str | None,
) -> R:
    """Open a new plan and return `confirm(plan)`, which applies it only if it has `expected_fingerprint`.

    If only the content differs from that of the plan that was shown, and differs again on a further read, the plan
    that was shown is confirmed instead. A plan that is not applied is retained for that purpose.
    """
    with ExitStack() as cleanup:
        plan = cleanup.enter_context(open_plan())
        result = confirm(plan)
        if expected_fingerprint and (shown := _remove_plan((ledger_name, expected_fingerprint))):
            with shown.cleanup:
                if result.fingerprint != expected_fingerprint and _has_volatile_content(shown.plan, plan, open_plan):
                    return confirm(shown.plan)
        if plan.has_changes and result.fingerprint != expected_fingerprint:
            _add_plan((ledger_name, result.fingerprint), plan, cleanup.pop_all())
        return result


def _has_volatile_content(shown_plan: Plan, plan: Plan, open_plan: Callable[[], AbstractContextManager[Plan]]) -> bool:
    if compute_outline_hash(shown_plan) != compute_outline_hash(plan):
        return False
    with open_plan() as next_plan:
        return build_manifest(next_plan).fingerprint != build_manifest(plan).fingerprint


def _add_plan(key: _PlanKey, plan: Plan, cleanup: ExitStack) -> None:
    expiry_timer = Timer(_RETENTION_SECONDS, _close_plan, [key])
    expiry_timer.daemon = True
    with _lock:
        if key in _plans:
            cleanup.close()
            return
        _plans[key] = _RetainedPlan(plan=plan, cleanup=cleanup, expiry_timer=expiry_timer)
        expiry_timer.start()
        excess_keys = list(_plans)[:-_MAX_PLAN_COUNT]
    for excess_key in excess_keys:
        _close_plan(excess_key)


def _remove_plan(key: _PlanKey) -> _RetainedPlan | None:
    with _lock:
        if retained := _plans.pop(key, None):
            retained.expiry_timer.cancel()
        return retained


def _close_plan(key: _PlanKey) -> None:
    if retained := _remove_plan(key):
        retained.cleanup.close()

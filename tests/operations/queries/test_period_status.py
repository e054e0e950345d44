"""A period's status, as a pure function and as the commands show it."""

import random
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

from ledger.models import STORED_DELIVERY_STATES, RunState
from operations.monitoring.health import check_health
from operations.queries.period_status import PeriodFacts, PeriodStatus, derive_period_status
from tests.support.project import REPORT_DATE, parse_utc

DUE = parse_utc("2025-11-04 07:00")
DEADLINE = timedelta(hours=2)


def generate_edition(generator):
    state, counts = generator.choice(list(RunState)), Counter()
    is_frozen = state in (RunState.SENDING, RunState.DONE) or (state is RunState.CANCELLED and generator.random() < 0.8)
    if is_frozen:
        counts.update(generator.choices(["sent"] * 12 + list(STORED_DELIVERY_STATES), k=generator.randrange(5)))
        if state is not RunState.CANCELLED:
            counts["queued"] = int(state is RunState.SENDING)
    return SimpleNamespace(
        state=state,
        counts=+counts,
        frozen_at=DUE if is_frozen else None,
        done_at=DUE + DEADLINE * generator.choice([0, 2]) if state is RunState.DONE else None,
        last_send_at=None,
        late_subscriber_count=int(is_frozen and generator.random() < 0.1),
        mismatched_subscriber_count=0,
    )


def test_every_status_is_true_of_random_periods():
    generator, seen_statuses = random.Random(16), set()
    for _ in range(8000):
        editions = [generate_edition(generator) for _ in range(generator.choice([0, 1, 1, 1, 2, 3]))]
        now = DUE + DEADLINE * generator.choice([-1, 0.5, 2])
        facts = PeriodFacts(
            editions=editions,
            due=DUE,
            deadline=DEADLINE,
            deadline_start=generator.choice([DUE, now]),
            is_owed=generator.random() < 0.8,
            is_paused=generator.random() < 0.3,
            has_omissions=generator.random() < 0.2,
        )
        status = derive_period_status(facts, now)
        seen_statuses.add(status)
        totals = sum((edition.counts for edition in editions), Counter())
        accepted_count = totals["sent"] + totals["delivered"] + totals["bounced"]
        is_active = bool(editions) and editions[-1].state in ("waiting", "sending")

        if status in ("done", "done_late", "nothing_to_send"):
            assert not (is_active or facts.has_omissions or totals["unknown"] or totals["failed"] or totals["queued"])
            assert not (editions[-1].counts["rejected"] or editions[-1].counts["bounced"])
            assert bool(accepted_count) == (status != "nothing_to_send")
        if status in ("cancelled", "withheld"):
            assert not (accepted_count or totals["unknown"] or totals["queued"])
        if status in ("partly_sent", "correction_cancelled"):
            assert accepted_count
        if status in ("late", "no_run"):
            assert now - facts.deadline_start > DEADLINE
        assert (status == "paused") == (is_active and facts.is_paused)
    assert seen_statuses == set(PeriodStatus)


def list_statuses(project):
    return [run["status"] for run in project.list_runs()]


def list_finding_kinds(project, now=None):
    with project.open_context(now) as context:
        return [finding.kind for finding in check_health(context).findings]


def test_a_period_is_done_only_when_all_subscribers_have_it(project):
    project.add_sellers(3)
    project.replay_period("--subscriber", "1")
    project.run_worker_once()
    assert list_statuses(project) == ["partly_sent"]

    project.replay_period()
    project.run_cli("pause", "--yes")
    assert list_statuses(project) == ["paused"]

    project.run_cli("resume", "--yes")
    project.run_worker_once()
    assert list_statuses(project) == ["done_late"]


def test_a_cancelled_correction_leaves_the_period_sent(project):
    project.add_sellers(2)
    project.replay_period()
    project.run_worker_once()
    project.add_shipments(("acme", 1, "correction", f"{REPORT_DATE} 13:00:00"))
    project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")

    second, first = project.list_runs()
    assert (second["state"], second["status"]) == ("cancelled", "correction_cancelled")
    assert (first["superseded_by"], second["superseded_by"]) == (second["id"], None)


def test_the_deadline_of_a_replay_counts_from_the_replay(project):
    project.add_sellers(2)
    project.replay_period()
    assert list_statuses(project) == ["under_way"]
    assert "overdue" not in list_finding_kinds(project)
    assert "overdue" in list_finding_kinds(project, timedelta(days=1))

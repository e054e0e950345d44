"""Finds the runs whose rejected and bounced mail is more than bad addresses can explain.

A share alone cannot decide this, because one bad address is all of a run of one. A run is abnormal if most of it was
refused for another cause than its addresses, or if chance cannot explain its share. The second test is also applied to
each group of runs, so that it covers small tenants and events. A run is also abnormal if it ended in several refusals
that no accepted mail has followed, because an outage may have begun there.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from math import lgamma, log
from operator import attrgetter

from ledger.db.connection import Transaction
from ledger.deliveries.refusals import (
    RunGroupLosses,
    RunLosses,
    select_group_losses,
    select_group_runs,
    select_runs_ending_in_refusals,
    select_suspect_runs,
    sum_earlier_losses,
)

BAD_ADDRESS_SHARE = 0.02  # the lowest share that is assumed to be normal

_ABNORMAL_SHARE_FACTOR = 2.5
_FALSE_FINDING_PROBABILITY = 1e-5  # for each group of runs
_MIN_TRAILING_REFUSAL_COUNT = 3  # fewer bad addresses in a row are more likely than `_FALSE_FINDING_PROBABILITY`
_PRIOR_MAIL_COUNT = 50  # the weight of `BAD_ADDRESS_SHARE`, so that a few mails do not define the normal share


def list_abnormal_runs(transaction: Transaction, since: datetime) -> list[RunLosses]:
    """Return the abnormal runs that were due from `since` on."""
    suspect_runs = select_suspect_runs(transaction, since, min_share=BAD_ADDRESS_SHARE * _ABNORMAL_SHARE_FACTOR)
    normal_shares: dict[tuple[str, str], float] = {}
    run_counts: dict[tuple[str, str], int] = {}
    abnormal_runs = {
        run.id: run for run in select_runs_ending_in_refusals(transaction, since, min_count=_MIN_TRAILING_REFUSAL_COUNT)
    }
    for report, groups in groupby(select_group_losses(transaction, since), attrgetter("report")):
        for group, normal_share in iter_normal_shares(groups, *sum_earlier_losses(transaction, report, since)):
            normal_shares[report, group.label], run_counts[report, group.label] = normal_share, group.run_count
            if is_loss_abnormal(group.lost_count, group.mail_count, normal_share):
                abnormal_runs |= {run.id: run for run in select_group_runs(transaction, group)}
    for run in suspect_runs:
        group_key = run.report, run.group_label
        if run.is_mostly_unexplained or is_loss_abnormal(
            run.lost_count, run.mail_count, normal_shares[group_key], trial_count=run_counts[group_key]
        ):
            abnormal_runs[run.id] = run
    return sorted(abnormal_runs.values(), key=attrgetter("id"))


def iter_normal_shares(
    groups: Iterable[RunGroupLosses], lost_count: int, mail_count: int
) -> Iterator[tuple[RunGroupLosses, float]]:
    """Yield each of a report's `groups`, which are in time order, with the share that was lost before it.

    `lost_count` and `mail_count` cover the runs before the first group. A group that was mostly lost is never normal.
    """
    for group in groups:
        share = (lost_count + BAD_ADDRESS_SHARE * _PRIOR_MAIL_COUNT) / (mail_count + _PRIOR_MAIL_COUNT)
        yield group, max(BAD_ADDRESS_SHARE, share)
        if 2 * group.lost_count <= group.mail_count:
            lost_count += group.lost_count
            mail_count += group.mail_count


def is_loss_abnormal(lost_count: int, mail_count: int, normal_share: float, *, trial_count: int = 1) -> bool:
    """Return whether `lost_count` is most of `mail_count` or far above `normal_share`, and not by chance.

    `trial_count` is the number of runs that get this test, any of which could be abnormal by chance.
    """
    if 2 * lost_count > mail_count:
        normal_share = BAD_ADDRESS_SHARE
    elif lost_count <= _ABNORMAL_SHARE_FACTOR * normal_share * mail_count:
        return False
    # This far above the mean, the binomial tail is less than twice its first term.
    kept_count = mail_count - lost_count
    log_combinations = lgamma(mail_count + 1) - lgamma(lost_count + 1) - lgamma(kept_count + 1)
    log_probability = log_combinations + lost_count * log(normal_share) + kept_count * log(1 - normal_share)
    return log_probability < log(_FALSE_FINDING_PROBABILITY / trial_count)

"""Every answer of a lookup agrees with what the SMTP server received, after a seeded random history."""

import random
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import pytest

from core.errors import InvalidRequestError
from ledger.admin.audit_log import Actor
from operations.lookup.search import look_up_delivery_statuses
from operations.remediation.resend import apply_resend, plan_resend
from scheduler.periods.selection import parse_selection
from tests.operations.lookup.helpers import index_backlog, record_bounce, unsubscribe, update_seller

SELLER_IDS = range(1, 6)
DAY_COUNT = 7
INTERNAL_TERM_PATTERN = re.compile(r"\b(audience|edition|run|relay|ledger|tenant|suppressed|queue|5\d\d)\b|--")


class RandomHistory:
    """Runs a project day by day. It knows the sellers' addresses and the server's record, but not the ledger."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        # The commands use the real clock, so the history ends just before it.
        self.days = [
            str(datetime.now(UTC).date() - timedelta(days=DAY_COUNT + 1 - index)) for index in range(DAY_COUNT)
        ]
        self.addresses = {seller_id: [f"s{seller_id}@acme.test"] for seller_id in SELLER_IDS}
        self.bounced_keys, self.refused_addresses = set(), set()
        project.configure(smtp={"connections": 1})
        project.configure_report(catch_up="12h")
        project.add_sellers(len(SELLER_IDS), days=self.days)
        project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if address in self.refused_addresses else None

    def run(self):
        daily_actions = [self.change_address, self.share_address, self.refuse_address, self.bounce_mail]
        self.project.run_once(f"{self.days[0]}T12:00")
        unsubscribe_day, missed_day = self.random.sample(self.days[1:-1], 2)
        for day in self.days:
            if day != missed_day:
                self.project.run_once(f"{date.fromisoformat(day) + timedelta(days=1)}T08:00")
            for action in self.random.sample(daily_actions, 2):
                action(self.random.choice(SELLER_IDS))
            if day == unsubscribe_day:
                with self.project.open_context() as context:
                    seller_id = self.random.choice(SELLER_IDS)
                    unsubscribe(context, seller_id, self.addresses[seller_id][-1])
        actions = [self.correct_period, self.send_copy] * 3 + [self.bounce_mail, self.change_address] * 2
        for action in self.random.sample(actions, len(actions)):
            action(self.random.choice(SELLER_IDS))
            self.project.run_worker_once()
        index_backlog(self.project)

    def change_address(self, seller_id, address=None):
        self.addresses[seller_id].append(address or f"s{seller_id}.v{len(self.addresses[seller_id])}@acme.test")
        update_seller(self.project, seller_id, email=self.addresses[seller_id][-1])

    def share_address(self, seller_id):
        self.change_address(seller_id, self.addresses[self.random.choice(SELLER_IDS)][-1])

    def refuse_address(self, seller_id):
        if self.random.random() < 0.3:
            self.refused_addresses.add(self.addresses[seller_id][-1])

    def bounce_mail(self, _seller_id):
        mail = self.random.choice(self.project.relay.mails)
        self.bounced_keys.add(mail.key)
        with self.project.open_context() as context:
            record_bounce(context, mail, is_hard_bounce=self.random.random() < 0.5)

    def correct_period(self, _seller_id):
        seller_id, day = identify_mail(self.random.choice(self.project.relay.mails))
        self.project.add_shipments(("acme", seller_id, "correction", f"{day} 13:00:00"))
        self.project.run_cli("revise", "shipments", "--period", day, "--yes")

    def send_copy(self, _seller_id):
        with self.project.open_context() as context, suppress(InvalidRequestError):  # such as for a suppressed address
            plan = plan_resend(context, self.random.choice(self.project.relay.mails).key, allow_duplicate=True)
            apply_resend(context, plan, Actor("test"))


def identify_mail(mail):
    seller_id, day = re.search(r"\[acme-(\d+)-([\d-]+)\]", mail.text).groups()
    return int(seller_id), day


def assert_status_matches_mails(status, mails, bounced_keys):
    """`mails` are those that the server accepted for the status's seller and period, oldest first."""
    accepted = {item.key: item for item in status.deliveries if item.state in ("sent", "bounced")}
    assert {key: (item.address, item.state) for key, item in accepted.items()} == {
        mail.key: (mail.recipients[0], "bounced" if mail.key in bounced_keys else "sent") for mail in mails
    }
    assert f"(Seller {status.subscriber})" in status.answer and not INTERNAL_TERM_PATTERN.search(status.answer)
    received_addresses = [mail.recipients[0] for mail in mails if mail.key not in bounced_keys]
    assert re.findall(r"was sent to (\S+) on ", status.answer) == received_addresses[-1:]
    bounced_addresses = {mail.recipients[0] for mail in mails if mail.key in bounced_keys}
    assert set(re.findall(r"was sent to (\S+), but came back", status.answer)) <= bounced_addresses
    if not mails:
        assert "was not sent" in status.answer or "have not sent it to anybody" in status.answer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_answer_agrees_with_the_smtp_server(project, seed):
    history = RandomHistory(project, seed)
    history.run()
    mails_by_period = defaultdict(list)
    for mail in project.relay.mails:
        mails_by_period[identify_mail(mail)].append(mail)
    selection = parse_selection(f"{history.days[0]}..{history.days[-1]}")

    with project.open_context() as context:
        for seller_id, addresses in history.addresses.items():
            mailed_addresses = {mail.recipients[0] for day in history.days for mail in mails_by_period[seller_id, day]}
            queries = {str(seller_id), f"seller {seller_id}", *(f"Shop <{address}>" for address in mailed_addresses)}
            if sum(addresses[-1] in others for others in history.addresses.values()) == 1:
                queries.add(addresses[-1])
            for query in sorted(queries):
                statuses = look_up_delivery_statuses(context, query, selection=selection).statuses
                assert [item.period for item in statuses if item.subscriber == str(seller_id)] == history.days[::-1]
                for status in statuses:
                    mails = mails_by_period[int(status.subscriber), status.period]
                    assert_status_matches_mails(status, mails, history.bounced_keys)

"""A seeded property test: whatever changes between a plan and its confirmation, only confirmed mail arrives."""

import random
import re
from collections import Counter

import pytest

from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT

DAYS = (REPORT_DATE, "2025-11-04")
TENANTS = ("acme", "zenith")
SELLER_IDS = (1, 2, 3)
STEP_COUNT = 40


class Simulation:
    """Plans and confirms through the API, and predicts each mail's content from the source, never from the ledger."""

    def __init__(self, project, client, seed):
        self.project, self.client, self.random = project, client, random.Random(seed)
        self.items = {
            (tenant, str(n), day): f"{tenant}-{n}-{day}" for tenant in TENANTS for n in SELLER_IDS for day in DAYS
        }
        self.frozen_items = {}  # by tenant, period and edition: `items` as they were when it was frozen
        self.keys, self.outcome_counts = [], Counter()

    def change_something(self, planned_mails=()):
        """Change the data, address or suppression of a seller: one who is in `planned_mails`, if there are any."""
        targets = [(mail["tenant"], mail["subscriber"], mail["period"]) for mail in planned_mails]
        tenant, seller_id, day = self.random.choice(targets or sorted(self.items))
        number = self.random.randrange(10**6)
        match self.random.choice(["item", "item", "item", "address", "suppress", "lift"]):
            case "item":
                self.items[tenant, seller_id, day] = f"item-{number}"
                self.project.execute_sql(
                    "UPDATE shipments SET item = ? WHERE tenant = ? AND seller_id = ? AND date(updated_at) = ?",
                    (f"item-{number}", tenant, int(seller_id), day),
                )
            case "address":
                self.project.execute_sql(
                    "UPDATE sellers SET email = ? WHERE tenant = ? AND id = ?",
                    (f"new{number}@{tenant}.test", tenant, int(seller_id)),
                )
            case action:
                command = "add" if action == "suppress" else "lift"
                self.project.run_cli("suppress", command, f"s{seller_id}@{tenant}.test", "--yes")

    def choose_request(self):
        tenant = {"tenant": self.random.choice(["", *TENANTS])}
        periods = tenant | {"report": "shipments", "period": self.random.choice([*DAYS, "..".join(DAYS)])}
        replay_options = {"subscriber": self.random.choice(["", "", "2"]), "cancelled": self.random.random() < 0.5}
        requests = [
            ("replay", periods | replay_options),
            ("revise", periods),
            ("dead-letters", tenant | {"action": self.random.choice(["retry", "retry", "dismiss"])}),
            ("resolve", tenant | {"as": self.random.choice(["unsent", "unsent", "sent"])}),
        ]
        if self.keys:
            requests.append((f"deliveries/{self.random.choice(self.keys)}/copy", {}))
        return self.random.choice(requests)

    def confirm_random_plan(self):
        """Return the mails that were confirmed, each as its address, period, item and whether it is a correction."""
        path, body = self.choose_request()
        response = self.client.post(f"/api/{path}/plan", json=body)
        assert response.status_code in (200, 400), response.text
        if response.status_code == 400:  # such as a revision of a period without a run
            return []
        plan, planned_items = response.json(), dict(self.items)
        for planned_mails in ([], plan["mails"]):
            if self.random.random() < 0.4:
                self.change_something(planned_mails)
        response = self.client.post(f"/api/{path}/apply", json=body | {"fingerprint": plan["fingerprint"]})
        self.outcome_counts[response.status_code] += 1
        if not response.json().get("applied"):
            return []
        for run in self.project.list_runs():
            self.frozen_items.setdefault((run["tenant"], run["period"], run["edition"]), dict(self.items))
        return [self.predict_mail(mail, planned_items) for mail in plan["mails"]]

    def predict_mail(self, mail, planned_items):
        tenant, subscriber, period, edition = (mail[name] for name in ("tenant", "subscriber", "period", "edition"))
        is_read_now = mail["kind"] in ("first", "correction")
        items = planned_items if is_read_now else self.frozen_items[tenant, period, edition]
        is_correction = mail["kind"] == "correction" if is_read_now else None
        return mail["address"], period, items[tenant, subscriber, period], is_correction

    def send_and_compare(self, expected_mails):
        """Send, with some mails deferred and some unanswered, and compare the relay's record with `expected_mails`."""
        relay, addresses = self.project.relay, sorted({address for address, *_ in expected_mails})
        deferred_addresses = {address for address in addresses if self.random.random() < 0.2}
        unanswered_addresses = {address for address in addresses if self.random.random() < 0.1}
        relay.on_rcpt = lambda address: "450 4.2.2 Mailbox full" if address in deferred_addresses else None
        relay.on_data = lambda address: ACCEPT_AND_DISCONNECT if address in unanswered_addresses else None
        relay.mails.clear()
        self.project.run_worker_once()
        expected_mails = [mail for mail in expected_mails if mail[0] not in deferred_addresses]
        labels = {}
        for mail in relay.mails:
            subject = mail.message["Subject"]
            content = mail.recipients[0], subject[-len(REPORT_DATE) :], re.search(r"\[(.*)]", mail.text)[1]
            labels[content] = subject.startswith("Correction")
        assert len(relay.mails) == len(expected_mails)
        assert set(labels) == {mail[:3] for mail in expected_mails}
        assert all(is_correction in (None, labels[tuple(content)]) for *content, is_correction in expected_mails)
        self.keys += sorted(mail.key for mail in relay.mails)
        self.outcome_counts["mails"] += len(relay.mails)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_mail_that_arrives_is_exactly_what_was_confirmed(project, start_console, seed):
    project.set_tenants(**dict.fromkeys(TENANTS, "UTC"))
    project.configure(delivery={"attempts": 1}, smtp={"connections": 1})
    project.relay.pipelining = False
    for tenant in TENANTS:
        project.add_sellers(len(SELLER_IDS), tenant, DAYS)
    simulation = Simulation(project, start_console(project).create_api_client(), seed)
    for _ in range(STEP_COUNT):
        simulation.change_something()
        simulation.send_and_compare(simulation.confirm_random_plan())
    assert simulation.outcome_counts["mails"] >= 10 and simulation.outcome_counts[409], simulation.outcome_counts

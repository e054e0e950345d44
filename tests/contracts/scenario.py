"""A populated ledger, in which the nested objects of the JSON outputs occur."""

from tests.support.bounce_messages import build_dsn
from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT

QUEUED_DAY = "2025-11-04"
UNSENT_DAY = "2025-11-05"


def populate_ledger(project):
    """Create deliveries, events, evidence and a pause. Return the delivery keys of `REPORT_DATE` by subscriber id.

    Subscriber 1 is sent, 2 is rejected, 3 is unknown, 4 is failed and 5 is bounced.
    """
    project.configure(delivery={"attempts": 1}, smtp={"connections": 1})
    project.configure_report(
        "updates", every=None, at=None, event="shipped", when_empty="send", example={"item": "book"}
    )
    project.write_file(
        "reports/updates/shipments.sql", "SELECT tenant, seller_id, item FROM shipments WHERE tenant = :tenant"
    )
    project.write_file(
        "reports/updates/subscribers.sql",
        "SELECT :tenant AS tenant, 9 AS id, 1 AS owner, 'e@acme.test' AS email, 'E' AS name",
    )
    project.add_sellers(5, days=(REPORT_DATE, QUEUED_DAY, UNSENT_DAY))
    project.relay.pipelining = False
    project.relay.on_rcpt = {"s2@acme.test": "550 5.1.1 No such user", "s4@acme.test": "450 4.2.2 Mailbox full"}.get
    project.relay.on_data = {"s3@acme.test": ACCEPT_AND_DISCONNECT}.get
    project.run_cli_json("emit", "shipped", "--tenant", "acme", "--id", "routed")
    project.run_cli_json("emit", "ignored", "--tenant", "acme", "--id", "unrouted")
    project.replay_period()
    project.run_once()
    keys = {
        row["subscriber"]: row["key"]
        for row in project.run_cli_json("deliveries", "shipments", "--period", REPORT_DATE)
    }
    project.write_file("bounces/matched.eml", build_dsn(keys["5"], "s5@acme.test"))
    project.write_file("bounces/unmatched.eml", build_dsn("0" * 64, "stranger@acme.test"))
    project.run_cli_json("ingest", project.root / "bounces")
    project.replay_period(period=QUEUED_DAY)
    project.run_cli_json("pause", "--report", "updates", "--yes")
    return keys


def create_held_run(project):
    """Create a run of `shipments` for `QUEUED_DAY` that `hold_if_change` holds."""
    project.configure_report(hold_if_change="10%")
    project.add_sellers(1)
    project.add_shipments(*(("acme", 1, f"item-{index}", f"{QUEUED_DAY} 12:00:00") for index in range(5)))
    for day in (REPORT_DATE, QUEUED_DAY, UNSENT_DAY):
        project.run_scheduler_once(f"{day} 07:30")


def create_outage(project):
    """Make the relay reject the sender while a delivery is queued."""
    project.relay.on_mail = lambda sender: "530 5.7.0 Authentication required"
    project.run_worker_once()

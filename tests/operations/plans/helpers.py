"""Commands that the tests of plans share."""

from tests.support.project import REPORT_DATE

REPLAY = ("replay", "shipments", "--period", REPORT_DATE)
REVISE = ("revise", "shipments", "--period", REPORT_DATE)


def send_period(project, seller_count):
    project.add_sellers(seller_count)
    project.replay_period()
    project.run_worker_once()


def update_item(project, seller_id, item):
    project.execute_sql("UPDATE shipments SET item = ? WHERE seller_id = ?", (item, seller_id))


def create_dead_letters(project, *arguments, period=REPORT_DATE, failing_prefix="s1@"):
    """Replay `period` so that each mail to an address with `failing_prefix` becomes a dead letter."""
    project.configure(delivery={"attempts": 1})
    project.relay.on_rcpt = lambda address: "450 4.2.2 Mailbox full" if address.startswith(failing_prefix) else None
    project.replay_period(*arguments, period=period)
    project.run_worker_once()
    project.relay.on_rcpt = lambda _: None

"""A report whose sellers have columns for further addresses and destinations."""

from hashlib import sha256
from urllib.parse import urlsplit

from tests.support.project import REPORT_DATE
from tests.support.public_client import open_public_client

NEXT_DAY = "2025-11-04"
SELLER, PARTNER, MANAGER, AUDITOR = "s1@acme.test", "partner@acme.test", "manager@shop.test", "audit@shop.test"

_OPTIONS = ("cc", "bcc", "reply_to", "deliver_to")


def configure_recipients(project, seller_count=1, **cells):
    """Map every option to the column `OPTION_cell`, add sellers, and give seller 1 the values in `cells`."""
    project.add_sellers(seller_count, days=(REPORT_DATE, NEXT_DAY))
    for option in _OPTIONS:
        project.execute_sql(f"ALTER TABLE sellers ADD COLUMN {option}_cell")
    project.write_file("reports/shipments/subscribers.sql", "SELECT *, id AS owner FROM sellers WHERE tenant = :tenant")
    project.configure_report(per_subscriber={option: f"{option}_cell" for option in _OPTIONS})
    set_cells(project, **cells)


def set_cells(project, seller_id=1, **cells):
    for name, value in cells.items():
        column = name if name == "email" else f"{name}_cell"
        project.execute_sql(f"UPDATE sellers SET {column} = ? WHERE id = ?", (value, seller_id))


def send_period(project, *arguments, period=REPORT_DATE):
    """Replay the period and send its mail. Return the plan, and the recipients of the new mails in sorted order."""
    return _apply_and_send(project, "replay", "shipments", "--period", period, *arguments)


def revise_period(project):
    return _apply_and_send(project, "revise", "shipments", "--period", REPORT_DATE)


def resend_delivery(project, key):
    return _apply_and_send(project, "resend", key)


def _apply_and_send(project, *arguments):
    earlier_count = len(project.relay.mails)
    plan = project.run_cli_json(*arguments, "--yes")
    project.run_worker_once()
    return plan, sorted(recipient for mail in project.relay.mails[earlier_count:] for recipient in mail.recipients)


def change_shipments(project):
    project.execute_sql("UPDATE shipments SET item = item || '-changed'")


def list_deliveries(project, period=REPORT_DATE):
    return project.run_cli_json("deliveries", "shipments", "--period", period)


def get_states(project, period=REPORT_DATE):
    """Return the state of each delivery, by its destination or else its address."""
    return {item.get("destination", item["address"]): item["state"] for item in list_deliveries(project, period)}


def compute_key(*extra_fields, subscriber="1"):
    return sha256("\0".join(("acme", subscriber, REPORT_DATE, "shipments", "1", *extra_fields)).encode()).hexdigest()


def refuse_addresses(project, *addresses):
    project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if address in addresses else None


def unsubscribe_address(project, address):
    path = urlsplit(project.relay.get_mails_to(address)[-1].message["List-Unsubscribe"].strip("<>")).path
    with open_public_client(project) as client:
        assert client.post(path, data={"List-Unsubscribe": "One-Click"}).status_code == 200

"""Helpers for the event report `updates`, which mails one shipment row to the seller that an event names."""

import json

from operations.events.emit import build_new_event, emit_events

EVENT_KIND = "shipment.updated"


def configure_event_report(project, name="updates", **changes):
    """Create the event report `name` if it does not exist, and apply `changes` to its `report.toml`."""
    if not (project.root / "reports" / name).exists():
        project.configure_report(name, every=None, at=None, event=EVENT_KIND, subject="Update {{ event.id }}")
        for file_name, text in {
            "subscribers.sql": (
                "SELECT tenant, id, id AS owner, email, name FROM sellers WHERE tenant = :tenant AND id = :seller"
            ),
            "shipments.sql": "SELECT :tenant AS tenant, :seller AS seller_id, :item AS item",
            "body.txt": (
                "{% for event in events %}<{{ event.id }}>{% endfor %}"
                "{% for row in data.shipments %}[{{ row.item }}]{% endfor %}"
            ),
        }.items():
            project.write_file(f"reports/{name}/{file_name}", text)
        (project.root / "reports" / name / "body.html").unlink()
    project.configure_report(name, **changes)


def build_shipment_event(event_id, seller=1, **fields):
    data = {"seller": seller, "item": f"item-{event_id}"}
    return build_new_event({"kind": EVENT_KIND, "tenant": "acme", "id": event_id, "data": data} | fields)


def emit_to_project(project, *events, now=None):
    with project.open_context(now) as context:
        return emit_events(context.ledger, events)


def emit_with_cli(project, event_id, data, *options):
    text = data if isinstance(data, str) else json.dumps(data)
    return project.run_cli("emit", EVENT_KIND, "--tenant", "acme", "--id", event_id, "--data", text, *options)


def get_mail_texts(project, seller=1):
    return [mail.text.strip() for mail in project.relay.get_mails_to(f"s{seller}@acme.test")]


def cancel_with_cli(project, event_id):
    return project.run_cli("cancel-event", EVENT_KIND, "--tenant", "acme", "--id", event_id, "--yes")


def get_run_states(project, report="updates"):
    return {run["period"]: run["state"] for run in project.list_runs(report)}

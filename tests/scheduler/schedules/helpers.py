"""A project whose sellers have a frequency, an hour and a time zone."""

from datetime import date, timedelta

from ledger.admin.audit_log import Actor
from operations.lookup.search import look_up_delivery_statuses
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from operations.revision.apply import apply_revision
from operations.revision.plan import plan_revision
from scheduler.periods.selection import parse_selection

FREQUENCIES = ["day", "week", "month"]
OPTION_COLUMNS = {"every": "frequency", "at": "send_hour", "timezone": "zone"}


def set_up_sellers(project, *choices, first_day="2025-11-03", day_count=14, **report_settings):
    """Add a seller for each dictionary of option values, with a shipment a day whose item is that date."""
    project.add_sellers(len(choices), days=())
    for column in OPTION_COLUMNS.values():
        project.execute_sql(f"ALTER TABLE sellers ADD COLUMN {column}")
    project.write_file("reports/shipments/subscribers.sql", "SELECT *, id AS owner FROM sellers WHERE tenant = :tenant")
    project.configure_report(**{"per_subscriber": OPTION_COLUMNS} | report_settings)
    days = list_days(first_day, day_count)
    for seller_id, choice in enumerate(choices, 1):
        set_choice(project, seller_id, **choice)
        project.add_shipments(*(("acme", seller_id, day, f"{day} 12:00:00") for day in days))


def set_choice(project, seller_id, **choice):
    for option, value in choice.items():
        project.execute_sql(f"UPDATE sellers SET {OPTION_COLUMNS[option]} = ? WHERE id = ?", (value, seller_id))


def list_days(first_day, day_count):
    return [str(date.fromisoformat(first_day) + timedelta(days=index)) for index in range(day_count)]


def run_mornings(project, first_day, day_count=1):
    for day in list_days(first_day, day_count):
        project.run_once(f"{day} 07:05")


def list_labels(project, seller_id):
    """Return the period of each mail that the relay has for the seller, sorted."""
    mails = project.relay.get_mails_to(f"s{seller_id}@acme.test")
    return sorted(mail.message["Subject"].split()[-1] for mail in mails)


def list_reported_items(project, seller_id):
    mails = project.relay.get_mails_to(f"s{seller_id}@acme.test")
    return sorted(word.strip("[]") for mail in mails for word in mail.text.split() if word.startswith("["))


def look_up_answers(project, now, seller_id, period=None):
    """Return what `lookup` says at `now`, by period."""
    with project.open_context(now) as context:
        page = look_up_delivery_statuses(
            context, f"s{seller_id}@acme.test", selection=period and parse_selection(period)
        )
    return {status.period: status.answer for status in page.statuses}


def replay_at(project, now, period, subscriber_id=None):
    selection, options = parse_selection(period), ReplayOptions(subscriber=subscriber_id)
    with project.open_context(now) as context, plan_replay(context, "shipments", selection, options=options) as plan:
        return apply_replay(context, plan, Actor("test"))


def revise_at(project, now, period):
    with project.open_context(now) as context, plan_revision(context, "shipments", parse_selection(period)) as plan:
        return apply_revision(context, plan, Actor("test"))

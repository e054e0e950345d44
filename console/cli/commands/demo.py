"""The `demo` command, which runs the main use cases through the real code on a sample marketplace."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from console.cli.commands.replay import print_replay_plan
from console.cli.help_format import HelpPanel
from console.cli.output import print_delivery_statuses, print_line, print_next_steps, print_runs
from console.servers import build_console_url, build_sign_in_url, serve_in_thread
from core.text import format_count
from ledger.admin.audit_log import Actor
from ledger.models import RunState
from ledger.subscribers.subscriptions import Subscription
from operations.auth.tokens import Role, create_token
from operations.events.emit import build_new_event, emit_event
from operations.lookup.search import look_up_delivery_statuses
from operations.monitoring.health import check_health
from operations.queries.runs import list_runs
from operations.replay.apply import apply_replay, summarize_replay
from operations.replay.plan import plan_replay
from operations.service.listeners import create_listening_socket
from reports.models.period import encode_event_json
from scheduler.periods.selection import parse_selection

if TYPE_CHECKING:
    from operations.scaffold.demo import DemoEnvironment

app = typer.Typer()

_REPORT_ID = "shipments"
_TENANT_ID = "berlin"
_SELLER_ID = "42"
_SELLER_ADDRESS = "seller42@berlin.example"
_OUTAGE_DAYS = 8  # one day longer than the report's `catch_up`, so that one period is missed
_SEND_INTERVAL_SECONDS = 1
_SUGGESTED_COMMANDS = (
    ("reportfan runs", "every run and its counts"),
    ("reportfan lookup 43 --tenant tokyo", "another seller, by id"),
    ("reportfan audit", "who replayed what, and why"),
    ("reportfan feed --consumer me", "every outcome, for another system"),
    ("reportfan init ../my-reports", "a project of your own"),
)


@app.command("demo", rich_help_panel=HelpPanel.SETUP, epilog="Example: reportfan demo")
def run_demo(
    demo_directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", description="The directory for the sample project.")
    ] = None,
) -> None:
    """Run a short demo on a sample marketplace. All mail goes to a local SMTP server."""
    from operations.scaffold.demo import (
        find_unused_demo_directory,
        open_demo_environment,  # slow to import
    )

    demo_directory = demo_directory or find_unused_demo_directory()
    with open_demo_environment(demo_directory) as environment:
        _show_daily_runs(environment)
        replayed_period = _show_outage_replay(environment)
        _show_lookups(environment, replayed_period)
        _show_duplicate_event(environment)
        page_url = _show_subscriber_page(environment)
        _print_heading("Now try it yourself")
        mail_count, inbox_directory = environment.inbox.message_count, demo_directory / "inbox"
        print_line(f"The {mail_count} mails are .eml files in {inbox_directory}; any mail program opens them.\n")
        print_next_steps(demo_directory, _SUGGESTED_COMMANDS)
        _show_console(environment, page_url)


def _show_daily_runs(environment: DemoEnvironment) -> None:
    _print_heading("1. The daily mails go out, at 07:00 in each tenant's own zone")
    environment.run_once(days_ago=_OUTAGE_DAYS + 1)
    mail_count = environment.run_once(days_ago=_OUTAGE_DAYS)
    print_runs(list_runs(environment.context, _REPORT_ID))
    _print_mail_count(mail_count)


def _show_outage_replay(environment: DemoEnvironment) -> str:
    """Catch up after an outage and replay the missed periods twice. Return the label of the last one."""
    context = environment.context
    _print_heading(f"2. The service is down for {_OUTAGE_DAYS} days, and an operator replays what it missed")
    mails = format_count(environment.run_once(), "mail")
    print_line(f"It catches up on the last week by itself: {mails} arrived. Health finds the rest:")
    for finding in check_health(context).findings:
        print_line(f"  {finding.message}", "yellow")
    missed_periods = sorted(run.period or "" for run in list_runs(context, _REPORT_ID) if run.state is RunState.MISSED)
    selection = parse_selection(f"{missed_periods[0]}..{missed_periods[-1]}")
    for reason in ("missed in the outage", "once more, to be sure"):
        print_line()
        _print_command(f"replay {_REPORT_ID} --period {selection} --reason {shlex.quote(reason)}")
        with plan_replay(context, _REPORT_ID, selection) as plan:
            print_replay_plan(summarize_replay(context, plan))
            apply_replay(context, plan, Actor(name="demo", reason=reason))
        _print_mail_count(environment.run_once())
    return missed_periods[-1]


def _show_lookups(environment: DemoEnvironment, period: str) -> None:
    _print_heading('3. Support is asked "where is my report?"')
    for address in (_SELLER_ADDRESS.capitalize(), "stranger@berlin.example"):
        _print_command(f"lookup {address} --period {period} --tenant {_TENANT_ID} --report {_REPORT_ID}")
        page = look_up_delivery_statuses(
            environment.context, address, report=_REPORT_ID, tenants=[_TENANT_ID], selection=parse_selection(period)
        )
        print_delivery_statuses(page.statuses)


def _show_duplicate_event(environment: DemoEnvironment) -> None:
    _print_heading("4. A shipment is delivered, and the application emits the event twice")
    kind, event_id = "shipment.updated", "delivered-10001"
    payload = {"order": "ORD-10001", "status": "delivered"}
    for _ in range(2):
        _print_command(f"emit {kind} --tenant {_TENANT_ID} --id {event_id} --data '{encode_event_json(payload)}'")
        event = build_new_event({"kind": kind, "tenant": _TENANT_ID, "id": event_id, "data": payload})
        emit_event(environment.context.ledger, event)
        _print_mail_count(environment.run_once())


def _show_subscriber_page(environment: DemoEnvironment) -> str:
    """Do what a seller's clicks on their page would do, and return the page's URL."""
    # Every command imports this module, and these are slow to import.
    from operations.authoring.preview import preview_mail
    from operations.subscriber_page.application_links import create_subscriber_links
    from operations.subscriber_page.audience import find_recipient
    from operations.subscriber_page.changes import SubscriptionChange, change_subscription
    from operations.subscriber_page.sign_in import send_sign_in_link
    from operations.subscriber_page.theme import PageTheme

    context, subscription = environment.context, Subscription(_TENANT_ID, _REPORT_ID, _SELLER_ID)
    recipient = find_recipient(context, subscription)
    _print_heading("5. A seller changes their settings and finds a past report, on the page that each mail links to")
    for locale, hour in (("en", "18:00"), ("de", "12:00")):
        change_subscription(context, recipient, SubscriptionChange(choices={"locale": locale, "at": hour}))
        subject = preview_mail(context, _REPORT_ID, _TENANT_ID, _SELLER_ID).subject
        print_line(f"{recipient.address} chooses {hour} and the language {locale}. Their preview is now: {subject}")
    print_line("They ask for a sign-in link to their archive.")
    initial_mail_count = environment.inbox.message_count
    send_sign_in_link(context, recipient, PageTheme(context.project).render_template)
    _print_mail_count(environment.inbox.message_count - initial_mail_count)
    return create_subscriber_links(context, subscription, Actor(name="demo")).page_url


def _show_console(environment: DemoEnvironment, page_url: str) -> None:
    context = environment.context
    _, secret = create_token(context, "demo", Role.OPERATOR, None, timedelta(days=1), Actor(name="demo"))
    _print_heading("The same in a browser")
    if sys.stdin.isatty() and sys.stdout.isatty() and typer.confirm("Serve the console now?", default=True):
        _serve_console(environment, secret, page_url)
    else:
        print_line("Run `reportfan run --role web` in that directory, then sign in within a day at")
        print_line(f"  {build_sign_in_url(build_console_url(context.project.settings.web), secret)}", "cyan")
        print_line("With `reportfan run --role public`, and `reportfan inbox` for its mail, the seller's page is at")
        print_line(f"  {page_url}", "cyan")


def _serve_console(environment: DemoEnvironment, secret: str, page_url: str) -> None:
    from console.public.app import create_public_app  # slow to import
    from console.web.app import create_web_app  # slow to import

    stop_event = Event()

    def send_until_stopped() -> None:
        while not stop_event.wait(_SEND_INTERVAL_SECONDS):
            environment.run_once()

    with (
        create_listening_socket("127.0.0.1", 0) as listener,
        serve_in_thread(create_web_app(environment.context), listener),
        create_listening_socket("127.0.0.1", environment.context.project.settings.public.port) as public_listener,
        serve_in_thread(create_public_app(environment.context), public_listener),
        ThreadPoolExecutor() as executor,
    ):
        sender = executor.submit(send_until_stopped)  # on its own thread, so that Ctrl-C cannot interrupt a send
        try:
            console_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            print_line(f"\n  {build_sign_in_url(console_url, secret)}\n", "cyan")
            print_line(
                f"Search for {_SELLER_ADDRESS}, or open the calendar. "
                "What you send goes to the same inbox. Ctrl-C ends it."
            )
            print_line("\nThe seller's page is at")
            print_line(f"\n  {page_url}\n", "cyan")
            sender.result()
        except KeyboardInterrupt:
            print_line()
        finally:
            stop_event.set()


def _print_heading(text: str) -> None:
    print_line(f"\n{text}\n", "bold")


def _print_command(arguments: str) -> None:
    print_line(f"$ reportfan {arguments}", "cyan")


def _print_mail_count(mail_count: int) -> None:
    print_line(f"{format_count(mail_count, 'mail')} arrived.", "green")

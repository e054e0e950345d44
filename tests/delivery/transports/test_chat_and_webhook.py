"""What Slack, Teams and a webhook receive."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delivery.payloads.chat import build_slack_report, build_teams_report
from reports.rendering.blocks import FiguresBlock, TableBlock
from reports.rendering.content import ReportContent
from tests.support.http_apis import FakeSlack, FakeTeams, FakeWebhookReceiver, Response
from tests.support.project import REPORT_DATE

BODY = """{{ figures({"Shipments": data.shipments|length, "Value": 1234.5|money("USD")}) }}
{{ table(data.shipments, ["item"]) }}"""
MARKUP = "<!channel> @here [a](http://x)"


@pytest.fixture
def service(request, sqlite_project):
    with request.param() as service:
        sqlite_project.configure(destinations={"team": service.settings})
        sqlite_project.configure_report(deliver_to=["team"])
        sqlite_project.write_file("reports/shipments/body.html", BODY)
        sqlite_project.add_sellers(1, days=())
        yield service


def on_service(*service_classes):
    return pytest.mark.parametrize("service", service_classes, indirect=True)


def send_items(project, *items):
    project.add_shipments(*(("acme", 1, item, f"{REPORT_DATE} 12:00:00.250") for item in items))
    project.replay_period()
    project.run_worker_once()


def iter_text_objects(value):
    """Yield each JSON object that has a string `text`."""
    if isinstance(value, dict):
        if isinstance(value.get("text"), str):
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from iter_text_objects(item)


def list_texts(payload):
    return [text_object["text"] for text_object in iter_text_objects(payload)]


def build_content(text, blocks):
    names = {"subscriber_id": "1", "subscriber_name": text, "subject": text}
    return ReportContent(
        **names, period={}, events=[], list_blocks=lambda: blocks, datasets={}, late_datasets={}, formatter=None
    )


@on_service(FakeSlack, FakeTeams)
def test_chat_message_has_the_title_the_figures_and_the_first_rows(sqlite_project, service):
    send_items(sqlite_project, *(f"item-{index:02}" for index in range(12)))
    lines = "\n".join(list_texts(service.accepted[0])).splitlines()
    assert lines[-16:] == [
        *(f"Shipments for {REPORT_DATE}", "Seller 1", "Shipments: 12", "Value: $1,234.50"),
        *("Item", *(f"item-{index:02}" for index in range(10)), "…"),
    ]


@on_service(FakeSlack, FakeTeams)
def test_report_without_components_is_sent_as_text(sqlite_project, service):
    (sqlite_project.root / "reports/shipments/body.html").unlink()
    send_items(sqlite_project, "box")
    assert list_texts(service.accepted[0])[-1] == "Hello Seller 1: [box]"


@on_service(FakeSlack)
def test_slack_gets_row_text_only_where_it_is_literal(sqlite_project, service):
    sqlite_project.configure_report(subject="{{ data.shipments[0].item }}")
    send_items(sqlite_project, MARKUP)
    [message, *elements] = iter_text_objects(service.accepted[0])
    assert (message["text"], message["mrkdwn"]) == ("&lt;!channel&gt; @\u200bhere [a]\u200b(http://x)", False)
    assert {element["type"] for element in elements} == {"plain_text", "text"}
    assert elements[-1]["text"] == f"Item\n{MARKUP}"


@on_service(FakeTeams)
def test_teams_gets_row_text_only_where_it_is_literal(sqlite_project, service):
    send_items(sqlite_project, MARKUP)
    assert {element["type"] for element in iter_text_objects(service.accepted[0])} == {"TextRun"}
    assert list_texts(service.accepted[0])[-1] == "<!channel> @\u200bhere [a]\u200b(http://x)"


@settings(max_examples=15)
@given(
    text=st.sampled_from(["", " ", "x" * 5000, "語" * 5000, "😀" * 5000, "@ " * 2000]),
    column_count=st.integers(1, 30),
    row_count=st.sampled_from([0, 1, 200]),
)
def test_chat_message_is_within_the_limits_of_its_service(text, column_count, row_count):
    cells = [text] * column_count
    table = TableBlock(
        headings=cells, columns=[[text] * row_count] * column_count, numeric_flags=[False] * column_count, totals=cells
    )
    content = build_content(text, [FiguresBlock([(text, text)] * 30), table])
    assert len(json.dumps(build_teams_report(content), ensure_ascii=False, separators=",:").encode()) < 28_000
    for block in build_slack_report(content)["blocks"]:
        max_length = {"header": 150, "rich_text": 4000}.get(block["type"], 2000)
        assert all(0 < len(text) <= max_length for text in list_texts(block))
        assert len(block.get("fields", ())) <= 10


def test_shortened_cell_never_shows_part_of_a_number():
    table = TableBlock(headings=[], columns=[["Refund of the order, worth 1,234,567.89"]], numeric_flags=[False])
    assert list_texts(build_teams_report(build_content("A", [table])))[-1] == "Refund of the order, worth …"


@on_service(FakeTeams)
def test_teams_connector_failure_under_the_status_200_is_not_a_success(sqlite_project, service):
    text = "Webhook message delivery failed with error: Microsoft Teams endpoint returned HTTP error 429 with ContextId"
    service.faults.append(Response(200, text))
    send_items(sqlite_project, "box")
    assert (len(service.requests), len(service.accepted)) == (2, 1)


@on_service(FakeSlack, FakeTeams)
def test_check_detects_a_revoked_url_and_does_not_print_it(sqlite_project, service):
    sqlite_project.configure(destinations={"team": {"url": f"{service.url}/revoked-token"}})
    result = sqlite_project.run_cli("check")
    assert result.exit_code and "HTTP 40" in result.stdout and "revoked-token" not in result.stdout


@on_service(FakeWebhookReceiver)
def test_webhook_gets_the_subscribers_own_rows_with_exact_values(sqlite_project, service):
    sqlite_project.set_tenants(acme="Europe/Berlin")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql",
        "SELECT tenant, seller_id, item, updated_at, '12345678901234567.89' AS amount, NULL AS note FROM shipments",
    )
    sqlite_project.configure_report(data={"shipments": {"types": {"amount": "decimal", "updated_at": "instant"}}})
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 2, 'other@acme.test', 'Other')")
    sqlite_project.add_shipments(("acme", 2, "of another seller", f"{REPORT_DATE} 12:00:00"))
    send_items(sqlite_project, '=1 "é"')

    assert len(service.accepted) == 2  # the receiver has verified each signature
    [request] = [request for request in service.requests if b"Seller 1" in request.body]
    key = sqlite_project.lookup_delivery("1")["key"]
    assert request.headers["webhook-id"] == key
    row = {"seller_id": "1", "item": '=1 "é"', "updated_at": f"{REPORT_DATE}T13:00:00.250000+01:00"}
    assert json.loads(request.body, parse_float=Decimal)["data"] == {
        "key": key,
        "tenant": "acme",
        "report": "shipments",
        "period": {"label": REPORT_DATE, "start": "2025-11-03T00:00:00+01:00", "end": "2025-11-04T00:00:00+01:00"},
        "edition": 1,
        "subscriber": {"id": "1", "name": "Seller 1"},
        "subject": f"Shipments for {REPORT_DATE}",
        "events": [],
        "rows": {"shipments": [row | {"amount": Decimal("12345678901234567.89"), "note": None}]},
        "late_rows": {},
    }


@on_service(FakeWebhookReceiver)
def test_webhook_retry_has_the_same_id_and_body(sqlite_project, service):
    service.faults.append(Response(500))
    send_items(sqlite_project, "box")
    sqlite_project.run_worker_once(timedelta(hours=1))
    first_request, second_request = service.requests
    assert (first_request.headers["webhook-id"], first_request.body) == (
        second_request.headers["webhook-id"],
        second_request.body,
    )
    assert len(service.accepted) == 1

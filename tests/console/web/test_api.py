"""The JSON API."""

import math
import re

import pytest

from console.web.api.schema_names import SCHEMA_NAMES
from tests.console.web.helpers import create_failure_scenario, fetch_all_pages
from tests.support.project import REPORT_DATE

PERIOD_BODY = {"report": "shipments", "period": REPORT_DATE}


def test_lookup_and_runs_equal_the_cli_json_output(project, start_console):
    create_failure_scenario(project, "acme")
    client = start_console(project).create_api_client("support")
    for recipient_query in ("S2@acme.test", "3", "stranger@acme.test"):
        assert client.get("/api/deliveries", params={"q": recipient_query}).json() == project.run_cli_json(
            "lookup", recipient_query
        )
    assert client.get("/api/runs").json() == project.list_runs()


def test_pagination_has_no_gaps_or_duplicates(project, start_console):
    days = [f"2025-11-0{day}" for day in range(1, 6)]
    project.set_tenants(acme="UTC", zenith="UTC")
    for tenant in ("acme", "zenith"):
        project.add_sellers(7, tenant, days)
    project.replay_period(period=f"{days[0]}..{days[-1]}")
    client = start_console(project).create_api_client("support")

    for path, parameters, expected_count in [
        ("/api/runs", {}, 10),
        ("/api/runs", {"period": f"{days[1]}..{days[3]}"}, 6),
        ("/api/deliveries", {"q": "3"}, 10),
        ("/api/runs/1/deliveries", {"state": "queued"}, 7),
    ]:
        [all_items], pages = (
            fetch_all_pages(client, path, **parameters),
            fetch_all_pages(client, path, **parameters, limit=3),
        )
        assert [item for page in pages for item in page] == all_items
        assert (len(all_items), len(pages)) == (expected_count, math.ceil(expected_count / 3))


def test_lookup_page_without_deliveries_links_to_the_next_page(project, start_console):
    project.add_sellers(1)
    project.replay_period()
    pages = fetch_all_pages(
        start_console(project).create_api_client(),
        "/api/deliveries",
        q="1",
        period=f"{REPORT_DATE}..2025-11-05",
        limit=2,
    )
    assert [[status["state"] for status in page] for page in pages] == [["none", "none"], ["queued"]]


def test_replay_is_applied_only_with_the_current_fingerprint(project, start_console):
    project.add_sellers(2)
    client = start_console(project).create_api_client()
    stale_plan = client.post("/api/replay/plan", json=PERIOD_BODY).json()
    assert (stale_plan["plan"]["to_send"], stale_plan["applied"], project.list_runs()) == (2, False, [])

    project.execute_sql("DELETE FROM sellers WHERE id = 2")
    assert (
        client.post("/api/replay/apply", json=PERIOD_BODY | {"fingerprint": stale_plan["fingerprint"]}).status_code
        == 409
    )
    assert project.list_runs() == []

    confirmation = PERIOD_BODY | {
        "fingerprint": client.post("/api/replay/plan", json=PERIOD_BODY).json()["fingerprint"],
        "reason": "outage",
    }
    assert client.post("/api/replay/apply", json=confirmation).json()["plan"]["newly_queued"] == 1
    assert client.post("/api/replay/apply", json=confirmation).json()["plan"]["newly_queued"] == 0
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 1}
    entry = client.get("/api/audit").json()[0]
    assert (entry["command"], entry["reason"]) == ("replay", "outage") and entry["actor"].startswith("operator-")


def test_repeated_idempotency_key_returns_the_cached_response(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    client = start_console(sqlite_project).create_api_client()
    first, second = (client.post("/api/runs/1/cancel", json={}, headers={"Idempotency-Key": "a"}) for _ in range(2))

    assert (first.json()["run"]["counts"], second.json()) == ({"cancelled": 2}, first.json())
    assert "nothing to cancel" in client.post("/api/runs/1/cancel", json={}).json()["error"]


def test_tenant_token_pauses_only_its_tenant_and_cannot_lift_a_global_pause(sqlite_project, start_console):
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    for tenant in ("acme", "zenith"):
        sqlite_project.add_sellers(1, tenant)
    sqlite_project.replay_period()
    console = start_console(sqlite_project)
    tenant_client, operator_client = console.create_api_client("operator", "acme"), console.create_api_client()

    assert [pause["tenant"] for pause in tenant_client.post("/api/pause", json={}).json()] == ["acme"]
    operator_client.post("/api/pause", json={})
    assert [pause["tenant"] for pause in tenant_client.post("/api/resume", json={}).json()] == [""]
    assert tenant_client.post("/api/resume", json={}).status_code == 404
    tenant_client.post("/api/pause", json={})
    assert [pause["tenant"] for pause in operator_client.post("/api/resume", json={}).json()] == ["acme"]
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@zenith.test": 1}


def test_unknowns_are_listed_and_resolved_and_findings_are_acknowledged(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme", "zenith")
    client = start_console(sqlite_project).create_api_client()
    keys = [
        delivery["key"] for page in fetch_all_pages(client, "/api/stuck", state="unknown", limit=1) for delivery in page
    ]
    resolved = client.post("/api/resolve", json={"keys": keys, "as": "sent"}).json()
    assert [(status["address"], status["state"]) for status in resolved] == [
        ("s3@acme.test", "sent"),
        ("s3@zenith.test", "sent"),
    ]

    client.post(
        "/api/acknowledge",
        json={"findings": [finding["id"] for finding in client.get("/api/health").json()["findings"]]},
    )
    assert client.get("/api/health").json()["ok"]


def test_copy_and_revision_are_planned_then_applied(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    client = start_console(sqlite_project).create_api_client()
    for path, body in (
        (f"/api/deliveries/{sqlite_project.lookup_delivery('1')['key']}/copy", {}),
        ("/api/revise", PERIOD_BODY),
    ):
        sqlite_project.execute_sql("UPDATE shipments SET item = item || '!' WHERE seller_id = 2")
        fingerprint = client.post(f"{path}/plan", json=body).json()["fingerprint"]
        assert client.post(f"{path}/apply", json=body | {"fingerprint": fingerprint}).json()["applied"]
        sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 2}


def test_invalid_input_returns_an_error_that_names_the_cause(sqlite_project, start_console):
    client = start_console(sqlite_project).create_api_client()
    for response, expected_status, expected_text in [
        (client.get("/api/deliveries"), 422, "query.q"),
        (client.get("/api/runs?period=yesterday"), 400, "'yesterday' is not a period"),
        (client.get("/api/runs?report=shipment"), 404, "no report 'shipment'"),
        (client.get("/api/runs?limit=1001"), 422, "1000"),
        (client.post("/api/pause", json={"tennant": "acme"}), 422, "body.tennant"),
        (client.post("/api/replay/plan", json=PERIOD_BODY | {"period": "2999-01-01"}), 400, "has not ended"),
    ]:
        assert response.status_code == expected_status and expected_text in response.json()["error"]


def test_openapi_document_describes_responses_and_all_references_resolve(sqlite_project, start_console):
    client = start_console(sqlite_project).create_api_client("support")
    response = client.get("/api/openapi.json")
    schemas, lookup_operation = (
        response.json()["components"]["schemas"],
        response.json()["paths"]["/api/deliveries"]["get"],
    )

    assert set(re.findall(r'"#/components/schemas/(.*?)"', response.text)) <= set(schemas)
    assert lookup_operation["responses"]["200"]["content"]["application/json"]["schema"]["items"]["$ref"].endswith(
        "/Answer"
    )
    optional_fields = {"role", "destination"}  # only for a further address or a destination
    assert set(schemas["Answer"]["properties"]) - optional_fields == set(client.get("/api/deliveries?q=1").json()[0])
    page = client.get("/api/docs").raise_for_status().text
    assert not re.search(r"""(?:src|href)=["']?(?:\w+:)?//""", page), "The page must load nothing from another host"


def test_schema_name_table_lists_exactly_the_published_schemas(sqlite_project, start_console):
    document = start_console(sqlite_project).create_api_client().get("/api/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert sorted(schemas) == sorted(SCHEMA_NAMES.values())
    assert (schemas["Answer"]["title"], schemas["Offer_Copy_"]["title"]) == ("Delivery status", "Copy plan")


@pytest.mark.parametrize(
    ("age_sql", "change_sql", "expected_status"),
    [
        ("random()", "UPDATE shipments SET item = 'never shown'", 200),
        ("random()", "DELETE FROM sellers WHERE id = 2", 409),
        ("1", "UPDATE shipments SET item = 'never shown'", 409),
    ],
)
def test_plan_whose_data_differs_on_every_read_is_applied_as_shown(
    sqlite_project, start_console, age_sql, change_sql, expected_status
):
    sqlite_project.add_sellers(2)
    query = f"SELECT tenant, seller_id, item, {age_sql} AS age FROM shipments"
    sqlite_project.write_file("reports/shipments/shipments.sql", query)
    client = start_console(sqlite_project).create_api_client()
    confirmation = PERIOD_BODY | {
        "fingerprint": client.post("/api/replay/plan", json=PERIOD_BODY).json()["fingerprint"]
    }
    sqlite_project.execute_sql(change_sql)

    assert client.post("/api/replay/apply", json=confirmation).status_code == expected_status
    sqlite_project.run_worker_once()
    shown_texts = [f"Hello Seller {n}: [acme-{n}-{REPORT_DATE}]" for n in (1, 2)]
    assert sorted(mail.text for mail in sqlite_project.relay.mails) == (shown_texts if expected_status == 200 else [])

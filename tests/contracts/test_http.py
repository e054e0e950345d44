"""The OpenAPI document, API responses, metrics, the CSV download, page routes and public routes."""

import re
from collections import defaultdict
from contextlib import closing

import pytest
from fastapi.openapi.utils import get_openapi
from prometheus_client.parser import text_string_to_metric_families

from console.public.app import create_public_app
from console.web.pages import PAGE_ROUTERS
from tests.console.web.helpers import ConsoleServer
from tests.contracts.scenario import QUEUED_DAY, UNSENT_DAY, create_held_run, create_outage, populate_ledger
from tests.contracts.snapshots import assert_snapshot_is_subset, collect_key_paths
from tests.support.project import REPORT_DATE


def list_operations(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path}", operation


def describe_schema(schema, prefix=""):
    """Yield the properties, enum values and schema references of a JSON Schema."""
    if "$ref" in schema:
        yield f"{prefix} -> {schema['$ref'].rpartition('/')[2]}".strip()
    yield from (f"{prefix} = {value}".strip() for value in schema.get("enum", ()))
    for name, property_schema in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from describe_schema(property_schema, f"{prefix}.{name}")
    for alternative in schema.get("anyOf", ()):
        yield from describe_schema(alternative, prefix)
    if isinstance(schema.get("items"), dict):
        yield from describe_schema(schema["items"], f"{prefix}[]")


def describe_parameters(operation, locations):
    for parameter in operation.get("parameters", ()):
        if parameter["in"] in locations:
            label = f"{parameter['in']} {parameter['name']}"
            yield label
            yield from (line for line in describe_schema(parameter["schema"], label) if " -> " not in line)


def describe_routes(routes):
    """Return the query and form field names of `routes`, which have no published OpenAPI document."""
    document = get_openapi(title="routes", version="1", routes=routes)
    descriptions = {}
    for label, operation in list_operations(document):
        fields = set(describe_parameters(operation, ["query"]))
        for content in operation.get("requestBody", {}).get("content", {}).values():
            schema = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]
            fields |= {f"form {name}" for name in schema["properties"]}
        descriptions[re.sub(r"\{\w+\}", "{}", label)] = fields  # path parameter names do not occur in URLs
    return descriptions


def test_openapi_document(sqlite_project):
    with closing(ConsoleServer(sqlite_project)) as console:
        document = console.create_api_client().get("/api/openapi.json").json()
    descriptions = {
        f"schema {name}": set(describe_schema(schema)) for name, schema in document["components"]["schemas"].items()
    }
    for label, operation in list_operations(document):
        lines = {f"operationId {operation['operationId']}", *describe_parameters(operation, ["path", "query"])}
        for name, body in {
            "request": operation.get("requestBody", {}),
            "response": operation["responses"]["200"],
        }.items():
            for content in body.get("content", {}).values():
                lines.update(describe_schema(content["schema"], name))
        descriptions[label] = lines
    assert_snapshot_is_subset("openapi", descriptions)


def test_page_routes():
    assert_snapshot_is_subset(
        "page_routes", describe_routes([route for router in PAGE_ROUTERS for route in router.routes])
    )


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_public_routes(sqlite_project):
    with sqlite_project.open_context() as context:
        assert_snapshot_is_subset("public_routes", describe_routes(create_public_app(context).routes))


class ResponseRecorder:
    """Calls the API, and collects the key paths of its responses by method and path template."""

    def __init__(self, client):
        self.client, self.key_paths = client, defaultdict(set)

    def send_request(self, label, *path_values, body=None, **query):
        method, path_template = label.split()
        response = self.client.request(method, path_template.format(*path_values), json=body, params=query)
        assert response.status_code == 200, f"{label} returned {response.status_code}: {response.text}"
        self.key_paths[label] |= collect_key_paths(response.json())
        return response.json()


def describe_metrics(text):
    return {
        family.name: {f"type {family.type}"}
        | {f"{label}={value}" for sample in family.samples for label, value in sample.labels.items()}
        for family in text_string_to_metric_families(text)
    }


def test_api_response_keys_metrics_and_csv_header(sqlite_project):
    keys = populate_ledger(sqlite_project)
    create_outage(sqlite_project)
    sqlite_project.run_cli_json("suppress", "add", "manual@acme.test", "--yes")
    with closing(ConsoleServer(sqlite_project)) as console:
        operator_client = console.create_api_client()
        recorder = ResponseRecorder(operator_client)
        send_request = recorder.send_request
        metrics = describe_metrics(operator_client.get("/metrics").text)

        send_request("GET /healthz")
        run_ids = {run["period"]: run["id"] for run in send_request("GET /api/runs")}
        send_request("GET /api/runs/{}", run_ids[REPORT_DATE])
        send_request("GET /api/runs/{}/deliveries", run_ids[REPORT_DATE])
        for subscriber_id, key in keys.items():
            send_request("GET /api/deliveries", q=subscriber_id)
            send_request("GET /api/deliveries/{}", key)
        send_request("GET /api/stuck", state="unknown")
        send_request("GET /api/events")
        findings = send_request("GET /api/health")["findings"]
        send_request("POST /api/acknowledge", body={"findings": [findings[0]["id"]]})
        suppressions = send_request("GET /api/suppressions")
        send_request("POST /api/suppressions/{}/lift", suppressions[0]["id"], body={})
        send_request("POST /api/pause", body={"tenant": "acme"})
        send_request("POST /api/resume", body={"tenant": "acme"})
        send_request("POST /api/resolve", body={"keys": [keys["3"]], "as": "sent"})
        plan = send_request("POST /api/deliveries/{}/copy/plan", keys["1"])
        send_request("POST /api/deliveries/{}/copy/apply", keys["1"], body={"fingerprint": plan["fingerprint"]})
        send_request("POST /api/runs/{}/cancel", run_ids[QUEUED_DAY], body={})
        sqlite_project.add_shipments(("acme", 1, "correction", f"{REPORT_DATE} 13:00:00"))
        for action, period in {"replay": UNSENT_DAY, "revise": REPORT_DATE}.items():
            body = {"report": "shipments", "period": period}
            plan = send_request(f"POST /api/{action}/plan", body=body)
            send_request(f"POST /api/{action}/apply", body=body | {"fingerprint": plan["fingerprint"]})
        cursor = send_request("GET /api/feed", consumer="billing")["cursor"]
        send_request("POST /api/feed/ack", body={"consumer": "billing", "cursor": cursor})
        send_request("POST /api/feed/rewind", body={"consumer": "billing", "from": "2025-01-01T00:00Z"})
        send_request("GET /api/audit")

        recorder.key_paths["error response"] = collect_key_paths(operator_client.get("/api/runs/999999").json())
        csv_text = operator_client.get(f"/runs/{run_ids[REPORT_DATE]}/deliveries.csv").content.decode("utf-8-sig")
        csv_header = csv_text.splitlines()[0].split(",")
        recorder.key_paths["GET /runs/{}/deliveries.csv"] = {
            f"column {index}: {name}" for index, name in enumerate(csv_header)
        }

        recorder.client = console.create_api_client("emit")
        event = {"kind": "shipped", "tenant": "acme", "id": "posted"}
        send_request("POST /api/events", body=event)
        send_request("POST /api/events/cancel", body=event)
    assert_snapshot_is_subset("api_responses", recorder.key_paths)
    assert_snapshot_is_subset("metrics", metrics)


def test_api_release_response_keys(sqlite_project):
    create_held_run(sqlite_project)
    with closing(ConsoleServer(sqlite_project)) as console:
        recorder = ResponseRecorder(console.create_api_client())
        [run] = recorder.client.get("/api/runs", params={"report": "shipments", "period": QUEUED_DAY}).json()
        recorder.send_request("POST /api/runs/{}/release", run["id"], body={})
    assert_snapshot_is_subset("api_release_response", recorder.key_paths)

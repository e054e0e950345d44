"""The OpenAPI document, its page, and the routes for stored mails."""

import os
import re
import subprocess
import sys
from email import message_from_bytes, policy

import jsonschema_rs
import pytest

from console.web.api.openapi import build_openapi_document
from console.web.api.reference import load_reference
from tests.console.web.helpers import create_failure_scenario, get_page_text
from tests.support.project import REPORT_DATE

DOCUMENT = build_openapi_document()
SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATIONS = [operation for operations in DOCUMENT["paths"].values() for operation in operations.values()]


def list_request_contents(operation):
    return list(operation.get("requestBody", {}).get("content", {}).values())


def test_every_route_parameter_schema_and_field_has_a_description():
    """Add what is missing to console/web/api/reference.toml."""
    nodes, schemas = {}, dict(SCHEMAS)
    for operation in OPERATIONS:
        label = operation["operationId"]
        nodes[label] = operation
        nodes |= {f"{label}?{parameter['name']}": parameter for parameter in operation.get("parameters", ())}
        schemas |= {f"{label} body": content["schema"] for content in list_request_contents(operation)}
    for label, schema in schemas.items():
        nodes |= {f"{label}.{name}": field for name, field in schema.get("properties", {}).items()}

    assert [label for label, node in nodes.items() if not node.get("description")] == []
    assert SCHEMAS.keys() - load_reference().schemas.keys() == set()
    assert len({schema["title"] for schema in SCHEMAS.values()}) == len(SCHEMAS)


def test_every_route_has_examples_that_match_its_schemas():
    errors = []
    for operation in OPERATIONS:
        parameters = [item for item in operation.get("parameters", ()) if item["required"] or "example" in item]
        for node in (
            *parameters,
            *list_request_contents(operation),
            *operation["responses"]["200"]["content"].values(),
        ):
            schema = node["schema"] | {"components": DOCUMENT["components"]}
            validator = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
            errors += [
                (operation["operationId"], error.instance_path, error.message)
                for error in validator.iter_errors(node["example"])
            ]
    assert errors == []


def test_page_has_examples_status_codes_and_period_formats_and_no_internal_name(sqlite_project, start_console):
    console = start_console(sqlite_project)
    text = get_page_text(console.create_browser_client().get("/api/docs"))

    assert text.count("curl ") == len(OPERATIONS)
    assert f"""{console.url}/api/revise/plan --json '{{"report": "shipments", "period": "2026-11-01"}}'""" in text
    assert "2026-W44" in text and "409 The plan or the data has changed" in text
    assert re.findall(r"operations\.\w+|Offer_|\w+View\b|Agreed|Hearing", text) == []


def test_stored_mail_and_attachment_match_what_was_sent_and_are_scoped_to_the_tenant(project, start_console):
    project.configure_report(data={"shipments": {"attach": ["csv"]}})
    project.add_sellers(1)
    project.set_tenants(acme="Europe/Berlin", zenith="Europe/Berlin")
    project.replay_period("--tenant", "acme")
    project.run_worker_once()
    console, path = start_console(project), f"/api/deliveries/{project.lookup_delivery('1')['key']}"
    client, other_client = (console.create_api_client("support", tenant) for tenant in ("acme", "zenith"))
    sent_message = project.relay.get_mails_to("s1@acme.test")[0].message
    [sent_attachment] = sent_message.iter_attachments()

    mail = client.get(f"{path}/mail").json()
    [attachment] = mail["attachments"]
    assert mail["subject"] == sent_message["Subject"] and f"acme-1-{REPORT_DATE}" in mail["html"]
    assert client.get(attachment["url"]).content == sent_attachment.get_payload(decode=True)
    assert message_from_bytes(client.get(f"{path}/download").content, policy=policy.default)["To"] == sent_message["To"]
    assert client.get(f"{path}/download?attachment=2").status_code == 404
    assert [other_client.get(url).status_code for url in (f"{path}/mail", attachment["url"])] == [404, 404]


@pytest.mark.slow
def test_schemathesis_finds_no_failure(sqlite_project, start_console, tmp_path):
    create_failure_scenario(sqlite_project, "berlin")
    console = start_console(sqlite_project)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
    checks += "negative_data_rejection"

    def run_schemathesis(role, path_option):
        (tmp_path / "openapi.json").write_bytes(console.create_api_client().get("/api/openapi.json").content)
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", console.url, "--no-color"),
            *("--header", f"Authorization: Bearer {console.create_token(role)}", "--checks", checks),
            *("--phases", "examples,fuzzing", "--seed", "1", "--max-examples", "8", "--no-shrink"),
            *(path_option, "withdraw_event", path_option, "emit"),
        ]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"NO_PROXY": "*"}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr

    run_schemathesis("operator", "--exclude-operation-id")
    run_schemathesis("emit", "--include-operation-id")

"""Authorization of every route. The tests iterate over the routers, so a new route is covered without being listed."""

from collections import Counter

import pytest
from pydantic import BaseModel

from console.web import api, pages
from console.web.auth import AuthorizedRoute, create_authorized_router
from tests.console.web.helpers import create_failure_scenario
from tests.support.project import REPORT_DATE

ROUTES = [route for router in (*pages.PAGE_ROUTERS, *api.API_ROUTERS) for route in router.routes]
ANONYMOUS_ROUTE_LABELS = {
    "GET /sign-in",
    "POST /sign-in",
    "GET /sign-in/oidc",
    "GET /sign-in/oidc/callback",
    "GET /healthz",
}
SUPPORT_ALLOWED_POST_PATHS = {
    "/sign-out",
    "/switch-role",
    "/deliveries/{key}/copy",
    "/api/deliveries/{key}/copy/plan",
    "/api/deliveries/{key}/copy/apply",
    "/subscriber/subscription",
    "/api/subscription",
    "/api/feed/ack",
    "/api/feed/rewind",
}
SUPPORT_FORBIDDEN_GET_PATHS = {"/replay", "/replay/plan", "/revise"}


def get_label(route):
    return f"{min(route.methods)} {route.path}"


PROTECTED_ROUTES = [route for route in ROUTES if get_label(route) not in ANONYMOUS_ROUTE_LABELS]


def request_route(client, route, values):
    """Request `route`, passing those of `values` for which it has a parameter."""

    def select_values(parameters):
        names = set()
        for parameter in parameters:
            annotation = parameter.field_info.annotation
            is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
            names |= (
                {field.alias or key for key, field in annotation.model_fields.items()}
                if is_model
                else {parameter.alias}
            )
        return {key: value for key, value in values.items() if key in names}

    body = {"json" if route.path.startswith("/api") else "data": select_values(route.dependant.body_params)}
    return client.request(
        min(route.methods),
        route.path.format(**values),
        params=select_values(
            parameter
            for dependant in (route.dependant, *route.dependant.dependencies)
            for parameter in dependant.query_params
        ),
        **(body if route.dependant.body_params else {}),
    )


def build_parameter_values(console, tenant):
    """Return a valid value for every route parameter, referring to the resources of `tenant`."""
    client = console.create_api_client()
    [unknown] = client.get("/api/deliveries", params={"q": f"s3@{tenant}.test"}).json()
    [entry] = client.get("/api/suppressions", params={"q": f"s2@{tenant}.test"}).json()[:1]
    finding_id = next(
        finding["id"] for finding in client.get("/api/health").json()["findings"] if finding["kind"] == "unknown"
    )
    return {
        "run_id": unknown["run_id"],
        "key": unknown["key"],
        "keys": [unknown["key"]],
        "entry": entry["id"],
        "report": "shipments",
        "period": REPORT_DATE,
        "tenant": tenant,
        "q": "3",
        "subscriber": "3",
        "consumer": "billing",
        "state": "unknown",
        "verdict": "sent",
        "as": "sent",
        "fingerprint": "none",
        "finding": finding_id,
        "findings": [finding_id],
    }


@pytest.fixture
def console(project, start_console):
    create_failure_scenario(project, "acme", "zenith")
    for tenant in ("acme", "zenith"):
        project.write_file("list.csv", f"email,tenant\ns2@{tenant}.test,{tenant}\n")
        assert project.run_cli("suppress", "import", project.root / "list.csv").exit_code == 0
    assert project.run_cli("pause", "--tenant", "zenith").exit_code == 0
    return start_console(project)


def test_every_route_is_authorized_and_only_sign_in_and_readiness_are_anonymous():
    assert all(isinstance(route, AuthorizedRoute) for route in ROUTES)
    assert {get_label(route) for route in ROUTES if route.required_permission is None} == ANONYMOUS_ROUTE_LABELS
    assert max(Counter(map(get_label, ROUTES)).values()) == 1


def test_route_without_a_permission_cannot_be_defined():
    with pytest.raises(TypeError, match="/new must declare its permission"):
        create_authorized_router().get("/new")(lambda: None)


@pytest.mark.slow
def test_every_route_rejects_a_missing_token_and_the_wrong_role(console):
    values, initial_state = build_parameter_values(console, "acme"), console.project.list_runs()
    for unauthenticated_client in (console.create_client(), console.create_client("rf_wrong")):
        for route in PROTECTED_ROUTES:
            response = request_route(unauthenticated_client, route, values)
            assert response.status_code == 401 or response.headers.get("location", "").startswith("/sign-in"), (
                get_label(route)
            )
            assert "s3@" not in response.text

    def list_forbidden_labels(role):
        client = console.create_api_client(role)
        return {
            get_label(route) for route in PROTECTED_ROUTES if request_route(client, route, values).status_code == 403
        }

    all_labels = set(map(get_label, PROTECTED_ROUTES))
    assert list_forbidden_labels("emit") == all_labels - {"POST /api/events", "POST /api/events/cancel"}
    assert list_forbidden_labels("monitor") == all_labels - {"GET /metrics"}
    assert all_labels - list_forbidden_labels("application") == {
        "GET /api/choices",
        "GET /api/subscription",
        "POST /api/subscription",
        "POST /api/subscription/links",
        "POST /subscriber/subscription",
    }
    operator_post_labels = {
        get_label(route)
        for route in PROTECTED_ROUTES
        if "POST" in route.methods and route.path not in SUPPORT_ALLOWED_POST_PATHS
    }
    assert list_forbidden_labels("support") == operator_post_labels | {
        f"GET {path}" for path in SUPPORT_FORBIDDEN_GET_PATHS
    }
    assert console.project.list_runs() == initial_state


@pytest.mark.slow
def test_tenant_token_cannot_read_or_change_another_tenant(console):
    project, tenant_client = console.project, console.create_api_client("operator", "acme")
    acme_values, zenith_values = build_parameter_values(console, "acme"), build_parameter_values(console, "zenith")

    def get_zenith_state():
        health = project.run_cli_json("health")
        pauses = [pause for pause in health["pauses"] if pause["tenant"] != "acme"]
        acknowledged = [finding["acknowledged"] for finding in health["findings"]]
        return (
            project.list_runs("--tenant", "zenith"),
            project.run_cli_json("audit", "--tenant", "zenith"),
            pauses,
            acknowledged,
        )

    initial_state = get_zenith_state()
    for route in PROTECTED_ROUTES:
        response = request_route(tenant_client, route, zenith_values)
        assert response.status_code < 500 and "@zenith.test" not in response.text, get_label(route)
        if "{" in route.path:
            assert response.status_code == 404, get_label(route)
    for route in sorted(PROTECTED_ROUTES, key=get_label):
        for values in (acme_values | {"tenant": ""}, acme_values):
            response = request_route(tenant_client, route, values)
            assert "zenith" not in response.text and zenith_values["key"] not in response.text, get_label(route)
            assert response.status_code < (400 if "GET" in route.methods else 500) or route.path == "/metrics", (
                get_label(route)
            )
    assert get_zenith_state() == initial_state
    assert tenant_client.get("/metrics").status_code == 403


def test_every_form_requires_the_csrf_token(console):
    values, browser_client = build_parameter_values(console, "acme"), console.create_browser_client()
    statuses = {
        get_label(route): request_route(browser_client, route, values).status_code
        for route in PROTECTED_ROUTES
        if "POST" in route.methods
    }
    assert statuses == dict.fromkeys(statuses, 403)


@pytest.mark.slow
def test_no_route_returns_a_server_error_for_invalid_input(console):
    client, valid_values = console.create_api_client(), build_parameter_values(console, "acme")
    for invalid_value in ("\0", "'\"<%_\\", "9" * 30, "x" * 600):
        for route in PROTECTED_ROUTES:
            values = {
                key: value if f"{{{key}}}" in route.path else invalid_value for key, value in valid_values.items()
            }
            assert (
                request_route(client, route, values | {"after": invalid_value, "until": invalid_value}).status_code
                < 500
            ), (get_label(route), invalid_value)

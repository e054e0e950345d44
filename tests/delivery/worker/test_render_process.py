"""The subprocess that composes slow messages."""

import asyncio
import os
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from core.errors import RenderError
from delivery.message.composer import MessageRequest
from delivery.worker import render_process
from delivery.worker.render_process import RenderProcess, RenderProcessError, RenderProcessPool, RenderRequest
from operations.authoring.context import open_preview_context
from reports.project import load_project
from reports.rendering.loading.template_set import TemplateSet
from scheduler.periods.selection import parse_selection
from tests.reports.helpers import parse_raw_mail, write_body_templates
from tests.support.project import REPORT_DATE


@pytest.fixture
def build_request(sqlite_project):
    """Return a function that builds a request for tenant `acme` or `bolt`, whose mail text is the tenant's id."""
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(1, "acme")
    sqlite_project.add_sellers(1, "bolt")
    write_body_templates(sqlite_project, txt="{{ tenant.id }}")

    def build_tenant_request(tenant_id):
        with open_preview_context(load_project(sqlite_project.root)) as context:
            report = context.project.get_report("shipments")
            [tenant] = context.list_tenants(report, tenant_id)
            with context.open_snapshot(report, tenant, parse_selection(REPORT_DATE)) as snapshot:
                subscriber = snapshot.find_subscriber("1")
                return RenderRequest(
                    frozen_edition=snapshot.frozen_edition,
                    templates=snapshot.templates,
                    message_request=MessageRequest(
                        key=bytes(32),
                        subscriber_id=subscriber.id,
                        address=subscriber.address,
                        fields=subscriber.fields,
                        content_chunks=snapshot.get_content_chunks(subscriber.owners),
                        date_header=datetime.now(UTC),
                    ),
                    timeout_seconds=30,
                )

    return build_tenant_request


@pytest.fixture
def render_text():
    """Return a function that sends a request to one `RenderProcess`, and returns the text of the message."""
    process = RenderProcess()
    with asyncio.Runner() as runner:
        yield lambda request: parse_raw_mail(runner.run(process.compose_message(request)).content).get_content()
        runner.run(process.close())


def test_cached_edition_follows_the_requests_and_is_resent_after_a_crash(build_request, render_text):
    tenant_ids = ["acme", "acme", "bolt", "bolt", "acme"]
    requests = {tenant_id: build_request(tenant_id) for tenant_id in set(tenant_ids)}
    assert [render_text(requests[tenant_id]) for tenant_id in tenant_ids] == tenant_ids
    with pytest.raises(RenderProcessError):
        render_text(replace(requests["acme"], timeout_seconds=0))
    assert render_text(requests["acme"]) == "acme"


def test_cached_templates_follow_the_requests(build_request, render_text):
    request = build_request("acme")
    other_request = replace(request, templates=TemplateSet("other", request.templates.files | {"body.txt": "other"}))
    texts = [render_text(item) for item in (request, other_request, other_request, request)]
    assert texts == ["acme", "other", "other", "acme"]


@pytest.mark.slow
def test_pool_starts_a_process_only_for_a_concurrent_request(build_request, monkeypatch):
    request, processes = build_request("acme"), []
    monkeypatch.setattr(render_process, "RenderProcess", lambda: processes.append(RenderProcess()) or processes[-1])

    async def count_processes():
        pool = RenderProcessPool()
        try:
            for _ in range(3):
                await pool.compose_message(request)
            sequential_count = len(processes)
            await asyncio.gather(*(pool.compose_message(request) for _ in range(3)))
            return sequential_count, len(processes)
        finally:
            await pool.close()

    assert asyncio.run(count_processes()) == (1, 3)


def test_unexpected_exception_is_a_render_error_and_not_a_crash(build_request, render_text):
    request = build_request("acme")
    with pytest.raises(RenderError):
        render_text(replace(request, frozen_edition=b"not an edition"))
    assert render_text(request) == "acme"


def test_user_packages_on_pythonpath_do_not_shadow_the_installed_ones(
    build_request, render_text, tmp_path, monkeypatch
):
    user_directory = tmp_path / "user-packages"
    for package_name in ("delivery", "reports", "core"):
        (user_directory / package_name).mkdir(parents=True)
        (user_directory / package_name / "__init__.py").write_text("raise ImportError('the user package was imported')")
    monkeypatch.setenv("PYTHONPATH", str(user_directory), prepend=os.pathsep)
    assert render_text(build_request("acme")) == "acme"


def test_only_a_spreadsheet_with_many_rows_is_rendered_in_a_subprocess(sqlite_project, monkeypatch):
    subscriber_ids, compose_message = [], RenderProcessPool.compose_message

    def record_request(pool, request):
        subscriber_ids.append(request.message_request.subscriber_id)
        return compose_message(pool, request)

    monkeypatch.setattr(RenderProcessPool, "compose_message", record_request)
    sqlite_project.configure_report(data={"shipments": {"attach": ["xlsx"]}})
    sqlite_project.add_sellers(2)
    sqlite_project.add_shipments(*(("acme", 2, f"item {index}", f"{REPORT_DATE} 13:00:00") for index in range(30)))
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 2}
    assert subscriber_ids == ["2"]

"""Measure the subscriber's page and archive, one request at a time, for different subscribers of a large tenant."""

import os
import re
import time
from contextlib import suppress
from statistics import median
from unittest.mock import patch

import httpx2

from ledger.admin.audit_log import Actor
from ledger.subscribers.subscriptions import Subscription
from operations.context import open_app_context
from operations.subscriber_page.application_links import create_subscriber_links
from reports.project import load_project
from tests.support.postgres import find_unused_port
from tests.support.project import wait_until

_SELLER_COUNT = 10_000
_VISITOR_COUNT = 40


def measure_subscriber_page(environment):
    project, port = environment.create_project(_SELLER_COUNT), find_unused_port()
    base_url = f"http://127.0.0.1:{port}"
    project.variables |= {"REPORTFAN_PUBLIC__URL": base_url, "REPORTFAN_PUBLIC__PORT": str(port)}
    project.add_report_settings(top_level="archive = true\nchoices.at = true")
    project.measure_replayed_send()
    visitor_links = _create_links(project)
    durations_by_label = {}

    def measure_request(label, method, url, **options):
        started_at = time.perf_counter()
        response = client.request(method, url, **options)
        durations_by_label.setdefault(label, []).append(time.perf_counter() - started_at)
        assert response.status_code < httpx2.codes.BAD_REQUEST, f"{label}: status {response.status_code}"
        return response

    with project.run_service("--role", "public"), httpx2.Client(trust_env=False) as client:
        wait_until(lambda: _is_serving(client, base_url))
        for links in visitor_links:
            measure_request("the page", "GET", links.page_url)
            choice = {"report": "shipments", "at": "18:00"}
            measure_request("choosing an hour", "POST", f"{links.page_url}?form=subscription", data=choice)
            archive_html = measure_request("the archive's list", "GET", links.archive_url).text
            key = re.search(r'/([0-9a-f]{64})"', archive_html)[1]
            measure_request("an archived mail", "GET", f"{links.archive_url}/{key}")
    for label, durations in durations_by_label.items():
        yield f"{label}, {_SELLER_COUNT:,} sellers", f"{median(durations) * 1000:.1f} ms (median)"


def _create_links(project):
    seller_ids = range(1, _SELLER_COUNT, _SELLER_COUNT // _VISITOR_COUNT)
    subscriptions = (Subscription("acme", "shipments", str(seller_id)) for seller_id in seller_ids)
    with patch.dict(os.environ, project.variables), open_app_context(load_project(project.directory)) as context:
        return [create_subscriber_links(context, subscription, Actor("benchmark")) for subscription in subscriptions]


def _is_serving(client, base_url):
    with suppress(httpx2.ConnectError):
        return client.get(f"{base_url}/healthz").is_success
    return False

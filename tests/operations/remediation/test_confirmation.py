"""Applying a plan by its fingerprint, through the API."""

from contextlib import closing

import pytest

from tests.console.web.helpers import ConsoleServer
from tests.support.project import REPORT_DATE


@pytest.mark.parametrize("operation", ["replay", "revise"])
def test_plan_is_applied_only_with_current_fingerprint(sqlite_project, operation):
    sqlite_project.add_sellers(2)
    if operation == "revise":
        sqlite_project.replay_period()
        sqlite_project.run_worker_once()
        sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed'")
    with closing(ConsoleServer(sqlite_project)) as console:
        client = console.create_api_client()

        def post_apply(fingerprint):
            return client.post(f"/api/{operation}/apply", json=selection | {"fingerprint": fingerprint})

        selection = {"report": "shipments", "period": REPORT_DATE}
        stale_fingerprint = client.post(f"/api/{operation}/plan", json=selection).json()["fingerprint"]
        sqlite_project.execute_sql("DELETE FROM sellers WHERE id = 2")
        assert post_apply(stale_fingerprint).status_code == 409

        current_fingerprint = client.post(f"/api/{operation}/plan", json=selection).json()["fingerprint"]
        result = post_apply(current_fingerprint).json()
        assert (result["applied"], result["plan"]["newly_queued"]) == (True, 1)

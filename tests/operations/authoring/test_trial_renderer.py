"""`preview --all` on several cores."""

import pytest

from operations.authoring import trial_renderer
from tests.reports.helpers import write_body_templates
from tests.support.project import REPORT_DATE


@pytest.mark.slow
def test_subprocesses_give_the_results_of_one_process(sqlite_project, monkeypatch):
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(30)
    sqlite_project.add_sellers(3, "bolt")
    write_body_templates(sqlite_project, txt="{{ 'x' * (1000 // (subscriber.id|int % 20)) }}")
    arguments = ("preview", "shipments", "--all", "--period", REPORT_DATE, "--json")
    expected_results = sqlite_project.run_cli(*arguments).json

    monkeypatch.setattr(trial_renderer, "_MAX_IN_PROCESS_SECONDS", 0)
    monkeypatch.setattr(trial_renderer, "count_usable_cpus", lambda: 2)
    monkeypatch.setattr(trial_renderer, "MessageComposer", None)  # only a subprocess can now render
    results = sqlite_project.run_cli(*arguments).json
    assert results == expected_results
    assert [(result["to_send"], result["errors"]) for result in results] == [(29, 1), (3, 0)]

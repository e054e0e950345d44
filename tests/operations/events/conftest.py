import shutil

import pytest

from tests.operations.events.helpers import configure_event_report


@pytest.fixture(autouse=True)
def use_event_report(request):
    """Give each project fixture three sellers, and replace its daily report with the event report `updates`."""
    for fixture_name in {"project", "sqlite_project", "postgres_project"}.intersection(request.fixturenames):
        project = request.getfixturevalue(fixture_name)
        shutil.rmtree(project.root / "reports/shipments")
        project.add_sellers(3)
        configure_event_report(project)

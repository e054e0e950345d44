"""Shared fixtures. A test that takes `project`, `ledger` or `ledger_url` runs on both SQLite and PostgreSQL."""

import os
import secrets
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ledger.db.connection import Ledger
from ledger.db.restore_detection import mark_ledger_authoritative
from ledger.db.schema import migrate_ledger, open_ledger
from tests.support import postgres
from tests.support.cloud import isolate_cloud_sdks
from tests.support.project import REPOSITORY_ROOT, ProjectFixture
from tests.support.relay import RecordingRelay

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["PYTHONPATH"] = str(REPOSITORY_ROOT)
for variable in [name for name in os.environ if name.startswith("REPORTFAN_")]:
    del os.environ[variable]  # they belong to a real project


# These packages contain no ledger SQL, so `make test` runs their tests on SQLite alone.
_DATABASE_INDEPENDENT_DIRECTORIES = ("tests/console/", "tests/operations/", "tests/scheduler/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        uses_postgres = hasattr(item, "callspec") and item.callspec.params.get("ledger_url") == "postgres"
        if uses_postgres and item.nodeid.startswith(_DATABASE_INDEPENDENT_DIRECTORIES):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def session_state_directory(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Make each test a host of its own, because all ledgers that are copied from a template have the same id."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "states" / secrets.token_hex(8)))


@pytest.fixture(scope="session", autouse=True)
def isolated_cloud_sdks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate_cloud_sdks(monkeypatch)
        yield


@pytest.fixture(scope="session")
def cluster():
    if not postgres.find_postgres_bin_directory():
        pytest.skip(postgres.POSTGRES_INSTALL_HINT)
    with postgres.run_postgres_cluster(fsync="off", max_connections=300, timezone="Pacific/Auckland") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres_template(cluster):
    name = cluster.create_database()
    with Ledger(cluster.get_url(name)) as ledger:
        migrate_ledger(ledger)
    return name


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "ledger.db"
    with Ledger(f"sqlite:///{path}") as ledger:
        migrate_ledger(ledger)
    return path


@pytest.fixture
def sqlite_url(sqlite_template, tmp_path):
    return f"sqlite:///{Path(shutil.copy(sqlite_template, tmp_path))}"


@pytest.fixture
def postgres_url(cluster, postgres_template):
    name = cluster.create_database(postgres_template)
    with Ledger(cluster.get_url(name)) as clone:
        clone.write(mark_ledger_authoritative)
    yield cluster.get_url(name)
    cluster.execute_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def ledger(ledger_url):
    with open_ledger(ledger_url) as ledger:
        yield ledger


@pytest.fixture
def relay():
    with RecordingRelay() as relay:
        yield relay


def _open_project(tmp_path, url, relay):
    project = ProjectFixture(tmp_path / "project", url, relay)
    yield project
    project.close()


@pytest.fixture
def project(tmp_path, ledger_url, relay):
    yield from _open_project(tmp_path, ledger_url, relay)


@pytest.fixture
def sqlite_project(tmp_path, sqlite_url, relay):
    yield from _open_project(tmp_path, sqlite_url, relay)


@pytest.fixture
def postgres_project(tmp_path, postgres_url, relay):
    yield from _open_project(tmp_path, postgres_url, relay)

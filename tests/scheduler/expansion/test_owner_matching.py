"""Owners whose text differs, and a `tenant` column in a project without tenants."""

import pytest

from tests.support.project import REPORT_DATE

UUID_TEXT = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def configure_typed_owners(project, cluster, subscriber_owners, row_owners):
    """Read from PostgreSQL. Subscriber N has the Nth SQL expression of `subscriber_owners`, and row N likewise."""
    database = cluster.create_database()
    cluster.execute_sql("CREATE EXTENSION citext", database)
    project.configure(sources={"default": cluster.get_url(database)})
    for name, columns, owners in (
        ("subscribers", "id, owner, 's' || id || '@acme.test' AS email, '' AS name", subscriber_owners),
        ("shipments", "id AS item, owner AS seller_id", row_owners),
    ):
        values = ", ".join(f"({number}, {owner})" for number, owner in enumerate(owners, 1))
        query = f"SELECT 'acme' AS tenant, {columns} FROM (VALUES {values}) AS source (id, owner)"
        project.write_file(f"reports/shipments/{name}.sql", query)


def send_and_get_items(project):
    project.replay_period()
    project.run_worker_once()
    return {mail.recipients[0]: mail.text.partition(": ")[2] for mail in project.relay.mails}


@pytest.mark.parametrize(
    ("subscriber_owner", "row_owner"),
    [
        ("CAST('ab' AS char(6))", "'ab'"),
        ("'ab'", "CAST('ab' AS char(6))"),
        ("CAST('ab' AS char(4))", "CAST('ab' AS char(6))"),
        ("CAST('Ab' AS citext)", "CAST('aB' AS citext)"),
        (f"upper('{UUID_TEXT}')", f"CAST('{UUID_TEXT}' AS uuid)"),
        (f"CAST('{UUID_TEXT}' AS uuid)", f"upper('{UUID_TEXT}')"),
    ],
)
def test_owners_match_where_their_types_make_them_equal(sqlite_project, cluster, subscriber_owner, row_owner):
    configure_typed_owners(sqlite_project, cluster, [subscriber_owner], [row_owner])
    assert send_and_get_items(sqlite_project) == {"s1@acme.test": "[1]"}
    assert sqlite_project.list_runs()[0]["reason"] is None


def test_each_spelling_of_a_citext_owner_gets_each_row_once(sqlite_project, cluster):
    owners = [f"CAST('{text}' AS citext)" for text in ("ab", "AB", "cd")]
    configure_typed_owners(sqlite_project, cluster, owners, owners)
    path = sqlite_project.root / "reports/shipments/subscribers.sql"
    path.write_text(f"{path.read_text()} UNION ALL SELECT 'acme', 1, 'Ab', 's1@acme.test', ''")
    assert send_and_get_items(sqlite_project) == {
        "s1@acme.test": "[1] [2]",
        "s2@acme.test": "[1] [2]",
        "s3@acme.test": "[3]",
    }


def test_citext_does_not_match_text_in_another_case(sqlite_project, cluster):
    configure_typed_owners(sqlite_project, cluster, ["CAST('ab' AS citext)"], ["'AB'"])
    assert send_and_get_items(sqlite_project) == {}
    assert "only in case" in sqlite_project.list_runs()[0]["reason"]


@pytest.mark.parametrize("second_tenant_table", ["sellers", "shipments"])
def test_second_tenant_fails_run_of_project_without_tenants(sqlite_project, second_tenant_table):
    sqlite_project.configure(tenants=None)
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT *, id AS owner FROM sellers")
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT * FROM shipments")
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql(f"INSERT INTO {second_tenant_table} VALUES ('beta', 1, 's1@acme.test', '')")
    assert "a row of a second tenant" in sqlite_project.replay_period()["runs"][0]["error"]
    assert sqlite_project.list_runs()[0]["state"] == "failed"

    sqlite_project.execute_sql(f"DELETE FROM {second_tenant_table} WHERE tenant = 'beta'")
    assert send_and_get_items(sqlite_project) == {"s1@acme.test": f"[acme-1-{REPORT_DATE}]"}

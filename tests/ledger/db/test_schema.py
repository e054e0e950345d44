"""The migrations and `ledger.tables` define the same schema."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

import migrations
from ledger.db.connection import Ledger
from ledger.db.schema import open_ledger
from ledger.tables import metadata


def describe_tables(connection, schema):
    """Return the details of each table that Alembic's comparison ignores."""
    inspector = inspect(connection)
    return {
        table: {
            "checks": {check["name"]: check["sqltext"] for check in inspector.get_check_constraints(table, schema)},
            "indexes": {
                index["name"]: {name: str(value) for name, value in index["dialect_options"].items()}
                for index in inspector.get_indexes(table, schema)
            },
            "columns": [
                (column["name"], str(column["type"]), column["default"] is None)
                for column in inspector.get_columns(table, schema)
            ],
            "primary_key": inspector.get_pk_constraint(table, schema)["constrained_columns"],
        }
        for table in metadata.tables
    }


@pytest.mark.slow
def test_migrated_tables_equal_tables_created_from_metadata(ledger_url):
    def compare_tables(transaction):
        connection, schema = transaction.connection, transaction.dialect.schema
        migrated_tables = describe_tables(connection, schema)
        assert set(inspect(connection).get_table_names(schema)) == {*metadata.tables, "alembic_version"}
        for view in inspect(connection).get_view_names(schema):
            connection.execute(text(f"DROP VIEW {view}"))
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert describe_tables(connection, schema) == migrated_tables

    with Ledger(ledger_url) as ledger:
        ledger.write(compare_tables)


def test_alembic_autogenerate_finds_no_differences(sqlite_url):
    def list_differences(transaction):
        context = MigrationContext.configure(transaction.connection, opts={"compare_type": False})
        return compare_metadata(context, metadata)

    with open_ledger(sqlite_url) as ledger:
        assert ledger.read(list_differences) == []


def test_format_list_matches_alembic_revisions():
    revisions = ScriptDirectory(migrations.__path__[0]).walk_revisions()
    assert tuple(reversed([revision.revision for revision in revisions])) == migrations.FORMATS

"""The Alembic environment. It runs the revisions in the transaction that `ledger.db.schema` has opened."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], version_table_schema=attributes["schema"])
context.run_migrations()

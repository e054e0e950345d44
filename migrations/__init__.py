"""Alembic revisions of the ledger."""

# Every revision, oldest first. Listed here so that checking a ledger's format need not load Alembic.
FORMATS = ("0001", "0002")

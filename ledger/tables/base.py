"""The metadata object, defaults and index helper that all table modules share."""

from sqlalchemy import Index, MetaData, text

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "ix": "%(table_name)s_%(column_0_N_name)s_ix",
        "ck": "%(table_name)s_%(constraint_name)s_ck",
    }
)

ZERO_DEFAULT = text("0")
# For small tables of short-lived rows: vacuum by absolute dead row count, and skip truncation, which locks the table.
HIGH_CHURN_STORAGE_PARAMETERS = {
    "autovacuum_vacuum_scale_factor": 0,
    "autovacuum_vacuum_threshold": 1000,
    "vacuum_truncate": "false",
}


def build_partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))

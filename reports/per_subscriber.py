"""`[per_subscriber]` of `report.toml`: the options that each subscriber's own row chooses."""

from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from config.fields import SettingsSection

_VISIBLE_COLUMNS = ("id", "email", "name", "owner", "tenant", "locale")  # pages and commands show these

ColumnName = Annotated[str, StringConstraints(min_length=1)]


class PerSubscriberDefinition(SettingsSection):
    """Each field is an option, and its value names the subscriber column that holds it.

    A column has a special meaning only if it is named here. The field names are frozen in editions.
    """

    every: ColumnName | None = None
    at: ColumnName | None = None
    timezone: ColumnName | None = None
    cc: ColumnName | None = None
    bcc: ColumnName | None = None
    deliver_to: ColumnName | None = None
    reply_to: ColumnName | None = None
    attach: ColumnName | None = None
    pdf_password: ColumnName | None = None

    @property
    def column_names(self) -> dict[str, str]:
        """The column of each option that is set, as it is spelled in `report.toml`."""
        return {option: column_name for option, column_name in self if column_name}

    @model_validator(mode="after")
    def _validate_password_column(self) -> Self:
        other_columns = (name.lower() for option, name in self.column_names.items() if option != "pdf_password")
        if self.pdf_password and self.pdf_password.lower() in (*_VISIBLE_COLUMNS, *other_columns):
            raise ValueError(
                f"`pdf_password` cannot name the column {self.pdf_password!r}, whose values are shown. Give the "
                "password a column of its own"
            )
        return self

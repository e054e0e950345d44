"""The keys of `reportfan.toml` and `report.toml`, from which the environment variables are derived."""

from typing import Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel

from config.settings import Settings
from reports.definition import ReportDefinition
from tests.contracts.snapshots import assert_snapshot_is_subset


def list_keys(annotation, path=()):
    """Yield the dotted path of each key below `annotation`, and the choices of each `Literal`."""
    if isinstance(annotation, TypeAliasType):
        yield from list_keys(annotation.__value__, path)
    elif get_origin(annotation) is Literal:
        yield from (f"{'.'.join(path)} = {choice}" for choice in get_args(annotation))
    elif get_origin(annotation) is dict:
        yield from list_keys(get_args(annotation)[1], (*path, "*"))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            field_path = (*path, field.validation_alias or name)
            yield ".".join(field_path)
            yield from list_keys(field.annotation, field_path)
    else:
        for argument in get_args(annotation):
            yield from list_keys(argument, path)


def test_configuration_keys():
    keys = {"reportfan.toml": set(list_keys(Settings)), "report.toml": set(list_keys(ReportDefinition))}
    assert_snapshot_is_subset("settings", keys)


def test_environment_variable_prefix_delimiter_and_file_suffix(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("ledger-url", sqlite_project.ledger_url)
    sqlite_project.configure(ledger="sqlite:///missing.db")
    monkeypatch.setenv("REPORTFAN_LEDGER_FILE", "ledger-url")
    monkeypatch.setenv("REPORTFAN_MAIL__FROM", "environment@shop.test")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert [mail.message["From"] for mail in sqlite_project.relay.mails] == ["environment@shop.test"]

"""Settings from environment variables, and the rejection of variables that nearly name a setting."""

import os
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, cast

from pydantic import BaseModel
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from config.fields import iter_setting_names
from core.errors import ProjectError
from core.text import find_closest_name

ENV_PREFIX = "REPORTFAN_"

_DELIMITER = "__"
_LEDGER_FILE_VARIABLE = f"{ENV_PREFIX}LEDGER_FILE"
_SOURCE_SHORTHAND_PATTERN = re.compile(r"^reportfan_sources__(?!.*(?:__|_file$)).+")
_MIN_SIMILARITY = 0.8
# Kubernetes and Docker links define variables for each service, here any whose name starts with "reportfan".
_SERVICE_LINK_NAME_PATTERN = re.compile(
    r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)"
)
_SERVICE_LINK_URL_PATTERN = re.compile(r"(tcp|udp|sctp)://\S+")


def read_environment(model: type[BaseModel]) -> dict[str, Any]:
    """Return the values that the environment sets for `model`. Raise `ProjectError` for a near miss of a setting."""
    variables = _get_setting_variables()
    if not variables:
        return {}
    setting_names = [*iter_setting_names(model), "ledger_file"]
    for name in variables:
        if suggestion := _find_intended_variable(name, setting_names):
            raise ProjectError(f"The variable {name} is not a setting. Did you mean {suggestion}?")
    source = EnvSettingsSource(
        cast(type[BaseSettings], model), case_sensitive=False, env_prefix=ENV_PREFIX, env_nested_delimiter=_DELIMITER
    )
    # `SOURCES__NAME` is read as `SOURCES__NAME__URL`, so that it can be combined with the source's other settings.
    source.env_vars = {
        _SOURCE_SHORTHAND_PATTERN.sub(r"\g<0>__url", name.lower()): value for name, value in variables.items()
    }
    try:
        values = source()
    except SettingsError as error:
        raise ProjectError(f"The environment has a wrong {ENV_PREFIX} variable: {error}.") from None
    if ledger_file := os.environ.get(_LEDGER_FILE_VARIABLE):
        values["ledger_file"] = ledger_file
    return values


def _get_setting_variables() -> dict[str, str]:
    """Return the variables with the prefix, except service links."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith(ENV_PREFIX) and not _is_service_link(name, value)
    }


def _is_service_link(name: str, value: str) -> bool:
    """Only the value distinguishes the link `REPORTFAN_WEB_PORT` from a misspelled `REPORTFAN_WEB__PORT`."""
    is_url = name.endswith("_PORT") and _SERVICE_LINK_URL_PATTERN.fullmatch(value)
    return bool(is_url or _SERVICE_LINK_NAME_PATTERN.fullmatch(name))


def _find_intended_variable(variable_name: str, setting_names: Collection[str]) -> str | None:
    """Return the variable that `variable_name` nearly is, or None if it is valid or unlike every setting.

    A key below a valid table is not checked here, because validation rejects an unknown one.
    """
    name = variable_name.lower().removeprefix(ENV_PREFIX.lower())
    table_names = {setting.partition(".")[0] for setting in setting_names if "." in setting} | {"sources"}
    if ("." not in name and name in setting_names) or name.partition(_DELIMITER)[0] in table_names:
        return None

    settings_by_spelling = {_remove_separators(setting): setting for setting in setting_names}
    key_counts = Counter(setting.rpartition(".")[2] for setting in setting_names)
    for setting in setting_names:  # a key that only one table has, with the table omitted
        if key_counts[key := setting.rpartition(".")[2]] == 1:
            settings_by_spelling.setdefault(_remove_separators(key), setting)
    first_word, _, other_words = re.sub(r"[\W_]+", "_", name).strip("_").partition("_")

    if spelling := find_closest_name(_remove_separators(name), settings_by_spelling, min_similarity=_MIN_SIMILARITY):
        intended_setting = settings_by_spelling[spelling]
    elif table_name := find_closest_name(first_word, table_names, min_similarity=_MIN_SIMILARITY):
        intended_setting = f"{table_name}.{other_words}"
    elif _DELIMITER in name and first_word in setting_names:
        intended_setting = first_word
    else:
        return None
    return ENV_PREFIX + intended_setting.upper().replace(".", _DELIMITER)


def _remove_separators(name: str) -> str:
    return re.sub(r"[\W_]", "", name)

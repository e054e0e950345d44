"""The schema of `[destinations.NAME]`: a file store, a chat channel or a webhook that reports are delivered to."""

import re
from datetime import timedelta
from string import Formatter
from typing import Annotated, Any, Literal, Self, override
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, ValidationInfo, model_validator

from config.dispatch import AwsSettings, DispatchSettings, reject_inapplicable_settings
from config.fields import (
    PositiveDuration,
    Secret,
    SecureUrl,
    SettingsFilePath,
    is_secure_url,
    read_text_file,
    resolve_settings_path,
)
from core.errors import ProjectError
from core.routes import DESTINATION_ROUTE_PREFIX
from core.text import suggest_name

MAIL_DESTINATION = "mail"  # in `deliver_to`, it stands for the tenant's relay

DEFAULT_PATH_TEMPLATE = "{tenant}/{report}/{period}/{subscriber}-{short_key}/{file_name}"
PATH_PLACEHOLDERS = (
    *("tenant", "report", "period", "year", "month", "day", "edition"),
    *("subscriber", "key", "short_key", "file_name"),
)
SLACK_URL_PATTERN = r"hooks\.slack(?:-gov)?\.com/services/"
TEAMS_CONNECTOR_URL_PATTERN = r"[\w.-]+\.webhook\.office\.com/"
TEAMS_WORKFLOW_URL_PATTERN = r"[\w.-]+\.(?:logic\.azure|api\.powerplatform)\.(?:com|us)[:/]"

type DestinationType = Literal["file", "s3", "sftp", "slack", "teams", "webhook"]

FILE_STORE_TYPES = ("file", "s3", "sftp")
_TYPES_BY_URL_PATTERN = {
    **{f"{scheme}:": scheme for scheme in FILE_STORE_TYPES},
    f"https://{SLACK_URL_PATTERN}": "slack",
    f"https://(?:{TEAMS_CONNECTOR_URL_PATTERN}|{TEAMS_WORKFLOW_URL_PATTERN})": "teams",
}
_SETTING_NAMES_BY_TYPE = {
    "file": {"path", "eml"},
    "s3": {"path", "eml", "ca_file", "api_url", *AwsSettings.model_fields},
    "sftp": {"path", "eml", "password", "private_key", "host_key", "known_hosts_file"},
    "slack": {"ca_file"},
    "teams": {"ca_file"},
    "webhook": {"ca_file", "secret"},
}
_DEFAULT_RATES = {"slack": "1/s", "teams": "4/s"}  # the services' limits for one webhook
_FILE_URL_EXAMPLES = {"file": "file:///srv/archive", "s3": "s3://bucket/prefix", "sftp": "sftp://user@host/directory"}
_UNLIMITED_WINDOW = timedelta(days=100 * 365)


def get_destination_queue_name(destination_name: str) -> str:
    """Return the name that stands in the place of a relay's in the queue, outages, rate limits and metrics."""
    return DESTINATION_ROUTE_PREFIX + destination_name


def _validate_name(name: str) -> str:
    if name == MAIL_DESTINATION:
        raise ValueError(f'the name "{MAIL_DESTINATION}" is reserved for the mail itself')
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError("the name must start with a lowercase letter, and have at most 40 of a-z, 0-9, _ and -")
    return name


def _validate_path_template(template: str) -> str:
    placeholders = []
    for _, name, format_spec, conversion in Formatter().parse(template):
        if name is None:
            continue
        if name not in PATH_PLACEHOLDERS or format_spec or conversion:
            hint = suggest_name(name, set(PATH_PLACEHOLDERS) - {name}) or f" Use {', '.join(PATH_PLACEHOLDERS)}"
            raise ValueError(f"has the unknown placeholder {{{name}}}, or gives it a format.{hint.removesuffix('?')}")
        placeholders.append(name)
    segments = template.split("/")
    if {"", ".", ".."} & set(segments) or re.search(r"[\x00-\x1f\\]|\{\{|\}\}", template):
        raise ValueError(
            f"must be a relative path with no `..`, backslash or double brace, like {DEFAULT_PATH_TEMPLATE}"
        )
    if "{file_name}" not in segments[-1]:
        raise ValueError("must have {file_name} in its last segment, because a delivery may have several files")
    return template


DestinationName = Annotated[str, AfterValidator(_validate_name)]


class DestinationSettings(DispatchSettings, AwsSettings):
    url: Secret
    type: DestinationType  # inferred from `url` if it is omitted
    timeout: PositiveDuration = timedelta(seconds=30)
    reply_timeout: PositiveDuration = timedelta(minutes=2)

    path: Annotated[str, AfterValidator(_validate_path_template)] = DEFAULT_PATH_TEMPLATE
    eml: bool = False
    api_url: SecureUrl | None = None  # of an S3-compatible store
    password: Secret | None = None
    private_key: Secret | None = None
    host_key: str | None = None
    known_hosts_file: SettingsFilePath | None = None
    secret: Secret | None = None  # signs a webhook's requests

    @property
    def is_archive(self) -> bool:
        """Whether it stores files."""
        return self.type in FILE_STORE_TYPES

    @property
    @override
    def idempotency_window(self) -> timedelta | None:
        return _UNLIMITED_WINDOW if self.is_archive else None

    def read_url(self) -> SplitResult:
        """Return the current URL. Raise `ProjectError`, which does not quote it, if it is unreadable or invalid."""
        try:
            return self._parse_url()
        except ValueError as error:
            raise ProjectError(f"{error}.") from None

    def _parse_url(self) -> SplitResult:
        text = self.url.get_secret_value()
        try:
            url = urlsplit(text)
            has_host = bool(url.hostname) and url.port != 0
        except ValueError:  # its message may quote the URL
            raise ValueError("`url` has an invalid host or port") from None
        if not self.is_archive:
            if not (has_host and is_secure_url(text)):
                raise ValueError("`url` must start with https://, file://, s3:// or sftp://")
            return url
        is_location_valid = not url.netloc and url.path.startswith("/") if self.type == "file" else has_host
        has_valid_login = bool(url.username) == (self.type == "sftp") and url.password is None
        if url.scheme != self.type or url.query or url.fragment or not (is_location_valid and has_valid_login):
            raise ValueError(f"`url` must have the form {_FILE_URL_EXAMPLES[self.type]}, with no password or query")
        return url

    @model_validator(mode="before")
    @classmethod
    def _apply_type_defaults(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict):
            return values
        destination_type = values.get("type") or _infer_type(values, info)
        default_rate = _DEFAULT_RATES.get(str(destination_type))
        return {"type": destination_type} | ({"rate": default_rate} if default_rate else {}) | values

    @model_validator(mode="after")
    def _validate_type_options(self) -> Self:
        if self.url.is_inline:
            self._parse_url()
        reject_inapplicable_settings(self, "type", _SETTING_NAMES_BY_TYPE)
        if self.type == "webhook" and not self.secret:
            raise ValueError('a webhook needs a `secret` to sign with; for a chat, set type = "slack" or "teams"')
        if self.type == "sftp" and not (self.password or self.private_key):
            raise ValueError("SFTP needs `password` or `private_key_file`")
        if self.host_key and self.known_hosts_file:
            raise ValueError("set `host_key` or `known_hosts_file`, not both")
        return self


def _infer_type(values: dict[str, Any], info: ValidationInfo) -> str:
    url = values.get("url", "")
    if "url_file" in values:
        try:
            url = read_text_file(resolve_settings_path(values["url_file"], info)).strip()
        except ProjectError as error:
            raise ValueError(f"{error} Set `type` if this process has no access to `url_file`") from None
    types = (name for pattern, name in _TYPES_BY_URL_PATTERN.items() if re.match(pattern, str(url), re.IGNORECASE))
    return next(types, "webhook")

"""The schema of `reportfan.toml`, and its loading with overrides from environment variables."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from config.branding import Branding
from config.destinations import (
    DestinationName,
    DestinationSettings,
    get_destination_queue_name,
)
from config.dispatch import AwsSettings, DispatchSettings, reject_inapplicable_settings
from config.dkim import DkimSettings
from config.environment import read_environment
from config.fields import (
    SECRET_FILE_SUFFIX,
    Duration,
    InputFormats,
    MailboxString,
    Port,
    PositiveDuration,
    Secret,
    SecureUrl,
    SettingsFilePath,
    SettingsSection,
    ZoneName,
    read_toml_file,
    require_encrypted_login,
    validate_settings,
)
from config.oidc import OidcSettings
from core.addresses import encode_idna_domain, normalize_address
from core.recipient_restriction import RecipientRestriction
from core.routes import DESTINATION_ROUTE_PREFIX

DEFAULT_NAME = "default"  # of the implicit tenant, relay and source

_MAX_RETURN_PATH_LOCAL_PART_LENGTH = 23  # of the 64 characters before the @, the signature takes 41
_SNS_TOPIC_PATTERN = re.compile(r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[\w-]+", re.ASCII)
_SETTING_NAMES_BY_TRANSPORT = {
    "smtp": {"host", "port", "security", "username", "password", "oauth", "helo", "provider", "return_path"},
    "ses": {"api_url", "provider", "return_path", *AwsSettings.model_fields},
    "graph": {"api_url", "username", "oauth"},
    "mailgun": {"api_url", "provider", "api_key", "domain"},
}

type ProviderName = Literal["ses", "sendgrid", "mailgun", "postmark", "resend"]
type RelayTransportName = Literal["smtp", "ses", "graph", "mailgun"]
type OnUnknownPolicy = Literal["hold", "resend"]


def _normalize_return_path(text: str) -> str:
    address, max_length = normalize_address(text), _MAX_RETURN_PATH_LOCAL_PART_LENGTH
    if not re.fullmatch(rf"[\w.-]{{1,{max_length}}}", address.partition("@")[0], re.ASCII):
        raise ValueError(f"needs at most {max_length} letters, digits, dots or dashes before the @")
    return address


def _validate_sns_topic(text: str) -> str:
    if not _SNS_TOPIC_PATTERN.fullmatch(text):
        raise ValueError("must be a topic's ARN, such as arn:aws:sns:eu-west-1:123456789012:mail-events")
    return text


def _normalize_base_url(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", url, re.ASCII):
        raise ValueError("must be a host and perhaps a plain path, such as https://mail.acme.example")
    return url.rstrip("/")


def _normalize_domain(text: str) -> str:
    return encode_idna_domain(text.strip().removeprefix("@"))


def _split_comma_list(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


BaseUrl = Annotated[SecureUrl, AfterValidator(_normalize_base_url)]
DomainName = Annotated[str, AfterValidator(_normalize_domain)]


class MailSettings(Branding):
    """`[mail]`: the sender, default branding, and recipient restrictions for staging environments."""

    sender: MailboxString | None = Field(default=None, alias="from")
    reply_to: MailboxString | None = None
    redirect_to: Annotated[str, AfterValidator(normalize_address)] | None = None
    allow_domains: Annotated[frozenset[DomainName], BeforeValidator(_split_comma_list), Field(min_length=1)] | None = (
        None
    )

    @property
    def restriction(self) -> RecipientRestriction:
        if self.redirect_to:
            return RecipientRestriction.REDIRECT_TO
        return RecipientRestriction.ALLOW_DOMAINS if self.allow_domains else RecipientRestriction.NONE

    def is_address_allowed(self, address: str) -> bool:
        return not self.allow_domains or normalize_address(address).rpartition("@")[2] in self.allow_domains

    def is_address_blocked(self, address: str) -> bool:
        """Return True if `allow_domains` prevents the mail for `address` from being sent, even as a redirect."""
        return not self.is_address_allowed(self.redirect_to or address)

    @model_validator(mode="after")
    def _validate_redirect(self) -> Self:
        if self.redirect_to and not self.is_address_allowed(self.redirect_to):
            raise ValueError("the domain of `redirect_to` is not in `allow_domains`")
        return self


class OAuthSettings(SettingsSection):
    """`[smtp.oauth]`: how to obtain access tokens for XOAUTH2 or Microsoft Graph."""

    token_url: SecureUrl
    client_id: str
    client_secret: Secret | None = None
    refresh_token: Secret | None = None  # None selects the client credentials grant
    scope: str | None = None


class RelayProviderSettings(SettingsSection):
    """The settings of a relay that concern its provider's bounces and webhooks."""

    provider: ProviderName | None = None
    return_path: Annotated[str, AfterValidator(_normalize_return_path)] | None = None
    webhook_secret: Secret | None = None  # SendGrid's verification key, Mailgun's signing key, Postmark's password
    configuration_set: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    sns_topic: Annotated[str, AfterValidator(_validate_sns_topic)] | None = None
    sns_url: BaseUrl | None = None  # overrides Amazon's endpoint for the topic's region

    @property
    def has_webhook(self) -> bool:
        return bool(self.webhook_secret or self.sns_topic)

    @model_validator(mode="after")
    def _validate_provider_options(self) -> Self:
        if self.webhook_secret and self.provider not in ("sendgrid", "mailgun", "postmark"):
            raise ValueError('`webhook_secret` needs provider = "sendgrid", "mailgun" or "postmark"')
        if (self.configuration_set or self.sns_topic or self.sns_url) and self.provider != "ses":
            raise ValueError('`configuration_set`, `sns_topic` and `sns_url` need provider = "ses"')
        return self


class RelaySettings(RelayProviderSettings, DispatchSettings, AwsSettings):
    """`[smtp]` and each `[relays.NAME]`."""

    transport: RelayTransportName = "smtp"
    host: str | None = None
    port: Port | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: Secret | None = None
    oauth: OAuthSettings | None = None
    helo: str | None = None
    api_url: BaseUrl | None = None  # overrides the provider's endpoint
    api_key: Secret | None = None
    domain: DomainName | None = None  # Mailgun's sending domain; None selects that of each sender

    @property
    def address(self) -> tuple[str, int]:
        return self.host or "", self.port or {"starttls": 587, "tls": 465, "none": 25}[self.security]

    @property
    @override
    def is_configured(self) -> bool:
        return bool(self.host) or self.transport != "smtp"

    @property
    @override
    def idempotency_window(self) -> timedelta | None:
        return timedelta(hours=24) if self.provider == "resend" else None

    @model_validator(mode="before")
    @classmethod
    def _infer_provider(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("transport") in ("ses", "mailgun"):
            return {"provider": values["transport"]} | values
        return values

    @model_validator(mode="after")
    def _validate_transport_options(self) -> Self:
        reject_inapplicable_settings(self, "transport", _SETTING_NAMES_BY_TRANSPORT)
        if self.transport in ("ses", "mailgun") and self.provider != self.transport:
            raise ValueError(f'provider = "{self.provider}" contradicts transport = "{self.transport}"')
        if self.transport == "mailgun" and not self.api_key:
            raise ValueError('transport = "mailgun" needs `api_key`')
        return self

    @model_validator(mode="after")
    def _validate_login(self) -> Self:
        if self.password and self.oauth:
            raise ValueError("set `password` or `oauth`, not both")
        if self.transport == "smtp" and (self.password or self.oauth) and not self.username:
            raise ValueError("a login needs `username`")
        if self.username and self.host:
            require_encrypted_login(self.host, self.security)
        return self


class DeliverySettings(SettingsSection):
    """`[delivery]`: worker leases and the retry policy."""

    lease: Annotated[PositiveDuration, Field(ge=timedelta(seconds=1))] = timedelta(seconds=60)
    retry_after: Duration = timedelta(minutes=1)
    retry_cap: Duration = timedelta(hours=4)
    attempts: PositiveInt = 10
    on_unknown: OnUnknownPolicy = "hold"


class SourceSettings(SettingsSection):
    """`[sources.NAME]`: a database that queries read."""

    url: Secret
    timezone: ZoneName = "UTC"  # of the timestamps that it stores without a zone


class SchedulerSettings(SettingsSection):
    """`[scheduler]`: how sources are read."""

    query_timeout: PositiveDuration = timedelta(minutes=10)
    readers: Annotated[int, Field(ge=1, le=64)] = 8
    tenants_every: PositiveDuration = timedelta(minutes=3)


class AlertSettings(SettingsSection):
    """`[alerts]`: where health changes are reported."""

    webhook: Secret | None = None
    to: Annotated[list[MailboxString], BeforeValidator(_split_comma_list)] = []
    heartbeat: Secret | None = None
    every: PositiveDuration = timedelta(seconds=30)


class WebSettings(SettingsSection):
    """`[web]`: the console and the API."""

    host: str = "127.0.0.1"
    port: Port = 8025
    url: str | None = None  # the console's external URL, if it is behind a proxy
    oidc: OidcSettings | None = None


class ImapSettings(SettingsSection):
    """`[evidence.imap]`: the mailbox that receives bounces and complaints."""

    host: str
    port: Port | None = None
    security: Literal["tls", "starttls", "none"] = "tls"
    username: str
    password: Secret
    ca_file: SettingsFilePath | None = None
    folder: Annotated[str, Field(pattern=r"^[ !#-\[\]-~]+$")] = "INBOX"
    every: PositiveDuration = timedelta(minutes=1)

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (993 if self.security == "tls" else 143)

    @model_validator(mode="after")
    def _validate_login(self) -> Self:
        require_encrypted_login(self.host, self.security)
        return self


class EvidenceSettings(SettingsSection):
    """`[evidence]`: the ingestion of bounces, complaints and delivery confirmations."""

    imap: ImapSettings | None = None
    # Whether a bounce must quote the signature of the original mail. If None, `operations.evidence.ingest` decides.
    signed_only: bool | None = None
    webhook_secret: Secret | None = None  # of the generic webhook
    keep_unmatched: PositiveDuration = timedelta(days=30)


class PublicSettings(SettingsSection):
    """`[public]`: the webhooks, the subscriber's page and download links."""

    url: BaseUrl | None = None  # the external URL; without it, mails have no unsubscribe link
    host: str = "127.0.0.1"
    port: Port = 8026
    link_lifetime: PositiveDuration = timedelta(days=30)  # of a download link


class RetentionSettings(SettingsSection):
    """`[retention]`: how long mail content and delivery history are stored."""

    content: PositiveDuration = timedelta(days=90)
    history: PositiveDuration = timedelta(days=730)


class Settings(SettingsSection):
    """The top level of `reportfan.toml`."""

    ledger: Secret = Secret("sqlite:///reportfan.db")
    tenants: SettingsFilePath | None = None
    input_formats: InputFormats = {}  # of the columns of `tenants`
    timezone: ZoneName = "UTC"
    sources: dict[str, SourceSettings] = {}
    mail: MailSettings = MailSettings()
    smtp: RelaySettings = RelaySettings()
    relays: dict[str, RelaySettings] = {}
    dkim: dict[DomainName, DkimSettings] = {}
    destinations: dict[DestinationName, DestinationSettings] = {}
    delivery: DeliverySettings = DeliverySettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    alerts: AlertSettings = AlertSettings()
    web: WebSettings = WebSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    public: PublicSettings = PublicSettings()
    retention: RetentionSettings = RetentionSettings()

    @property
    def all_relays(self) -> dict[str, RelaySettings]:
        return {DEFAULT_NAME: self.smtp} | self.relays

    @property
    def all_queues(self) -> dict[str, RelaySettings | DestinationSettings]:
        """The relays and the destinations, by the name that the ledger's `relay` columns have for each."""
        destinations = {get_destination_queue_name(name): value for name, value in self.destinations.items()}
        return {**self.all_relays, **destinations}

    @model_validator(mode="after")
    def _validate_relay_names(self) -> Self:
        if any(name.startswith(DESTINATION_ROUTE_PREFIX) for name in self.relays):
            raise ValueError(f"a relay's name must not start with `{DESTINATION_ROUTE_PREFIX}`")
        return self


def load_settings(path: Path) -> Settings:
    """Load the file at `path` and apply the environment's overrides. Raise `ProjectError` if either is invalid."""
    file_values, overrides = map(_expand_source_shorthands, (read_toml_file(path), read_environment(Settings)))
    return validate_settings(Settings, _merge_settings(file_values, overrides), path)


def _expand_source_shorthands(values: dict[str, Any]) -> dict[str, Any]:
    """Convert `NAME = "URL"` and `NAME_file = "PATH"` under `[sources]` into the table `[sources.NAME]`."""
    if not isinstance(values.get("sources"), dict):
        return values
    sources: dict[str, dict[str, Any]] = {}
    for key, value in values["sources"].items():
        name = key.removesuffix(SECRET_FILE_SUFFIX)
        url_key = "url" + key.removeprefix(name)
        sources.setdefault(name, {}).update(value if isinstance(value, dict) else {url_key: value})
    return values | {"sources": sources}


def _merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge tables recursively. An override of the secret `name` also removes `name_file` from `base`."""
    merged = {
        name: value
        for name, value in base.items()
        if name in overrides or name.removesuffix(SECRET_FILE_SUFFIX) not in overrides
    }
    for name, value in overrides.items():
        are_both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merge_settings(base[name], value) if are_both_tables else value
    return merged

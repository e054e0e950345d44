"""The available transports, by name."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, override

from config.destinations import DestinationSettings
from config.settings import RelaySettings, Settings
from delivery.transports.base import SendResult, Transport, build_outage_result
from delivery.transports.smtp.transport import SmtpTransport
from ledger.db.connection import Ledger

type _TransportFactory = Callable[[Any, Ledger | None], Transport[Any]]

_SES_REPLACED_FIELD_NAMES = ("date", "message-id")


class _UnavailableTransport(Transport[Any]):
    """Stands in for one whose extra is not installed, so that only its own deliveries wait."""

    def __init__(self, extra_name: str) -> None:
        self._extra_name = extra_name

    @override
    async def open_connection(self) -> SendResult:
        return build_outage_result(
            f"A package is missing. Install it with: pip install 'reportfan[{self._extra_name}]'"
        )


def _import_on_use(class_path: str, extra_name: str | None = None) -> _TransportFactory:
    def create(settings: Any, ledger: Ledger | None) -> Transport[Any]:
        try:
            factory: _TransportFactory = resolve_name(f"delivery.transports.{class_path}")
            return factory(settings, ledger)
        except ModuleNotFoundError:
            if not extra_name:
                raise
            return _UnavailableTransport(extra_name)

    return create


# By a relay's `transport`, or a destination's `type`.
TRANSPORT_FACTORIES: dict[str, _TransportFactory] = {
    "smtp": SmtpTransport,
    "ses": _import_on_use("http.ses:SesTransport", "aws"),
    "graph": _import_on_use("http.graph:GraphTransport", "azure"),
    "mailgun": _import_on_use("http.mailgun:MailgunTransport"),
    "file": _import_on_use("files.local:LocalFileTransport"),
    "s3": _import_on_use("files.s3:S3Transport", "aws"),
    "sftp": _import_on_use("files.sftp:SftpTransport", "sftp"),
    "slack": _import_on_use("http.slack:SlackTransport"),
    "teams": _import_on_use("http.teams:TeamsTransport"),
    "webhook": _import_on_use("http.webhook:WebhookTransport"),
}


def create_transport(
    target: RelaySettings | DestinationSettings, settings: Settings, ledger: Ledger | None
) -> Transport[Any]:
    """Create the transport of a relay or a destination. Mail is signed with `settings.dkim`, also in a file store.

    `ledger` stores credentials that the provider rotates. It is None if the project has no usable ledger.
    """
    name = target.type if isinstance(target, DestinationSettings) else target.transport
    transport = TRANSPORT_FACTORIES[name](target, ledger)
    return _add_signing(transport, target, settings) if settings.dkim else transport


def _add_signing(
    transport: Transport[Any], target: RelaySettings | DestinationSettings, settings: Settings
) -> Transport[Any]:
    from delivery.message.dkim import DkimSigner  # cryptography is slow to import
    from delivery.transports.signing import SigningTransport, sign_mail, sign_stored_mail

    def create_signer(relay: RelaySettings) -> DkimSigner | None:
        if relay.transport == "graph":  # Exchange encodes a message anew, which breaks a signature
            return None
        return DkimSigner(settings.dkim, _SES_REPLACED_FIELD_NAMES if relay.provider == "ses" else ())

    if isinstance(target, RelaySettings):
        signer = create_signer(target)
        return SigningTransport(transport, partial(sign_mail, signer)) if signer else transport
    signers = {name: signer for name, relay in settings.all_relays.items() if (signer := create_signer(relay))}
    return SigningTransport(transport, partial(sign_stored_mail, signers)) if target.is_archive else transport

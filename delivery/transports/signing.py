"""A decorator that adds a DKIM signature to each mail that a transport sends or stores."""

from collections.abc import Callable, Collection, Mapping
from typing import override

from msgspec import structs

from core.errors import ProjectError
from delivery.message.dkim import DkimSigner
from delivery.message.mime import MimeMessage
from delivery.payloads.models import Payload, PayloadFile
from delivery.transports.base import Connection, SendResult, Transport, build_outage_result


def sign_mail(signer: DkimSigner, message: MimeMessage) -> MimeMessage:
    return structs.replace(message, content=signer.sign_content(message.content))


def sign_stored_mail(signers_by_relay: Mapping[str, DkimSigner], payload: Payload) -> Payload:
    """Give the `.eml` in `payload` the signature of its mail. Signing is deterministic, so the two are equal."""

    def sign_file(file: PayloadFile) -> PayloadFile:
        signer = signers_by_relay.get(file.mail_relay or "")
        return structs.replace(file, content=signer.sign_content(file.content)) if signer else file

    return structs.replace(payload, files=tuple(map(sign_file, payload.files)))


class SigningTransport[M](Transport[M]):
    def __init__(self, transport: Transport[M], sign_message: Callable[[M], M]) -> None:
        self._transport = transport
        self._sign_message = sign_message

    @override
    async def open_connection(self) -> Connection[M] | SendResult:
        connection = await self._transport.open_connection()
        return _SigningConnection(connection, self._sign_message) if isinstance(connection, Connection) else connection

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        return await self._transport.check_access(senders)


class _SigningConnection[M](Connection[M]):
    """It signs while preparing, so an unusable key is an outage: the mail waits, and never leaves unsigned."""

    _signed_message: M

    def __init__(self, connection: Connection[M], sign_message: Callable[[M], M]) -> None:
        self._connection = connection
        self._sign_message = sign_message

    @override
    async def prepare_message(self, message: M) -> SendResult | None:
        try:
            self._signed_message = self._sign_message(message)
        except ProjectError as error:
            self.abort()  # the envelope may have been pipelined
            return build_outage_result(str(error))
        return await self._connection.prepare_message(self._signed_message)

    @override
    async def commit_message(self, message: M, next_message: M | None) -> SendResult:
        return await self._connection.commit_message(self._signed_message, next_message)

    @override
    async def check_envelope(self, sender: str, recipient: str) -> SendResult | None:
        return await self._connection.check_envelope(sender, recipient)

    @property
    @override
    def is_open(self) -> bool:
        return self._connection.is_open

    @override
    async def reset(self) -> None:
        await self._connection.reset()

    @override
    async def close(self) -> None:
        await self._connection.close()

    @override
    def abort(self) -> None:
        self._connection.abort()

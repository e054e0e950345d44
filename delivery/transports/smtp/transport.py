"""The SMTP `Transport`: it connects to a relay, negotiates TLS and logs in."""

import asyncio
import ssl
from base64 import b64encode
from contextlib import suppress
from functools import cached_property
from typing import cast, override

import aiosmtplib

from config.settings import RelaySettings
from core.errors import ProjectError
from core.text import sanitize_text
from delivery.transports.base import Connection, SendResult, Transport
from delivery.transports.oauth import OAuthTokenError, OAuthTokenProvider
from delivery.transports.smtp.ehlo import DefaultEhloClient
from delivery.transports.smtp.replies import NO_REPLY_CODE, SmtpRejection, SmtpReply, SmtpStage
from delivery.transports.smtp.session import SmtpSession
from ledger.db.connection import Ledger

_MAX_CONNECT_TIMEOUT_SECONDS = 30


class SmtpTransport(Transport):
    def __init__(self, relay: RelaySettings, ledger: Ledger | None) -> None:
        self._relay = relay
        self._token_provider = OAuthTokenProvider(relay.oauth, ledger) if relay.oauth else None

    @override
    async def open_connection(self) -> Connection | SendResult:
        """Return an authenticated session, or the reason that none could be opened."""
        try:
            client = self._create_client()
            try:
                return await self._start_session(client)
            except BaseException:
                client.close()
                raise
        except (aiosmtplib.SMTPException, OSError, ValueError, ProjectError, OAuthTokenError) as error:
            if self._token_provider and isinstance(error, aiosmtplib.SMTPAuthenticationError):
                self._token_provider.invalidate_token()
            return SmtpRejection(SmtpStage.CONNECT, self._build_error_reply(error)).to_result()

    def _create_client(self) -> aiosmtplib.SMTP:
        relay = self._relay
        host, port = relay.address
        client_class = aiosmtplib.SMTP if relay.helo else DefaultEhloClient
        return client_class(
            hostname=host,
            port=port,
            use_tls=relay.security == "tls",
            start_tls=relay.security == "starttls",  # True requires it; the default would fall back to plain text
            tls_context=None if relay.security == "none" else self._tls_context,
            local_hostname=relay.helo or "localhost",  # with None, aiosmtplib makes a DNS query
            username=relay.username,
            password=relay.password.get_secret_value() if relay.password else None,
            oauth_token_generator=self._token_provider.get_token if self._token_provider else None,
            timeout=min(relay.timeout.total_seconds(), _MAX_CONNECT_TIMEOUT_SECONDS),
        )

    async def _start_session(self, client: aiosmtplib.SMTP) -> SmtpSession:
        await client.connect()
        if client.is_ehlo_or_helo_needed:
            await _send_greeting(client)
        stream = cast(asyncio.Transport | None, client.transport)
        if not stream or stream.is_closing():
            raise ConnectionResetError("it closed the connection")
        return SmtpSession(
            stream,
            client.esmtp_extensions,
            command_timeout_seconds=self._relay.timeout.total_seconds(),
            commit_timeout_seconds=self._relay.reply_timeout.total_seconds(),
            has_message_id_in_reply=self._relay.provider == "ses",
        )

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._relay.ca_file)

    def _build_error_reply(self, error: Exception) -> SmtpReply:
        code = max(NO_REPLY_CODE, getattr(error, "code", NO_REPLY_CODE))
        detail = self._redact_password(getattr(error, "message", None) or str(error) or type(error).__name__)
        detail = sanitize_text(" ".join(detail.split()))
        host, port = self._relay.address
        return SmtpReply(code, f"No connection to {host}:{port}: {detail}" if code == NO_REPLY_CODE else detail)

    def _redact_password(self, text: str) -> str:
        """Mask the password in each form that AUTH sends it, because some relays echo it in their rejection."""
        with suppress(ProjectError):  # the password file is unreadable, so no password was sent
            if password := self._relay.password and self._relay.password.get_secret_value():
                auth_plain = f"\0{self._relay.username}\0{password}"
                for secret in (
                    b64encode(auth_plain.encode()).decode(),
                    b64encode(password.encode()).decode(),
                    password,
                ):
                    text = text.replace(secret, "***")
        return text


async def _send_greeting(client: aiosmtplib.SMTP) -> None:
    """Send EHLO, and fall back to HELO if the relay rejects it permanently."""
    try:
        await client.ehlo()
    except aiosmtplib.SMTPHeloError as error:
        if error.code < 500:
            raise
        await client.helo()

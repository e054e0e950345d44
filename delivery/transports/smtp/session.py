"""The SMTP `Connection`: mail transactions on an open socket.

aiosmtplib connects, negotiates TLS and logs in, and this module then takes over the socket. That is because aiosmtplib
cannot pipeline, and cannot tell a failure before the closing dot from one after it.
"""

import asyncio
import re
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from time import monotonic
from typing import override

from core.text import sanitize_text
from delivery.message.mime import MimeMessage
from delivery.transports.base import Connection, SendResult, SendStatus, check_message_size
from delivery.transports.smtp.replies import NO_REPLY_CODE, SmtpRejection, SmtpReply, SmtpStage
from ledger.models import UnsentCause

_WRITE_CHUNK_BYTES = 64 * 1024
_MAX_REPLY_BYTES = 64 * 1024
_MAX_UNREAD_REPLY_COUNT = 100
_QUIT_TIMEOUT_SECONDS = 1
_DEADLINE_CHECK_INTERVAL_SECONDS = 0.5
_DEADLINE_RECHECK_DELAY_SECONDS = 0.1
_REPLY_CODE_PATTERN = re.compile(rb"([2-5]\d\d)(?:\s|$)")
# Each envelope command, with the first digit of its positive reply.
_ENVELOPE_STAGES = ((SmtpStage.MAIL, 2), (SmtpStage.RCPT, 2), (SmtpStage.DATA, 3))


class SmtpSession(Connection, asyncio.Protocol):
    """Preparing a message sends its envelope. Committing it writes the closing dot."""

    def __init__(
        self,
        stream: asyncio.Transport,
        extensions: Mapping[str, str],
        *,
        command_timeout_seconds: float,
        commit_timeout_seconds: float,
        has_message_id_in_reply: bool = False,
    ) -> None:
        self._has_message_id_in_reply = has_message_id_in_reply  # as its last word
        self._stream = stream
        self._command_timeout_seconds = command_timeout_seconds
        self._commit_timeout_seconds = commit_timeout_seconds
        self._supports_pipelining = "pipelining" in extensions
        self._supports_smtputf8 = "smtputf8" in extensions
        size_limit = extensions.get("size", "").strip()
        self._size_limit = int(size_limit) if size_limit.isdecimal() else 0

        self._transaction_count = 0
        self._pipelined_message: MimeMessage | None = None  # its envelope was written behind the previous dot
        self._unwritten_content = b""
        self._is_writable = True

        self._replies: deque[SmtpReply] = deque()
        self._partial_line = b""
        self._continuation_text = b""  # the lines of a multi-line reply so far
        self._disconnect_reply: SmtpReply | None = None  # why the connection ended

        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._deadline = 0.0
        self._check_deadline()
        stream.set_protocol(self)

    @property
    @override
    def is_open(self) -> bool:
        """Whether the relay has neither disconnected nor sent an unsolicited reply."""
        return not (self._disconnect_reply or (self._replies and not self._pipelined_message))

    @override
    async def prepare_message(self, message: MimeMessage) -> SendResult | None:
        """Send the envelope and, if `message` is large, its content without the closing dot."""
        commands: tuple[bytes, ...] = ()
        pipelined = self._pipelined_message  # `message` may be a signed copy of it
        if not (pipelined and pipelined.recipient == message.recipient and pipelined.sender == message.sender):
            if failure := self._check_support(message):
                return failure
            commands = _build_envelope(message.sender, message.recipient)
            if self._supports_pipelining:
                self._write_data(b"".join(commands))
        self._pipelined_message = None
        self._transaction_count += 1

        rejection = None
        for index, (stage, expected_class) in enumerate(_ENVELOPE_STAGES):
            if not self._supports_pipelining:
                self._write_data(commands[index])
            reply = self._replies.popleft() if self._replies else await self._read_reply(self._command_timeout_seconds)
            if reply.code // 100 != expected_class:
                rejection = rejection or SmtpRejection(stage, reply)
                if not self._supports_pipelining:
                    break
            elif rejection and stage is SmtpStage.DATA:
                self.abort()  # the relay expects content for a rejected envelope, and only a dot could end that
        if rejection:
            return self._handle_rejection(rejection)

        if len(message.content) > _WRITE_CHUNK_BYTES:
            self._unwritten_content = b""
            return await self._stream_content(message.content)
        self._unwritten_content = message.content
        return None

    @override
    async def commit_message(self, message: MimeMessage, next_message: MimeMessage | None) -> SendResult:
        """Write the closing dot. With PIPELINING, the envelope of `next_message` shares its round trip."""
        if not self.is_open:  # it ended while the intent was being committed, so the dot is never written
            rejection = SmtpRejection(SmtpStage.DATA, self._abort_with_last_reply())
            return rejection.to_result(is_connection_stale=rejection.requires_new_connection)

        next_envelope: tuple[bytes, ...] = ()
        if next_message and self._supports_pipelining and not self._check_support(next_message):
            self._pipelined_message = next_message
            next_envelope = _build_envelope(next_message.sender, next_message.recipient)
        self._write_data(b"".join((self._unwritten_content, b".\r\n", *next_envelope)))
        reply = await self._read_reply(self._commit_timeout_seconds)
        if 200 <= reply.code < 300:
            message_id = reply.text.rpartition(" ")[2] if self._has_message_id_in_reply else None
            return SendResult(SendStatus.ACCEPTED, str(reply), provider_message_id=message_id)

        self.abort()  # this also discards the pipelined envelope
        if reply.code >= 400:
            return self._handle_rejection(SmtpRejection(SmtpStage.DOT, reply))
        return SendResult(SendStatus.UNKNOWN, f"The whole mail was written, but no answer came. {reply}")

    @override
    async def check_envelope(self, sender: str, recipient: str) -> SendResult | None:
        """Send MAIL and RCPT, and then RSET in place of DATA."""
        if not self._supports_smtputf8 and _requires_smtputf8(sender, recipient):
            return None
        self._transaction_count += 1
        mail_command, rcpt_command, _ = _build_envelope(sender, recipient)
        for stage, command in ((SmtpStage.MAIL, mail_command), (SmtpStage.RCPT, rcpt_command)):
            self._write_data(command)
            reply = await self._read_reply(self._command_timeout_seconds)
            if reply.code // 100 != 2:
                result = self._handle_rejection(SmtpRejection(stage, reply))
                break
        else:
            result = SendResult(SendStatus.ACCEPTED, str(reply))
        if self.is_open:
            await self.reset()
        return result

    @override
    async def reset(self) -> None:
        self._write_data(b"RSET\r\n")
        if (await self._read_reply(self._command_timeout_seconds)).code != 250:
            self.abort()

    @override
    async def close(self) -> None:
        if self.is_open and not self._pipelined_message:
            self._write_data(b"QUIT\r\n")
            await self._read_reply(_QUIT_TIMEOUT_SECONDS)
        self.abort()

    @override
    def abort(self, reason: str = "The connection was closed.") -> None:
        """Close without flushing the write buffer. The relay discards a message that lacks its dot."""
        self._disconnect_reply = self._disconnect_reply or SmtpReply(NO_REPLY_CODE, reason)
        self._deadline_timer.cancel()
        self._stream.abort()
        self._wake_waiter()

    @override
    def data_received(self, data: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if line[3:4] == b"-":
                self._continuation_text += line[4:].strip() + b" "
            elif reply := _parse_reply(
                line[:4] + self._continuation_text + line[4:] if self._continuation_text else line
            ):
                self._replies.append(reply)
                self._continuation_text = b""
            else:
                self.abort(f"The relay's answer was not SMTP: {line[:100]!r}")
                return
        buffered_bytes = len(self._partial_line) + len(self._continuation_text)
        if buffered_bytes > _MAX_REPLY_BYTES or len(self._replies) > _MAX_UNREAD_REPLY_COUNT:
            self.abort("The relay's answer did not end.")
        else:
            self._wake_waiter()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self.abort("The relay closed the connection.")

    @override
    def pause_writing(self) -> None:
        self._is_writable = False

    @override
    def resume_writing(self) -> None:
        self._is_writable = True
        self._wake_waiter()

    def _check_support(self, message: MimeMessage) -> SendResult | None:
        """Return a rejection if the relay's EHLO reply rules out `message`."""
        if self._size_limit > 0 and (rejection := check_message_size(message, self._size_limit)):
            return rejection
        if not self._supports_smtputf8 and _requires_smtputf8(message.sender, message.recipient):
            reason = "The address is not ASCII, and the relay does not offer SMTPUTF8."
            return SendResult(SendStatus.REJECTED, reason, unsupported_cause=UnsentCause.REFUSED)
        return None

    def _handle_rejection(self, rejection: SmtpRejection) -> SendResult:
        if not rejection.requires_new_connection:
            return rejection.to_result()
        self.abort()
        # Relays drop idle connections and cap the messages on busy ones. A new connection shows whether that was all.
        return rejection.to_result(is_connection_stale=self._transaction_count > 1)

    async def _stream_content(self, content: bytes) -> SendResult | None:
        """Write `content` with flow control. Return the failure if the relay replies or disconnects meanwhile."""
        view = memoryview(content)
        for offset in range(0, len(view), _WRITE_CHUNK_BYTES):
            self._write_data(view[offset : offset + _WRITE_CHUNK_BYTES])
            self._deadline = monotonic() + self._command_timeout_seconds
            while self.is_open and not self._is_writable:
                await self._create_waiter()
            if not self.is_open:
                return self._handle_rejection(SmtpRejection(SmtpStage.DATA, self._abort_with_last_reply()))
        return None

    def _write_data(self, data: bytes | memoryview) -> None:
        if self._stream.is_closing():
            self.abort("The relay closed the connection.")
        else:
            self._stream.write(data)

    async def _read_reply(self, timeout_seconds: float) -> SmtpReply:
        """Return the next reply, or one with NO_REPLY_CODE if the connection ends or times out first."""
        self._deadline = monotonic() + timeout_seconds
        while not self._replies:
            if self._disconnect_reply:
                return self._disconnect_reply
            await self._create_waiter()
        return self._replies.popleft()

    def _abort_with_last_reply(self) -> SmtpReply:
        """Abort a session that is no longer open. Return the unsolicited reply, or else why the connection ended."""
        self.abort()
        assert self._disconnect_reply
        return self._replies[0] if self._replies else self._disconnect_reply

    def _create_waiter(self) -> asyncio.Future[None]:
        """Return a future that completes when data arrives, writing resumes or the connection ends."""
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake_waiter(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _check_deadline(self, was_overdue: bool = False) -> None:
        # One periodic timer per connection costs less than one timer per reply. It checks twice before it aborts,
        # because a process that was itself suspended may have the reply waiting in its socket.
        is_overdue = self._waiter is not None and monotonic() > self._deadline
        if is_overdue and was_overdue:
            self.abort("The relay did not answer in time.")
        else:
            delay = _DEADLINE_RECHECK_DELAY_SECONDS if is_overdue else _DEADLINE_CHECK_INTERVAL_SECONDS
            self._deadline_timer = self._loop.call_later(delay, self._check_deadline, is_overdue)


@lru_cache(maxsize=64)  # three of a message's four replies are the same for every message
def _parse_reply(line: bytes) -> SmtpReply | None:
    match = _REPLY_CODE_PATTERN.match(line)
    return SmtpReply(int(match[1]), sanitize_text(line[4:].strip().decode(errors="replace"))) if match else None


def _requires_smtputf8(sender: str, recipient: str) -> bool:
    return not (sender.isascii() and recipient.isascii())


def _build_envelope(sender: str, recipient: str) -> tuple[bytes, bytes, bytes]:
    parameters = " SMTPUTF8" if _requires_smtputf8(sender, recipient) else ""
    return f"MAIL FROM:<{sender}>{parameters}\r\n".encode(), f"RCPT TO:<{recipient}>\r\n".encode(), b"DATA\r\n"

"""Fast loopback SMTP and HTTP servers that count messages. The SMTP server can simulate network latency."""

import asyncio
import multiprocessing
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ctypes import Structure, c_double, c_long
from dataclasses import dataclass

import uvloop

TOKEN_PATH = "/token"  # where the HTTP sink serves OAuth access tokens
_DATA_TERMINATOR = b"\r\n.\r\n"
_CONTENT_LENGTH_PATTERN = re.compile(rb"^content-length: *(\d+)", re.IGNORECASE | re.MULTILINE)
_TOKEN_RESPONSE_BODY = b'{"access_token": "fake-token", "token_type": "Bearer", "expires_in": 3600}'


class MinimalSmtpProtocol(asyncio.Protocol):
    """A minimal SMTP server protocol. Subclasses implement `handle_message`."""

    ehlo_reply = b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SMTPUTF8\r\n"

    def connection_made(self, transport):
        self.transport, self.pending_bytes, self.in_data, self.recipient = transport, b"", False, b""
        self.send_reply(b"220 sink\r\n")

    def data_received(self, data):
        buffer, start, replies = self.pending_bytes + data, 0, []
        while not self.transport.is_closing():
            # A client awaits 354 before it sends the next message, so only commands can follow the terminator.
            end = buffer.rfind(_DATA_TERMINATOR, start) if self.in_data else buffer.find(b"\r\n", start)
            if end < 0:
                break
            if self.in_data:
                self.in_data = False
                replies.append(self.handle_message(buffer, start, end))
                start = end + len(_DATA_TERMINATOR)
            else:
                replies.append(self.handle_command(buffer[start:end]))
                start = end + 2
        self.pending_bytes = buffer[start:]
        if replies:
            self.send_reply(b"".join(replies))

    def handle_command(self, line):
        match line[:4].upper():
            case b"RCPT":
                self.recipient = line[9:-1]
            case b"DATA":
                self.in_data = True
                return b"354 Go on\r\n"
            case b"EHLO":
                return self.ehlo_reply
            case b"QUIT":
                return b"221 Bye\r\n"
        return b"250 OK\r\n"

    def handle_message(self, buffer, start, end):
        """Process the message in `buffer[start:end]` and return the reply."""
        raise NotImplementedError

    def send_reply(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


class SinkCounters(Structure):
    _fields_ = (("message_count", c_long), ("recipient_count", c_long), ("last_received_at", c_double))


@dataclass(frozen=True)
class Sink:
    port: int
    counters: SinkCounters

    def get_message_count(self):
        """Return the number of messages received, after asserting that no recipient received two."""
        message_count, recipient_count = self.counters.message_count, self.counters.recipient_count
        assert message_count == recipient_count, f"{message_count} messages for {recipient_count} distinct recipients"
        return message_count


def run_smtp_sink(*, round_trip_seconds: float = 0, pipelining: bool = True, tls_context: ssl.SSLContext | None = None):
    return _run_sink(_serve_smtp, round_trip_seconds, pipelining, tls_context)


def run_http_sink(status: int, body: bytes):
    """Answer every request with `status` and `body`. Only `message_count` is counted."""
    return _run_sink(_serve_http, status, body)


@contextmanager
def _run_sink(serve, *arguments) -> Iterator[Sink]:
    fork_context = multiprocessing.get_context("fork")
    counters = fork_context.RawValue(SinkCounters)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = fork_context.Process(target=lambda: uvloop.run(serve(listener, counters, *arguments)), daemon=True)
        process.start()
        try:
            yield Sink(listener.getsockname()[1], counters)
        finally:
            process.kill()
            process.join()


async def _serve_smtp(listener, counters, round_trip_seconds, pipelining, tls_context):
    loop, recipients = asyncio.get_running_loop(), set()

    class CountingProtocol(MinimalSmtpProtocol):
        ehlo_reply = MinimalSmtpProtocol.ehlo_reply.replace(
            b"250-PIPELINING\r\n", b"250-PIPELINING\r\n" * pipelining + b"250-STARTTLS\r\n" * bool(tls_context)
        )

        def handle_command(self, line):
            if line.upper() != b"STARTTLS":
                return super().handle_command(line)
            self.transport.pause_reading()
            self.transport.write(b"220 Ready\r\n")
            self.handshake_task = loop.create_task(self.upgrade_to_tls())
            return b""

        async def upgrade_to_tls(self):
            self.transport = await loop.start_tls(self.transport, self, tls_context, server_side=True)

        def handle_message(self, buffer, start, end):
            recipients.add(self.recipient)
            counters.last_received_at = time.time()
            counters.message_count += 1
            counters.recipient_count = len(recipients)
            return b"250 2.0.0 Ok: queued as %X\r\n" % counters.message_count

        def send_reply(self, data):
            if round_trip_seconds:
                loop.call_later(round_trip_seconds, super().send_reply, data)
            else:
                super().send_reply(data)

    await (await loop.create_server(CountingProtocol, sock=listener)).serve_forever()


async def _serve_http(listener, counters, status, body):
    def build_response(status, body):
        return b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)

    async def handle_connection(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while header := await reader.readuntil(b"\r\n\r\n"):
                if b"100-continue" in header:
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                await reader.readexactly(int(_CONTENT_LENGTH_PATTERN.search(header)[1]))
                if header.startswith(f"POST {TOKEN_PATH} ".encode()):
                    writer.write(build_response(200, _TOKEN_RESPONSE_BODY))
                else:
                    counters.message_count += 1
                    writer.write(build_response(status, body))

    await (await asyncio.start_server(handle_connection, sock=listener)).serve_forever()

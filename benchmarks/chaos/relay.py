"""An SMTP server or a mail API that logs every accepted message and injects one failure per request."""

import asyncio
import email
import multiprocessing
import re
import socket
from collections import Counter
from contextlib import contextmanager
from ctypes import c_long
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from benchmarks.chaos.events import BUYER_ADDRESS
from benchmarks.sink import MinimalSmtpProtocol

_BEFORE_ACCEPT = "before accept"
_AFTER_ACCEPT = "after accept"
SMTP_FAULT_POINT_WEIGHTS = {"MAIL": 1, "RCPT": 1, "DATA": 1, _BEFORE_ACCEPT: 2, _AFTER_ACCEPT: 5}
_KEY_PATTERN = re.compile(rb"X-Reportfan-Key: (\w+)")
_IDEMPOTENCY_KEY_PATTERN = re.compile(rb"Resend-Idempotency-Key: (\S+)")
_CONTENT_LENGTH_PATTERN = re.compile(rb"\r\ncontent-length: (\d+)\r\n.*?(?<=\r\n)\r\n", re.IGNORECASE | re.DOTALL)
_FORM_PATTERN = re.compile(rb'name="to"\r\n\r\n(?P<to>[^\r]*).*?\r\n\r\n(?P<message>.*)\r\n--', re.DOTALL)
_DEFERRAL_INTERVAL = 3000  # every Nth recipient gets a temporary failure


@dataclass(frozen=True, kw_only=True)
class FaultyRelay:
    port: int
    log_path: Path  # one line per accepted message: its key and, for the buyer, the words of its body
    request_writer: Connection
    accepted_count: c_long
    injected_failure_count: c_long

    def inject_failure(self, fault_point, stall_seconds):
        """Stall the next message that reaches `fault_point`, or drop its connection if `stall_seconds` is 0."""
        self.request_writer.send((fault_point, stall_seconds))

    def count_accepted_keys(self):
        return Counter(line.split()[0] for line in self.log_path.read_text().splitlines())

    def read_buyer_mails(self):
        """Return the body of each message to the buyer as a list of words, in order of arrival."""
        return [words[1:] for words in map(str.split, self.log_path.read_text().splitlines()) if words[1:]]


@contextmanager
def run_faulty_relay(host, log_path, *, is_mail_api=False):
    fork_context = multiprocessing.get_context("fork")
    request_reader, request_writer = fork_context.Pipe(duplex=False)
    with socket.create_server((host, 0), backlog=256) as listener, log_path.open("ab", buffering=0) as log_file:
        relay = FaultyRelay(
            port=listener.getsockname()[1],
            log_path=log_path,
            request_writer=request_writer,
            accepted_count=fork_context.RawValue(c_long),
            injected_failure_count=fork_context.RawValue(c_long),
        )
        process = fork_context.Process(
            target=lambda: uvloop.run(_serve_relay(listener, log_file, request_reader, relay, is_mail_api)), daemon=True
        )
        process.start()
        try:
            yield relay
        finally:
            process.kill()
            process.join()


async def _serve_relay(listener, log_file, request_reader, relay, is_mail_api):
    loop = asyncio.get_running_loop()
    pending_failures = {fault_point: [] for fault_point in SMTP_FAULT_POINT_WEIGHTS}
    digests_by_idempotency_key = {}
    recipient_counter = count()

    def receive_failure_request():
        fault_point, stall_seconds = request_reader.recv()
        pending_failures[fault_point].append(stall_seconds)

    class FaultyProtocol(MinimalSmtpProtocol):
        stalled_until = 0.0
        buffered_replies = b""

        def apply_pending_failure(self, fault_point):
            if pending_failures.get(fault_point):
                relay.injected_failure_count.value += 1
                if stall_seconds := pending_failures[fault_point].pop():
                    self.stalled_until = loop.time() + stall_seconds
                    loop.call_later(stall_seconds + 0.01, self.send_reply, b"")
                else:
                    self.transport.abort()

        def handle_command(self, line):
            self.apply_pending_failure(line[:4].decode())
            # Periodic rejections create dead letters for the concurrent replays to contend for.
            if line.startswith(b"RCPT") and next(recipient_counter) % _DEFERRAL_INTERVAL == 0:
                self.recipient = None
                return b"450 4.2.0 Mailbox busy\r\n"
            if line == b"DATA" and self.recipient is None:
                return b"554 5.5.1 No valid recipients\r\n"
            return super().handle_command(line)

        def handle_message(self, buffer, start, end):
            self.apply_pending_failure(_BEFORE_ACCEPT)
            if self.transport.is_closing():
                return b""
            if match := _IDEMPOTENCY_KEY_PATTERN.search(buffer, start, end):
                digest = sha256(buffer[start:end]).digest()
                if previous_digest := digests_by_idempotency_key.get(match[1]):
                    return b"250 Ok\r\n" if previous_digest == digest else b"554 5.6.0 Same key, other bytes\r\n"
                digests_by_idempotency_key[match[1]] = digest
            words = [_KEY_PATTERN.search(buffer, start, end)[1]]
            if self.recipient == BUYER_ADDRESS:
                words += email.message_from_bytes(buffer[start:end]).get_payload(decode=True).split()
            log_file.write(b" ".join(words) + b"\n")
            relay.accepted_count.value += 1
            self.apply_pending_failure(_AFTER_ACCEPT)
            return b"250 Ok\r\n"

        def send_reply(self, data):
            self.buffered_replies += data
            if loop.time() >= self.stalled_until:
                super().send_reply(self.buffered_replies)
                self.buffered_replies = b""

    class FaultyMailApiProtocol(FaultyProtocol):
        """Mailgun's `messages.mime`. The failures of SMTP's envelope strike between a request's header and its end."""

        def connection_made(self, transport):
            self.transport, self.pending_bytes = transport, b""

        def data_received(self, data):
            if not self.pending_bytes:
                self.apply_pending_failure(next(filter(pending_failures.get, ("MAIL", "RCPT", "DATA")), None))
            request = self.pending_bytes = self.pending_bytes + data
            header_match = _CONTENT_LENGTH_PATTERN.search(request)
            if (
                self.transport.is_closing()
                or not header_match
                or len(request) < header_match.end() + int(header_match[1])
            ):
                return
            form = _FORM_PATTERN.search(request)
            self.pending_bytes, self.recipient = b"", form["to"]
            self.handle_message(request, *form.span("message"))
            self.send_reply(b'HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{"id": "<a>"}')

    protocol_class = FaultyMailApiProtocol if is_mail_api else FaultyProtocol
    loop.add_reader(request_reader.fileno(), receive_failure_request)
    await (await loop.create_server(protocol_class, sock=listener)).serve_forever()

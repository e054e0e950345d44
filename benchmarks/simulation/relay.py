"""A real SMTP server that records the mail it accepts, and refuses with generated replies that no table can know."""

import email
import re
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP

from benchmarks.simulation.model import Mail
from tests.support.postgres import find_unused_port

_REPLY_CODES = ("450 4.3.0", "451", "452 4.5.3", "521", "550", "550 5.7.1", "552 5.3.0", "553 5.5.0", "554 5.6.0")
_RECIPIENT_REPLIES = (
    "550 5.1.1 <{recipient}>: no such user ({text})",
    "550 5.2.1 <{recipient}>: mailbox disabled ({text})",
    "552 5.2.2 <{recipient}>: mailbox full ({text})",
    "550 Unknown recipient {recipient} ({text})",
    "450 4.2.0 <{recipient}>: mailbox busy ({text})",
)


class Stage(StrEnum):
    GREETING = "the greeting"
    EHLO = "EHLO"
    MAIL = "MAIL"
    RCPT = "RCPT"
    DATA = "DATA"
    END_OF_DATA = "the end of data"


class Wording(StrEnum):
    CONSTANT = "constant"
    VARYING = "varying"
    RECIPIENT_LIKE = "recipient-like"


@dataclass(frozen=True, kw_only=True)
class Refusal:
    stage: Stage
    wording: Wording
    seed: int

    def format_reply(self, recipient, reply_number):
        random = Random(self.seed + (reply_number if self.wording is Wording.VARYING else 0))
        text = " ".join("".join(random.choices("bdgkmnprstvaeiou", k=6)) for _ in range(3))
        if self.wording is Wording.RECIPIENT_LIKE:
            return random.choice(_RECIPIENT_REPLIES).format(recipient=recipient, text=text)
        return f"{random.choice(_REPLY_CODES)} {text}"

    def __str__(self):
        return f"at {self.stage}, {self.wording}: {self.format_reply('RECIPIENT', 0)}"


class _Session(SMTP):
    """Adds the stages for which aiosmtpd has no hook that can refuse."""

    async def push(self, status):
        is_greeting = status.startswith("220 ")
        await super().push((is_greeting and self.event_handler.get_refusal_reply(Stage.GREETING)) or status)

    async def smtp_DATA(self, arg):  # noqa: N802
        envelope = self.envelope
        if envelope.rcpt_tos and (
            reply := self.event_handler.get_refusal_reply(Stage.DATA, envelope.mail_from, envelope.rcpt_tos[0])
        ):
            await self.push(reply)
        else:
            await super().smtp_DATA(arg)


class _Controller(Controller):
    def factory(self):
        return _Session(self.handler, **self.SMTP_kwargs)


class SimulatedRelay:
    def __init__(self):
        self.port = find_unused_port()
        self.blanket_refusal = None
        self.refusals_by_sender = {}
        self.missing_mailboxes = set()
        self._reply_count = 0
        self._mails = []
        self._controller = _Controller(self, "127.0.0.1", self.port, server_hostname="localhost", ready_timeout=60)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_exception_info):
        self._controller.stop()

    def pop_mails(self):
        """Return the mails that were accepted since the last call."""
        mails, self._mails = self._mails, []
        return mails

    def get_refusal_reply(self, stage, sender="", recipient=""):
        for refusal in (self.blanket_refusal, self.refusals_by_sender.get(sender)):
            if refusal and refusal.stage is stage:
                self._reply_count += 1
                return refusal.format_reply(recipient, self._reply_count)
        return None

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        if reply := self.get_refusal_reply(Stage.EHLO):
            return [reply]
        session.host_name = hostname
        return [responses[0], "250-PIPELINING", *responses[1:]]

    async def handle_HELO(self, server, session, envelope, hostname):
        return self.get_refusal_reply(Stage.EHLO) or "502 5.5.1 Use EHLO"

    async def handle_MAIL(self, server, session, envelope, address, options):
        if reply := self.get_refusal_reply(Stage.MAIL, address):
            return reply
        envelope.mail_from = address
        return "250 2.1.0 Ok"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if reply := self.get_refusal_reply(Stage.RCPT, envelope.mail_from, address):
            return reply
        if address in self.missing_mailboxes:
            return f"550 5.1.1 <{address}>: User unknown"
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 Ok"

    async def handle_DATA(self, server, session, envelope):
        if reply := self.get_refusal_reply(Stage.END_OF_DATA, envelope.mail_from, envelope.rcpt_tos[0]):
            return reply
        message = email.message_from_bytes(envelope.original_content)
        body = message.get_payload(decode=True).decode()
        self._mails += [
            Mail(
                recipient=recipient,
                subject=message["Subject"],
                period_row_ids=tuple(map(int, re.findall(r"\[data (\d+)\]", body))),
                late_row_ids=tuple(map(int, re.findall(r"\[late (\d+)\]", body))),
                unsubscribe_url="".join(message["List-Unsubscribe"].split()).strip("<>"),
            )
            for recipient in envelope.rcpt_tos
        ]
        return "250 2.0.0 Ok"

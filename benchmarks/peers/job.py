"""Code shared by all peers: one streamed read of the source, compiled templates, and pooled SMTP connections."""

import asyncio
import multiprocessing
import os
import time
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate
from itertools import batched, groupby
from operator import itemgetter
from pathlib import Path

import aiosmtplib
import psycopg
from jinja2 import Environment

SOURCE_DATABASE_URL, QUEUE_DATABASE_URL = os.environ["SOURCE"], os.environ["DATABASE"]
SINK_PORT, PEER_CONNECTION_COUNT, PEER_PROCESS_COUNT = (
    int(os.environ[name]) for name in ("PORT", "CONNECTIONS", "PROCESSES")
)
SENDER_ADDRESS, PERIOD = "reports@example.test", "2026-11-01"
MAIL_SUBJECT = f"Shipments for {PERIOD}"

_REPORT_DIRECTORY = Path(__file__).parents[1] / "reference/reports/shipments"
_COLUMNS = ("order_ref", "item", "status", "carrier", "cents")
_PERIOD_FILTER = "updated_at >= '2026-11-01 00:00Z' AND updated_at < '2026-11-02 00:00Z'"


class _ItemFirstEnvironment(Environment):
    """Resolves `a.b` as an item first, which avoids a failed attribute lookup on every dict."""

    def getattr(self, obj, attribute):
        try:
            return obj[attribute]
        except TypeError, KeyError:
            return super().getattr(obj, attribute)


_TEXT_TEMPLATE = _ItemFirstEnvironment().from_string((_REPORT_DIRECTORY / "body.txt").read_text())
_HTML_TEMPLATE = _ItemFirstEnvironment(autoescape=True).from_string((_REPORT_DIRECTORY / "body.html").read_text())


def iter_job_batches(batch_size=2000):
    """Yield batches of `[address, name, rows]`, one for each seller."""
    print("querying at", time.time(), flush=True)
    with psycopg.connect(SOURCE_DATABASE_URL) as source, source.cursor("rows") as cursor:
        sellers = {seller_id: contact for seller_id, *contact in source.execute("SELECT id, email, name FROM sellers")}
        cursor.itersize = 10_000
        cursor.execute(
            f"SELECT seller_id, {', '.join(_COLUMNS)} FROM shipments WHERE {_PERIOD_FILTER} ORDER BY 1, updated_at"
        )
        jobs = ([*sellers[seller_id], [row[1:] for row in rows]] for seller_id, rows in groupby(cursor, itemgetter(0)))
        yield from batched(jobs, batch_size, strict=False)


def render_peer_bodies(name, rows):
    shipments = [dict(zip(_COLUMNS, row, strict=False)) for row in rows]
    variables = {"subscriber": {"name": name}, "period": {"label": PERIOD}, "data": {"shipments": shipments}}
    return _TEXT_TEMPLATE.render(variables), _HTML_TEMPLATE.render(variables)


class SmtpClientPool:
    def __init__(self):
        self._idle_clients = asyncio.Queue()
        for _ in range(PEER_CONNECTION_COUNT // PEER_PROCESS_COUNT):
            self._idle_clients.put_nowait(
                aiosmtplib.SMTP(hostname="127.0.0.1", port=SINK_PORT, start_tls=False, local_hostname="b")
            )

    async def send_mail(self, address, name, rows):
        message = MIMEMultipart("alternative", boundary="=_part")  # several times faster than EmailMessage
        message["From"], message["To"] = SENDER_ADDRESS, formataddr((name, address))
        message["Subject"], message["Date"] = MAIL_SUBJECT, formatdate()
        for subtype, body in zip(("plain", "html"), render_peer_bodies(name, rows), strict=True):
            message.attach(MIMEText(body, subtype, "utf-8"))
        content, client = message.as_bytes(), await self._idle_clients.get()
        try:
            if not client.is_connected:
                await client.connect()
            await client.sendmail(SENDER_ADDRESS, [address], content)
        finally:
            self._idle_clients.put_nowait(client)


def run_in_processes(target):
    processes = [multiprocessing.get_context("fork").Process(target=target) for _ in range(PEER_PROCESS_COUNT)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0

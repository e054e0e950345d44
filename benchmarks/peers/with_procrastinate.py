"""Procrastinate on psycopg's pool and uvloop."""

import sys

import uvloop
from procrastinate import App, PsycopgConnector

from benchmarks.peers import job

app = App(connector=PsycopgConnector(conninfo=job.QUEUE_DATABASE_URL, min_size=4, max_size=8))
smtp_pools = []  # holds this process's SMTP pool, which is created after the fork


@app.task(name="mail")
async def send_mail(seller):
    await smtp_pools[0].send_mail(*seller)


async def install_schema():
    async with app.open_async():
        await app.schema_manager.apply_schema_async()


async def enqueue_jobs():
    async with app.open_async():
        for batch in job.iter_job_batches():
            await send_mail.batch_defer_async(*({"seller": seller} for seller in batch))


async def run_worker():
    smtp_pools.append(job.SmtpClientPool())
    async with app.open_async():
        await app.run_worker_async(
            concurrency=job.PEER_CONNECTION_COUNT // job.PEER_PROCESS_COUNT, wait=False, listen_notify=False
        )


if sys.argv[1] == "install":
    uvloop.run(install_schema())
else:
    uvloop.run(enqueue_jobs())
    job.run_in_processes(lambda: uvloop.run(run_worker()))

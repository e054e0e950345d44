"""PgQueuer on asyncpg and uvloop."""

import json
import sys
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueExecutionMode, QueueManager

from benchmarks.peers import job


async def open_queries():
    return Queries(AsyncpgDriver(await asyncpg.connect(job.QUEUE_DATABASE_URL)))


async def install_schema():
    await (await open_queries()).install()


async def enqueue_jobs(batches):
    queries = await open_queries()
    for payloads in batches:
        await queries.enqueue(["mail"] * len(payloads), payloads, [0] * len(payloads))


async def run_worker(batch_size):
    manager, pool = QueueManager(await open_queries()), job.SmtpClientPool()

    @manager.entrypoint("mail")
    async def send_mail(queued_job):
        await pool.send_mail(*json.loads(queued_job.payload))

    await manager.run(timedelta(seconds=0.2), batch_size, QueueExecutionMode.drain, max_concurrent_tasks=4 * batch_size)


match sys.argv[1:]:
    case ["install"]:
        uvloop.run(install_schema())
    case ["send"]:
        payload_batches = ([json.dumps(seller).encode() for seller in batch] for batch in job.iter_job_batches())
        uvloop.run(enqueue_jobs(payload_batches))
        job.run_in_processes(lambda: uvloop.run(run_worker(100)))

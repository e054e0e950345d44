"""The bounds on work that anonymous requests cause."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from operations.subscriber_page.errors import ServiceBusyError
from operations.subscriber_page.work_limiter import MAX_PENDING_COUNT, MAX_PENDING_COUNT_PER_CLIENT, WorkLimiter
from tests.support.project import wait_until_equal


@pytest.mark.parametrize(
    ("clients", "admitted_count"),
    [(["one"] * 6, MAX_PENDING_COUNT_PER_CLIENT), (range(MAX_PENDING_COUNT + 3), MAX_PENDING_COUNT)],
)
def test_one_task_runs_a_few_wait_and_the_rest_are_rejected(clients, admitted_count):
    limiter, release_event, started_clients = WorkLimiter(), Event(), []

    def run_task(client):
        with limiter.acquire_slot(client):
            started_clients.append(client)
            release_event.wait(10)

    with ThreadPoolExecutor(len(clients)) as executor:
        futures = [executor.submit(run_task, client) for client in clients]
        wait_until_equal(lambda: (sum(future.done() for future in futures), len(started_clients)), (3, 1))
        release_event.set()
    assert [type(future.exception()) for future in futures].count(ServiceBusyError) == 3
    assert len(started_clients) == admitted_count


def test_next_task_waits_as_long_as_the_previous_one_ran():
    limiter, started_at = WorkLimiter(), time.monotonic()
    with limiter.acquire_slot("first"):
        time.sleep(0.05)
    with limiter.acquire_slot("second"):
        assert time.monotonic() - started_at >= 0.1

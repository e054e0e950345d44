"""Waiting for SQLite's write lock. The clock is simulated, so each test counts attempts instead of measuring time."""

import sqlite3
from contextlib import closing

import pytest

from core.errors import LedgerUnavailableError


class SimulatedTime:
    """Replaces the module `time`. `on_sleep` is called between two attempts to take the lock."""

    def __init__(self, on_sleep):
        self.delays = []
        self.on_sleep = on_sleep
        self.now = 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.delays.append(seconds)
        self.on_sleep()


@pytest.fixture
def ledger(sqlite_project):
    with sqlite_project.open_context() as context:
        yield context.ledger


@pytest.fixture
def other_writer(ledger):
    with closing(sqlite3.connect(ledger.dialect.file, isolation_level=None, timeout=0)) as connection:
        yield connection


def get_busy_timeout(transaction):
    return transaction.connection.exec_driver_sql("PRAGMA busy_timeout").scalar()


def test_waiting_writer_does_not_back_off_and_takes_the_first_gap(ledger, other_writer, monkeypatch):
    def commit_after_200_attempts():
        if len(clock.delays) == 200:
            other_writer.execute("COMMIT")

    def assert_lock_is_held(transaction):
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            other_writer.execute("BEGIN IMMEDIATE")
        return get_busy_timeout(transaction)

    clock = SimulatedTime(commit_after_200_attempts)
    monkeypatch.setattr("ledger.db.sqlite.time", clock)
    other_writer.execute("BEGIN IMMEDIATE")
    assert ledger.write(assert_lock_is_held) == 30_000
    assert clock.delays == [0.001] * 200


def test_writer_stops_at_the_timeout_and_restores_the_busy_handler(ledger, other_writer, monkeypatch):
    def advance_clock():
        clock.now += 7

    clock = SimulatedTime(advance_clock)
    monkeypatch.setattr("ledger.db.sqlite.time", clock)
    other_writer.execute("BEGIN IMMEDIATE")
    with pytest.raises(LedgerUnavailableError, match="locked"):
        ledger.write(get_busy_timeout)
    assert len(clock.delays) == 5  # the sixth attempt is the first after 30 seconds
    assert ledger.read(get_busy_timeout) == 30_000

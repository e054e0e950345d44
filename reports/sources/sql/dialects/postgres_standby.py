"""How much of its primary's history a PostgreSQL server is known to have."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection

# Aurora's replicas share the primary's storage, and do not support the functions of `_SELECT_STANDBY_STATUS`.
_SELECT_ROLE = "SELECT pg_is_in_recovery() AND to_regproc('aurora_version') IS NULL"
# Without the role `pg_read_all_stats`, every column of `pg_stat_wal_receiver` but `pid` is NULL.
_SELECT_STANDBY_STATUS = """
    SELECT now(),
           pg_last_xact_replay_timestamp(),
           receiver.pid IS NOT NULL
               AND pg_last_wal_replay_lsn() >= greatest(pg_last_wal_receive_lsn(), receiver.latest_end_lsn),
           receiver.last_msg_send_time,
           CAST(current_setting('wal_receiver_timeout') AS interval)
      FROM (SELECT) AS one_row LEFT JOIN pg_stat_wal_receiver AS receiver ON true
"""
_DEFAULT_RECEIVER_TIMEOUT = timedelta(minutes=1)
_EARLIEST_INSTANT = datetime.min.replace(tzinfo=UTC)


class StandbyStatus(Struct, frozen=True):
    now: datetime
    last_commit_at: datetime | None  # of the last transaction that was replayed
    is_caught_up: bool  # it is connected to its primary, and has replayed all that it knows of
    last_message_at: datetime | None  # when the primary last sent WAL or a keepalive, if the user may see that
    receiver_timeout: timedelta  # a primary that is silent for this long is disconnected; zero disables that

    @property
    def replayed_until(self) -> datetime:
        """The instant before which every committed transaction is visible.

        An idle primary commits nothing, so the last time at which the connection to it was alive counts too.
        """
        connected_at = self.now - (self.receiver_timeout or _DEFAULT_RECEIVER_TIMEOUT)
        if self.last_message_at and self.receiver_timeout:  # without a timeout, no keepalive is requested
            connected_at = self.last_message_at
        return max(self.last_commit_at or _EARLIEST_INSTANT, connected_at if self.is_caught_up else _EARLIEST_INSTANT)


def fetch_standby_status(connection: Connection) -> StandbyStatus | None:
    """Return the server's status, or None if it is not a standby that can lag."""
    if not connection.exec_driver_sql(_SELECT_ROLE).scalar_one():
        return None
    return StandbyStatus(*connection.exec_driver_sql(_SELECT_STANDBY_STATUS).one())

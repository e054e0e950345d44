"""The service's log format: JSON Lines, or plain text on a terminal. Never log a secret or mail content."""

import logging
import sys
from datetime import UTC, datetime
from typing import override

from pythonjsonlogger.core import RESERVED_ATTRS, LogData
from pythonjsonlogger.msgspec import MsgspecFormatter

# Record attributes that are not `extra` fields. Uvicorn adds `color_message`, its message with ANSI escapes.
_RESERVED_ATTRIBUTES = (*RESERVED_ATTRS, "color_message")


class JsonLogFormatter(MsgspecFormatter):
    """Writes `at`, `level`, `event`, `pid`, an exception's `trace`, and the `extra` fields that are not None."""

    def __init__(self) -> None:
        super().__init__(
            ["message", "process"],
            rename_fields={"message": "event", "process": "pid", "exc_info": "trace"},
            reserved_attrs=_RESERVED_ATTRIBUTES,
            json_default=str,
        )

    @override
    def add_fields(self, log_data: LogData, record: logging.LogRecord, message_dict: LogData) -> None:
        log_data.update(at=datetime.fromtimestamp(record.created, UTC), level=record.levelname.lower())
        super().add_fields(log_data, record, message_dict)

    @override
    def process_log_record(self, log_data: LogData) -> LogData:
        return {name: value for name, value in log_data.items() if value is not None}


class TerminalLogFormatter(logging.Formatter):
    """Writes the local time, the level, the message and `name=value` for each `extra` field that is not None."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        fields = " ".join(
            f"{name}={value!r}"
            for name, value in vars(record).items()
            if name not in _RESERVED_ATTRIBUTES and value is not None
        )
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:7} {record.getMessage()} {fields}"
        return f"{line}\n{trace}".strip()


def configure_logging(*, verbose: bool = False) -> None:
    """Send all logging to stderr, replacing any existing handlers of the root logger."""
    handler = logging.StreamHandler()
    handler.setFormatter(TerminalLogFormatter() if sys.stderr.isatty() else JsonLogFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("reportfan").setLevel(logging.DEBUG if verbose else logging.INFO)
    # APScheduler warns when it skips a tick because the previous one is still running, which is harmless.
    logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)

"""The JSON and terminal log formats."""

import json
import logging
import os
import re
from pathlib import PurePosixPath

from operations.service.logging_setup import JsonLogFormatter, TerminalLogFormatter


def build_record(**attributes):
    defaults = {"msg": "%s failed", "args": ("webhook",), "levelname": "WARNING", "created": 1_762_171_200.25}
    return logging.makeLogRecord(defaults | attributes)


def test_json_line_is_compact_and_has_the_released_keys_in_order():
    record = build_record(reason="café", path=PurePosixPath("/a"), tenant=None, color_message="\x1b[1m")
    assert JsonLogFormatter().format(record) == (
        '{"at":"2025-11-03T12:00:00.250000Z","level":"warning","event":"webhook failed",'
        f'"pid":{os.getpid()},"reason":"café","path":"/a"}}'
    )


def test_json_line_has_the_traceback_under_trace():
    entry = json.loads(JsonLogFormatter().format(build_record(exc_info=(ValueError, ValueError("invalid"), None))))
    assert entry.keys() == {"at", "level", "event", "pid", "trace"}
    assert entry["trace"] == "ValueError: invalid"


def test_terminal_line_has_time_level_message_and_fields():
    line = TerminalLogFormatter().format(build_record(reason="status 503", tenant=None))
    assert re.fullmatch(r"\d\d:\d\d:\d\d WARNING webhook failed reason='status 503'", line)

"""The `DataSource` for a program that gets the tenant and the window in its environment and prints JSON Lines."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, override

from core.errors import DataError
from reports.sources.base import ROW_BATCH_SIZE, Column, DataSource, Query, ReadRequest, SourceTable
from reports.sources.json_lines import collect_column_names, iter_json_records, to_source_row

MAX_OUTPUT_BYTES = 4_000_000_000
PARAMETER_VARIABLE_PREFIX = "REPORT_"

# An allowlist, because drivers also read reportfan's secrets from variables of their own, such as PGPASSWORD.
_INHERITED_VARIABLES = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")
_POLL_INTERVAL_SECONDS = 0.1
_STDERR_TAIL_BYTES = 16_384
_MAX_STDERR_EXCERPT_LENGTH = 300


@dataclass(frozen=True, kw_only=True)
class CommandQuery(Query):
    """`path` is only the label of the command in messages."""

    arguments: tuple[str, ...]
    working_directory: Path
    forwarded_variables: tuple[str, ...] = ()  # the names in the setting `env`
    exported_parameters: frozenset[str] = frozenset()  # those that the command gets as environment variables

    @property
    @override
    def parameter_names(self) -> frozenset[str]:
        return self.exported_parameters


class CommandSource(DataSource[CommandQuery]):
    @override
    @contextmanager
    def open_session(self) -> Iterator[CommandSession]:
        with ExitStack() as query_cleanup:
            yield CommandSession(self.timeout_seconds, query_cleanup)


class CommandSession:
    """Executes a command to completion before it parses any output, so that partial output is never used."""

    def __init__(self, timeout_seconds: float, query_cleanup: ExitStack) -> None:
        self._timeout_seconds = timeout_seconds
        self._query_cleanup = query_cleanup
        self._column_names: dict[Path, list[str]] = {}

    def read_table(self, query: CommandQuery, request: ReadRequest) -> SourceTable:
        self._query_cleanup.close()
        output = self._query_cleanup.enter_context(TemporaryFile())  # noqa: SIM115
        _execute_command(query, _build_environment(query, request), output, self._timeout_seconds)

        origin = f"The output of {query.path}"
        output.seek(0)
        column_names = self._merge_column_names(query, collect_column_names(iter_json_records(output, origin), origin))
        output.seek(0)
        rows = (to_source_row(record, column_names) for _, record in iter_json_records(output, origin))
        return SourceTable(
            path=query.path,
            schema=list(map(Column, column_names)),
            batches=map(list, batched(rows, ROW_BATCH_SIZE, strict=False)),
            has_unknown_columns=not column_names,
        )

    def _merge_column_names(self, query: CommandQuery, column_names: list[str]) -> list[str]:
        """Return the columns of the run's first output with rows. Late rows and digests execute a command again."""
        known_names = self._column_names[query.path] = self._column_names.get(query.path) or column_names
        if new_names := set(column_names).difference(known_names):
            raise DataError(
                f"{query.path} printed the key `{min(new_names)}` for one period or event of this run, but not for "
                "another. Print every key in every row, with null for a missing value."
            )
        return known_names


def _build_environment(query: CommandQuery, request: ReadRequest) -> dict[str, str]:
    """Return the command's whole environment. Raise `DataError` if a variable that `env` names is not set."""
    if missing_names := set(query.forwarded_variables).difference(os.environ):
        raise DataError(f"{query.path} needs the variable {min(missing_names)}, which `env` names, but it is not set.")
    inherited_names = (*_INHERITED_VARIABLES, *query.forwarded_variables)
    parameters = {"timezone": request.timezone} | {name: request.parameters[name] for name in query.parameter_names}
    return {name: os.environ[name] for name in inherited_names if name in os.environ} | {
        PARAMETER_VARIABLE_PREFIX + name.upper(): _format_parameter(value) for name, value in parameters.items()
    }


def _format_parameter(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else "" if value is None else str(value)


def _execute_command(
    query: CommandQuery, environment: Mapping[str, str], output: IO[bytes], timeout_seconds: float
) -> None:
    """Write the command's standard output to `output`. Raise `DataError` unless it exits with the status 0."""
    with TemporaryFile() as error_output:
        try:
            process = subprocess.Popen(
                query.arguments,
                cwd=query.working_directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=error_output,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise DataError(f"{query.path} could not be started: {error}.") from error
        try:
            exit_status = _wait_for_exit(process, query, (output, error_output), timeout_seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # also ends children that outlive the command
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if exit_status:
            outcome = f"exited with status {exit_status}" if exit_status > 0 else f"was killed by signal {-exit_status}"
            excerpt = _read_last_line(error_output, {name: environment[name] for name in query.forwarded_variables})
            raise DataError(f"{query.path} {outcome}{f': {excerpt}' if excerpt else '.'}")


def _wait_for_exit(
    process: subprocess.Popen[bytes], query: CommandQuery, outputs: tuple[IO[bytes], ...], timeout_seconds: float
) -> int:
    """Return the exit status. Raise `DataError` at the timeout, or if the outputs exceed `MAX_OUTPUT_BYTES`."""
    deadline = time.monotonic() + timeout_seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
        if sum(os.fstat(output.fileno()).st_size for output in outputs) > MAX_OUTPUT_BYTES:
            raise DataError(f"{query.path} printed more than {MAX_OUTPUT_BYTES:,} bytes.")
    raise DataError(
        f"{query.path} timed out: it ran for longer than {timeout_seconds:g} s (`scheduler.query_timeout`)."
    )


def _read_last_line(file: IO[bytes], secrets: Mapping[str, str]) -> str:
    """Return the last line of `file`, with each value of `secrets` replaced by its name."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
    text = file.read().decode(errors="replace")
    for name, value in secrets.items():
        text = text.replace(value, f"${name}") if value else text
    return text.strip().rpartition("\n")[2][:_MAX_STDERR_EXCERPT_LENGTH]

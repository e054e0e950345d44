"""The service's parent process, which starts, restarts, replaces and stops the child processes.

The parent has no threads and no connections (only listening sockets), so it can fork safely, and a child starts in
milliseconds.
"""

import gc
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_bool, c_char
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from threading import Event, Thread
from time import monotonic

from core.errors import EXIT_NEEDS_ATTENTION, LedgerError, LedgerUnavailableError, ProjectError
from operations.service.listeners import ListenAddress, ListenerPool

log = logging.getLogger("reportfan.service")

_FORK_CONTEXT = multiprocessing.get_context("fork")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_POLL_INTERVAL_SECONDS = 0.2

# Exit codes of a child. Every code that is not listed here, and every signal, is treated as `_EXIT_RESTART`.
_EXIT_RESTART = 1
_EXIT_PROJECT_ERROR = 2  # roll back a recent reload, or else stop the service
_EXIT_FATAL_BASE = 100  # stop the service; the child adds the service's exit status to this
_FATAL_EXIT_CODES = range(_EXIT_FATAL_BASE + 1, _EXIT_FATAL_BASE + 26)  # shells reserve 126 and above

# A `ProjectError` within this time after a reload is attributed to the edit, which is then rolled back.
_ROLLBACK_WINDOW_SECONDS = 30
_MAX_ERROR_MESSAGE_BYTES = 2000
_MAX_RESTARTS_WHEN_ONCE = 25
# A child that exits sooner than this after its start is restarted with quadratic backoff.
_MIN_UPTIME_SECONDS = 1
_BASE_RESTART_DELAY_SECONDS = 0.1
_MAX_RESTART_DELAY_SECONDS = 10


@dataclass(frozen=True)
class ProcessContext:
    """The argument of a child's entry point."""

    name: str  # unique across all hosts; a restarted child keeps its name
    stop_event: Event
    is_production_done: Callable[[], bool]  # returns True once every producer has exited
    is_replaced: Callable[[], bool]  # returns True if a reload is the reason for `stop_event`
    listener: socket.socket | None  # bound to the spec's `listen_address`


@dataclass(frozen=True)
class ProcessSpec:
    role: str
    entry_point: Callable[[ProcessContext], None]
    is_producer: bool = False  # it creates work for other processes
    can_overlap: bool = False  # it may start while the process that it replaces is still stopping
    listen_address: ListenAddress | None = None


@dataclass(eq=False)
class _Child:
    """The state of one supervised child, across restarts."""

    spec: ProcessSpec
    name: str
    process: BaseProcess | None = None  # None before the start, and between an exit and the restart
    started_at: float = 0.0
    restart_at: float = 0.0
    restart_count: int = 0
    early_exit_count: int = 0  # consecutive exits within `_MIN_UPTIME_SECONDS`
    replaced_flag: c_bool = field(default_factory=lambda: _FORK_CONTEXT.RawValue(c_bool, False))  # shared memory

    @property
    def is_replaced(self) -> bool:
        return self.replaced_flag.value

    @property
    def uptime_seconds(self) -> float:
        return monotonic() - self.started_at

    def schedule_restart(self) -> None:
        self.restart_count += 1
        self.early_exit_count = self.early_exit_count + 1 if self.uptime_seconds < _MIN_UPTIME_SECONDS else 0
        delay_seconds = min(_MAX_RESTART_DELAY_SECONDS, _BASE_RESTART_DELAY_SECONDS * self.early_exit_count**2)
        self.restart_at = monotonic() + delay_seconds

    def request_stop(self) -> None:
        if self.process:
            self.process.terminate()


class Supervisor:
    """Runs one child for each spec, and restarts a child that crashes.

    With `once`, the service ends when every child has finished. `reload` is polled for specs that replace the current
    ones; its argument is True after a SIGHUP. `roll_back` receives the error of a child that could not start
    after a reload, and returns the specs to run instead. Any other permanent error stops the whole service.
    """

    def __init__(
        self,
        specs: Sequence[ProcessSpec],
        *,
        once: bool,
        reload: Callable[[bool], Sequence[ProcessSpec] | None] | None = None,
        roll_back: Callable[[str], Sequence[ProcessSpec]] | None = None,
    ) -> None:
        self._once = once
        self._reload = reload
        self._roll_back = roll_back
        self._is_running_edit = False  # the current children come from a reload, and not from a rollback
        self._project_error = _FORK_CONTEXT.RawArray(c_char, _MAX_ERROR_MESSAGE_BYTES)  # written by a failing child
        self._children = _create_children(specs)
        self._listeners = ListenerPool()
        self._is_reload_requested = False
        self._is_stopping = False
        self._exit_status = 0
        self._is_production_done = _FORK_CONTEXT.RawValue(c_bool, False)
        # Only the parent keeps the write end open, so children read EOF when it exits, even by SIGKILL.
        self._parent_pipe_read_fd, self._parent_pipe_write_fd = os.pipe()

    def run(self) -> int:
        """Supervise until every child has exited, and return the service's exit status."""
        previous_handlers = {number: signal.signal(number, self._stop_service) for number in _STOP_SIGNALS}
        if self._reload:
            previous_handlers[signal.SIGHUP] = signal.signal(signal.SIGHUP, self._request_reload)
        gc.freeze()  # existing objects are shared with the children, whose collectors need not scan them
        while self._children:
            self._poll_reload()
            self._is_production_done.value = not any(child.spec.is_producer for child in self._children)
            self._listeners.close_unused(
                [child.spec.listen_address for child in self._children if not (child.is_replaced or self._is_stopping)]
            )
            for child in self._children:
                if self._can_start(child) and self._prepare_listener(child):
                    self._start_child(child)
            wait([child.process.sentinel for child in self._children if child.process], _POLL_INTERVAL_SECONDS)
            self._collect_exited_children()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        self._listeners.close_unused([])
        os.close(self._parent_pipe_read_fd)
        os.close(self._parent_pipe_write_fd)
        return self._exit_status

    def _request_reload(self, *_: object) -> None:
        self._is_reload_requested = True

    def _stop_service(self, *_: object) -> None:
        self._is_stopping = True
        for child in self._children:
            child.request_stop()

    def _fail_service(self, exit_status: int) -> None:
        self._exit_status = max(self._exit_status, exit_status)
        self._stop_service()

    def _poll_reload(self) -> None:
        if self._reload and not self._is_stopping:
            force, self._is_reload_requested = self._is_reload_requested, False
            if specs := self._reload(force):
                self._replace_children(specs, is_edit=True)

    def _replace_children(self, specs: Sequence[ProcessSpec], *, is_edit: bool) -> None:
        """Stop the current children gracefully, and add one for each of `specs`."""
        for child in self._children:
            child.replaced_flag.value = True
            child.request_stop()
        self._is_running_edit = is_edit
        self._children += _create_children(specs)

    def _can_start(self, child: _Child) -> bool:
        if child.process or child.is_replaced or self._is_stopping or monotonic() < child.restart_at:
            return False
        return child.spec.can_overlap or not any(
            other.is_replaced and other.spec.role == child.spec.role for other in self._children
        )

    def _prepare_listener(self, child: _Child) -> bool:
        """Bind the address of `child`. Return False if it must wait; a child that starts unbound reports the error."""
        address = child.spec.listen_address
        if address is None or self._listeners.try_bind(address):
            return True
        may_be_held_by_predecessor = any(other.is_replaced and other.spec.listen_address for other in self._children)
        return not (address.wait_for_port or may_be_held_by_predecessor)

    def _start_child(self, child: _Child) -> None:
        # The child inherits this mask, and unblocks the signals once it has installed its own handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if not self._is_stopping:
            process = _FORK_CONTEXT.Process(target=self._run_child, args=[child], name=child.name)
            process.start()
            child.process, child.started_at = process, monotonic()
            log.debug("started", extra={"role": child.spec.role, "child": process.pid})
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def _collect_exited_children(self) -> None:
        """Handle each exit, and remove the children that will not be restarted."""
        for child in list(self._children):
            if (process := child.process) and (exit_code := process.exitcode) is not None:
                child.process = None  # before `close`, because a signal handler may call `request_stop`
                process.close()
                self._handle_exit(child, exit_code)
        self._children = [
            child for child in self._children if child.process or not (child.is_replaced or self._is_stopping)
        ]

    def _handle_exit(self, child: _Child, exit_code: int) -> None:
        if child.is_replaced:
            return
        if exit_code == _EXIT_PROJECT_ERROR and self._roll_back and self._can_roll_back(child):
            log.error("the edited project cannot run, so the last good version goes on")
            self._replace_children(self._roll_back(self._project_error.value.decode(errors="ignore")), is_edit=False)
        elif exit_code == _EXIT_PROJECT_ERROR:
            self._fail_service(ProjectError.exit_status)
        elif exit_code in _FATAL_EXIT_CODES:
            self._fail_service(exit_code - _EXIT_FATAL_BASE)
        elif self._once and child.restart_count == _MAX_RESTARTS_WHEN_ONCE:
            self._fail_service(EXIT_NEEDS_ATTENTION)
        elif self._once and exit_code == 0:
            self._children.remove(child)
        elif not self._is_stopping:
            child.schedule_restart()
            log.warning("child died and is restarted", extra={"role": child.spec.role, "status": exit_code})

    def _can_roll_back(self, child: _Child) -> bool:
        is_startup_failure = child.restart_count == 0 and child.uptime_seconds < _ROLLBACK_WINDOW_SECONDS
        return self._is_running_edit and is_startup_failure and not self._is_stopping

    # The methods below run in the child process.

    def _run_child(self, child: _Child) -> None:
        stop_event = Event()
        for number in _STOP_SIGNALS:
            # Set the event from another thread, because the interrupted code may hold the event's lock.
            signal.signal(number, lambda *_: Thread(target=stop_event.set).start())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        os.close(self._parent_pipe_write_fd)
        Thread(target=self._stop_when_orphaned, args=[stop_event], daemon=True).start()
        address = child.spec.listen_address
        self._listeners.close_unused([address])  # or this child would keep another's port in use
        try:
            context = ProcessContext(
                name=child.name,
                stop_event=stop_event,
                is_production_done=lambda: bool(self._is_production_done.value),
                is_replaced=lambda: child.is_replaced,
                listener=self._listeners.get_socket(address) if address else None,
            )
            child.spec.entry_point(context)
        except Exception as error:
            sys.exit(self._report_child_error(child.spec.role, error))

    def _stop_when_orphaned(self, stop_event: Event) -> None:
        os.read(self._parent_pipe_read_fd, 1)
        stop_event.set()

    def _report_child_error(self, role: str, error: Exception) -> int:
        """Log the error that ended an entry point, and return the exit code that tells the parent what to do."""
        known_errors = [leaf for leaf in _iter_leaf_errors(error) if isinstance(leaf, LedgerError | ProjectError)]
        if not known_errors:
            log.error("crashed", extra={"role": role}, exc_info=error)
            return _EXIT_RESTART
        # A permanent error takes precedence over an outage that was raised together with it.
        cause = next((leaf for leaf in known_errors if not isinstance(leaf, LedgerUnavailableError)), known_errors[0])
        log.error("cannot go on", extra={"role": role, "reason": str(cause)})
        if isinstance(cause, ProjectError):
            self._project_error.value = str(cause).encode(errors="replace")[:_MAX_ERROR_MESSAGE_BYTES]
            return _EXIT_PROJECT_ERROR
        if isinstance(cause, LedgerUnavailableError) and not self._once:
            return _EXIT_RESTART
        return _EXIT_FATAL_BASE + cause.exit_status


def _create_children(specs: Sequence[ProcessSpec]) -> list[_Child]:
    """Create a child for each spec, with a new name: a worker would treat a predecessor of the same name as crashed."""
    prefix = f"{socket.gethostname()}/{os.getpid()}-{secrets.token_hex(3)}"
    return [_Child(spec=spec, name=f"{prefix}/{spec.role}-{index}") for index, spec in enumerate(specs)]


def _iter_leaf_errors(error: BaseException) -> Iterator[BaseException]:
    """Yield `error` or, if it is an exception group such as a `TaskGroup` raises, the exceptions nested in it."""
    if isinstance(error, BaseExceptionGroup):
        for nested_error in error.exceptions:
            yield from _iter_leaf_errors(nested_error)
    else:
        yield error

"""The demo's environment: the starter project, a local inbox, and a ledger clock that can be set back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain, count
from pathlib import Path

from config.environment import ENV_PREFIX
from delivery.worker.worker import Worker
from operations.context import AppContext, open_app_context
from operations.scaffold.local_smtp import LocalInbox, find_free_port, open_local_inbox
from operations.scaffold.starter import create_starter_project
from reports.project import SETTINGS_FILE_NAME, Project, load_project
from scheduler.service import Scheduler

_DIRECTORY_NAME = "reportfan-demo"


@dataclass(frozen=True)
class DemoEnvironment:
    context: AppContext
    inbox: LocalInbox

    def run_once(self, days_ago: int = 0) -> int:
        """Do what `run --once` would have done `days_ago` days ago, and return the number of mails received."""
        context, initial_message_count = self.context, self.inbox.message_count
        context.ledger.clock_shift = -timedelta(days=days_ago)
        Scheduler(context.project, context.ledger, context.sources).run_once()
        Worker(context.project, context.ledger, "demo").run_once()
        return self.inbox.message_count - initial_message_count


def find_unused_demo_directory() -> Path:
    names = chain([_DIRECTORY_NAME], (f"{_DIRECTORY_NAME}-{number}" for number in count(2)))
    return next(directory for directory in map(Path, names) if not directory.exists())


@contextmanager
def open_demo_environment(project_directory: Path) -> Iterator[DemoEnvironment]:
    """Create the starter project and start its inbox. This removes all settings from the process's environment."""
    # Those settings belong to a real project, whose ledger and relay the demo must not use.
    for variable_name in [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]:
        del os.environ[variable_name]
    project = _enable_public_pages(create_starter_project(project_directory))
    port = find_free_port()
    with (
        open_local_inbox(project.root / "inbox", port) as inbox,
        open_app_context(_replace_smtp_port(project, port)) as context,
    ):
        yield DemoEnvironment(context, inbox)


def _enable_public_pages(project: Project) -> Project:
    """Write a loopback `public.url` to the settings, so that the mails' links also work with `reportfan run`."""
    port = find_free_port()
    with (project.root / SETTINGS_FILE_NAME).open("a", encoding="utf-8") as file:
        file.write(f'\n[public]\nurl = "http://127.0.0.1:{port}"\nport = {port}\n')
    return load_project(project.root)


def _replace_smtp_port(project: Project, port: int) -> Project:
    relay = project.settings.smtp.model_copy(update={"port": port})
    return replace(project, settings=project.settings.model_copy(update={"smtp": relay}))

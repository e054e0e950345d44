"""A temporary PostgreSQL cluster, created with the installed server programs."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psycopg

POSTGRES_INSTALL_HINT = "PostgreSQL's server programs are missing. On Debian or Ubuntu: apt-get install postgresql"

_database_numbers = count()


def find_postgres_bin_directory():
    candidates = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), reverse=True)]
    return next((Path(path).resolve().parent for path in candidates if path), None)


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get_unprivileged_user_options():
    """Return the `subprocess` arguments that start a server which refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def create_unprivileged_directory(prefix):
    directory = Path(tempfile.mkdtemp(prefix=prefix))
    if user := get_unprivileged_user_options():
        os.chown(directory, user["user"], user["group"])
    return directory


@dataclass
class PostgresCluster:
    bin_directory: Path
    directory: Path
    port: int

    def get_url(self, database, user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute_sql(self, statement, database="postgres"):
        with psycopg.connect(self.get_url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self, template="template1"):
        name = f"database_{next(_database_numbers)}"
        self.execute_sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def run_program(self, name, *arguments):
        command = [self.bin_directory / name, *arguments]
        result = subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, **get_unprivileged_user_options()
        )
        assert result.returncode == 0, result.stdout + result.stderr

    def start(self):
        self.run_program("pg_ctl", "start", "-w", "-t", "300", "-D", "data", "-l", "log")

    def stop(self):
        """Stop in immediate mode, which simulates a crash: the next start runs recovery."""
        self.run_program("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")


@contextmanager
def run_postgres_cluster(**settings):
    cluster = PostgresCluster(
        find_postgres_bin_directory(), create_unprivileged_directory("reportfan-postgres-"), find_unused_port()
    )
    settings = {"port": cluster.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | settings
    try:
        cluster.run_program(
            "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        with (cluster.directory / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        cluster.start()
        yield cluster
    finally:
        if (cluster.directory / "data/postmaster.pid").exists():
            cluster.stop()
        shutil.rmtree(cluster.directory)

"""A temporary MariaDB server, created with the installed server programs."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.postgres import create_unprivileged_directory, find_unused_port, get_unprivileged_user_options
from tests.support.project import wait_until

MARIADB_INSTALL_HINT = "MariaDB's server is missing. On Debian or Ubuntu: apt-get install mariadb-server"


def find_mariadb_executable():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


@dataclass
class MariaDbServer:
    process: subprocess.Popen
    port: int

    def run_client(self, statements):
        command = ["mariadb", "--no-defaults", "-uroot", "-h127.0.0.1", f"-P{self.port}", "--skip-ssl"]
        return subprocess.run(command, input=statements, capture_output=True, text=True)

    def execute_sql(self, statements):
        result = self.run_client(statements)
        assert result.returncode == 0, result.stderr


@contextmanager
def run_mariadb(*extra_arguments):
    """Yield a server whose default time zone is not UTC, so that a session that relies on it reads the wrong day."""
    directory, port = create_unprivileged_directory("reportfan-mariadb-"), find_unused_port()
    storage_arguments = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=4M"]
    process_options = {
        "cwd": directory,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        **get_unprivileged_user_options(),
    }
    try:
        subprocess.run(
            ["mariadb-install-db", *storage_arguments, "--auth-root-authentication-method=normal"],
            check=True,
            **process_options,
        )
        server_arguments = [
            f"--port={port}",
            "--bind-address=127.0.0.1",
            f"--socket={directory}/socket",
            "--default-time-zone=+13:00",
            *extra_arguments,
        ]
        with subprocess.Popen(
            [find_mariadb_executable(), *storage_arguments, *server_arguments], **process_options
        ) as process:
            try:
                server = MariaDbServer(process, port)
                wait_until(lambda: server.run_client("SELECT 1").returncode == 0)
                yield server
            finally:
                process.kill()
    finally:
        shutil.rmtree(directory)

"""Backups, created and restored with the databases' own tools."""

import sqlite3
import subprocess
from contextlib import closing

from tests.support.postgres import find_postgres_bin_directory


def get_sqlite_file(url):
    return url.removeprefix("sqlite:///") if url.startswith("sqlite") else None


def run_postgres_client(program, *arguments, input_text=None):
    command = [find_postgres_bin_directory() / program, *arguments]
    return subprocess.run(command, input=input_text, stdout=subprocess.PIPE, text=True, check=True).stdout


def dump_database(url):
    """Return the whole ledger as an SQL script."""
    if not (file := get_sqlite_file(url)):
        return run_postgres_client("pg_dump", "--no-owner", "--schema=reportfan", url)
    with closing(sqlite3.connect(file)) as database:
        return "\n".join(database.iterdump()) + "\n"


def load_sql_script(url, sql):
    if not (file := get_sqlite_file(url)):
        run_postgres_client("psql", "--quiet", "--set=ON_ERROR_STOP=1", url, input_text=sql)
        return
    with closing(sqlite3.connect(file)) as database:
        database.executescript(sql)


def clone_database(url, request):
    """Back up the ledger at `url`, restore the backup to a new database, and return its URL."""
    if file := get_sqlite_file(url):
        with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(f"{file}.backup")) as backup:
            live.backup(backup)
        return f"{url}.backup"
    cluster = request.getfixturevalue("cluster")
    clone_url = cluster.get_url(cluster.create_database())
    load_sql_script(clone_url, dump_database(url))
    return clone_url

"""The infrastructure of each scenario: its database, and the network or disk that faults can disable."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psycopg

from tests.support import postgres
from tests.support.project import wait_until

_LOCAL_ADDRESS = "10.77.0.1"
_REMOTE_ADDRESS = "10.77.0.2"
_NAMESPACE = "reportfan-chaos"
_DISK_BYTES_PER_DELIVERY = 3000


@dataclass(frozen=True, kw_only=True)
class ChaosEnvironment:
    ledger_url: str
    host: str = "127.0.0.1"  # of the database and the relay
    cluster: postgres.PostgresCluster | None = None
    remote_command_prefix: Sequence[str] = ()  # runs a command on the remote host, if there is one
    disk_directory: Path | None = None  # a small file system that holds the ledger
    uses_mail_api: bool = False  # the relay is Mailgun's HTTP API instead of SMTP
    archive_directory: Path | None = None  # a file destination that gets every report too


def get_missing_requirement(scenario):
    """Return a message that names what this machine lacks for `scenario`, or None."""
    programs = {"pgbouncer": ["pgbouncer"], "partition": ["ip", "nft"]}.get(scenario, [])
    if scenario != "sqlite" and not postgres.find_postgres_bin_directory():
        return postgres.POSTGRES_INSTALL_HINT
    if missing_programs := [name for name in programs if not _find_program(name)]:
        return f"It needs {' and '.join(missing_programs)}. On Debian: apt-get install pgbouncer iproute2 nftables"
    if scenario in ("partition", "sqlite") and os.geteuid():
        return "It needs root, to make network namespaces or a small file system."
    return None


def _find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def _run_command(command):
    name, *arguments = command.split()
    subprocess.run([_find_program(name), *arguments], check=True)


def _unshare_mounts():
    """Enter a private mount namespace, so that mounts and named network namespaces are removed on exit."""
    os.unshare(os.CLONE_NEWNS)
    _run_command("mount --make-rprivate /")


@contextmanager
def open_postgres_environment(_directory, _delivery_count):
    with postgres.run_postgres_cluster(max_wal_size="256MB") as cluster:
        yield ChaosEnvironment(ledger_url=cluster.get_url("postgres"), cluster=cluster)


@contextmanager
def open_pgbouncer_environment(directory, delivery_count):
    port = postgres.find_unused_port()
    with open_postgres_environment(directory, delivery_count) as environment:
        cluster = environment.cluster
        (cluster.directory / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={cluster.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 10\nserver_round_robin = 1\nserver_login_retry = 1\n"
            "max_client_conn = 500\n"
        )
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        command = [_find_program("pgbouncer"), "-q", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=cluster.directory, **postgres.get_unprivileged_user_options()) as pgbouncer:
            try:
                wait_until(lambda: _can_connect(url))
                yield ChaosEnvironment(ledger_url=url, cluster=cluster)
            finally:
                pgbouncer.kill()


def _can_connect(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def open_partition_environment(_directory, _delivery_count):
    """Simulate two hosts as new network namespaces that are connected only to each other."""
    _unshare_mounts()
    os.unshare(os.CLONE_NEWNET)
    Path("/run/netns").mkdir(exist_ok=True)
    for command in (
        "mount -t tmpfs none /run/netns",
        "ip link set lo up",
        f"ip netns add {_NAMESPACE}",
        f"ip link add veth_local type veth peer name veth_remote netns {_NAMESPACE}",
        f"ip address add {_LOCAL_ADDRESS}/30 dev veth_local",
        "ip link set veth_local up",
        f"ip -n {_NAMESPACE} address add {_REMOTE_ADDRESS}/30 dev veth_remote",
        f"ip -n {_NAMESPACE} link set veth_remote up",
    ):
        _run_command(command)
    with postgres.run_postgres_cluster(max_wal_size="256MB", listen_addresses=f"127.0.0.1,{_LOCAL_ADDRESS}") as cluster:
        with (cluster.directory / "data/pg_hba.conf").open("a") as hba_file:
            hba_file.write(f"host all all {_LOCAL_ADDRESS}/30 trust\n")
        cluster.execute_sql("SELECT pg_reload_conf()")
        url = f"postgresql://postgres@{_LOCAL_ADDRESS}:{cluster.port}/postgres"
        wait_until(lambda: _can_connect(url))
        yield ChaosEnvironment(
            ledger_url=url,
            host=_LOCAL_ADDRESS,
            cluster=cluster,
            remote_command_prefix=[_find_program("ip"), "netns", "exec", _NAMESPACE],
        )


def drop_packets(ports):
    """Drop all packets between the two hosts on `ports`. An empty list restores the network."""
    rules = "flush ruleset\n"
    if ports:
        port_list = ", ".join(map(str, ports))
        rules += f"""table inet chaos {{
            chain input {{ type filter hook input priority 0; iifname veth_local tcp dport {{ {port_list} }} drop; }}
            chain output {{ type filter hook output priority 0; oifname veth_local tcp sport {{ {port_list} }} drop; }}
        }}\n"""
    subprocess.run([_find_program("nft"), "-f", "-"], input=rules, text=True, check=True)


@contextmanager
def open_sqlite_environment(directory, delivery_count):
    _unshare_mounts()
    disk_directory = directory / "disk"
    disk_directory.mkdir()
    _run_command(f"mount -t tmpfs -o size={2**27 + delivery_count * _DISK_BYTES_PER_DELIVERY} none {disk_directory}")
    try:
        yield ChaosEnvironment(ledger_url=f"sqlite:///{disk_directory}/ledger.db", disk_directory=disk_directory)
    finally:
        _run_command(f"umount --lazy {disk_directory}")


@contextmanager
def open_transports_environment(directory, delivery_count):
    (directory / "archive").mkdir()
    with open_postgres_environment(directory, delivery_count) as environment:
        yield replace(environment, uses_mail_api=True, archive_directory=directory / "archive")


SCENARIOS = {
    "postgres": open_postgres_environment,
    "pgbouncer": open_pgbouncer_environment,
    "partition": open_partition_environment,
    "sqlite": open_sqlite_environment,
    "transports": open_transports_environment,
}

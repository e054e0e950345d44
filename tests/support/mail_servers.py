"""Private instances of Postfix and Dovecot on loopback. Neither can relay mail to another host."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme

from tests.support.postgres import find_unused_port
from tests.support.project import wait_until

IMAP_PASSWORD = 'pä"ss word'

_POSTFIX_MAIN_CF = """\
compatibility_level = 3.6
queue_directory = {directory}/queue
data_directory = {directory}/data
maillog_file = {directory}/mail.log
maillog_file_prefixes = {directory}
myhostname = relay.test
mydestination =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
smtpd_peername_lookup = no
smtpd_reject_unlisted_recipient = no
in_flow_delay = 0
default_transport = error:relaying is disabled
relay_transport = error:relaying is disabled
recipient_delimiter = +
virtual_mailbox_domains = acme.test shop.test
virtual_mailbox_base = {directory}/mail
virtual_mailbox_maps = regexp:{{ {{/^s[0-9]+@acme.test$$/ sellers/}}, {{/@shop.test$$/ bounces/}} }}
virtual_uid_maps = static:{user.pw_uid}
virtual_gid_maps = static:{user.pw_gid}
"""
_POSTFIX_MASTER_CF = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
error unix - - n - - error
retry unix - - n - - error
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
"""
_DOVECOT_CONF = """\
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap
listen = 127.0.0.1
auth_failure_delay = 0
ssl_cert = <{directory}/server.pem
ssl_key = <{directory}/server.pem
mail_location = maildir:{directory}/mail/%u
passdb {{
  driver = passwd-file
  args = {directory}/users
}}
userdb {{
  driver = static
  args = uid={user.pw_uid} gid={user.pw_gid} home={directory}/mail/%u
}}
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


@dataclass
class PostfixServer:
    """Delivers mail for s<N>@acme.test to `seller_maildir`. Other addresses bounce, to `bounce_maildir`."""

    port: int
    log_path: Path
    seller_maildir: Path
    bounce_maildir: Path
    queue_directory: Path

    def wait_until_idle(self):
        """Wait until every client has disconnected and every queued message has left the queue."""

        def is_idle():
            log = self.log_path.read_text()
            has_queued_messages = any(
                path.is_file() for name in ("incoming", "active") for path in (self.queue_directory / name).iterdir()
            )
            has_no_clients = log.count(": connect from") == log.count(": disconnect from")
            return has_no_clients and not has_queued_messages and log.count("(queue active)") == log.count(": removed")

        wait_until(is_idle)


@dataclass
class DovecotServer:
    port: int
    tls_port: int
    ca_file: Path
    maildir: Path

    def deliver_message(self, file_name, message):
        (self.maildir / "tmp" / file_name).write_text(message)
        (self.maildir / "tmp" / file_name).rename(self.maildir / "new" / file_name)


@contextmanager
def run_postfix(extra_settings=""):
    with _prepare_server("postfix", "postfix") as (executable, directory, user):
        port, config_directory = find_unused_port(), directory / "etc"
        for name in ("etc", "queue"):
            (directory / name).mkdir()
        (config_directory / "main.cf").write_text(
            _POSTFIX_MAIN_CF.format(directory=directory, user=user) + extra_settings
        )
        (config_directory / "master.cf").write_text(_POSTFIX_MASTER_CF.format(port=port))
        for file in config_directory.iterdir():
            os.utime(file, (0, 0))  # Postfix delays its start if a configuration file was just modified
        _run_command(executable, "-c", config_directory, "start")
        try:
            yield PostfixServer(
                port=port,
                log_path=directory / "mail.log",
                seller_maildir=directory / "mail/sellers",
                bounce_maildir=directory / "mail/bounces",
                queue_directory=directory / "queue",
            )
        finally:
            _run_command(executable, "-c", config_directory, "abort")


@contextmanager
def run_dovecot():
    with _prepare_server("dovecot", "dovecot-imapd") as (executable, directory, user):
        if not subprocess.check_output([executable, "--version"], text=True).startswith("2.3."):
            pytest.skip("This configuration is for Dovecot 2.3, as in Debian 12.")
        server = DovecotServer(
            port=find_unused_port(),
            tls_port=find_unused_port(),
            ca_file=directory / "ca.pem",
            maildir=directory / "mail/bounces",
        )
        certificate_authority = trustme.CA()
        certificate_authority.cert_pem.write_to_path(server.ca_file)
        certificate_authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            directory / "server.pem"
        )
        for name in ("", "cur", "new", "tmp"):
            (server.maildir / name).mkdir()
            os.chown(server.maildir / name, user.pw_uid, user.pw_gid)
        (directory / "users").write_text(f"bounces:{{PLAIN}}{IMAP_PASSWORD}\n")
        (directory / "dovecot.conf").write_text(_DOVECOT_CONF.format(directory=directory, user=user, **vars(server)))
        with subprocess.Popen([executable, "-F", "-c", directory / "dovecot.conf"]) as process:
            try:
                wait_until(lambda: is_port_open(server.port))
                yield server
            finally:
                process.terminate()


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _prepare_server(name, package):
    """Yield the server's executable, a temporary directory and the mailbox owner, or skip the test."""
    executable = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not executable:
        pytest.skip(f"{name} is missing. On Debian or Ubuntu: apt-get install {package}")
    if os.geteuid():
        pytest.skip(f"Only root can start {name}. Run this test with sudo, or in a container.")
    with tempfile.TemporaryDirectory(prefix=f"reportfan-{name}-", ignore_cleanup_errors=True) as temporary_directory:
        directory, user = Path(temporary_directory), pwd.getpwnam("nobody")
        directory.chmod(0o755)
        (directory / "mail").mkdir()
        os.chown(directory / "mail", user.pw_uid, user.pw_gid)
        yield executable, directory, user


def _run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

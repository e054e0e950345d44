"""A private instance of OpenSSH on loopback, which offers only SFTP, to one key."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tests.support.postgres import find_unused_port
from tests.support.project import wait_until

_SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {directory}/host_key
AuthorizedKeysFile {directory}/authorized_keys
AuthenticationMethods publickey
PidFile none
StrictModes no
UsePAM no
DisableForwarding yes
ForceCommand internal-sftp
Subsystem sftp internal-sftp
"""


def generate_ssh_key():
    """Return a private and a public key in OpenSSH's formats."""
    key = Ed25519PrivateKey.generate()
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
    )


class SshServer:
    def __init__(self, directory):
        self._program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            pytest.skip("It needs OpenSSH. On Debian: apt-get install openssh-server")
        if not os.geteuid():
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # its init script would create this
        self._directory, self._process, self.port = directory, None, find_unused_port()
        host_private_key, self.host_key = generate_ssh_key()
        self.private_key, public_key = generate_ssh_key()
        directory.mkdir()
        (directory / "host_key").touch(mode=0o600)
        (directory / "host_key").write_text(host_private_key)
        (directory / "authorized_keys").write_text(public_key)
        (directory / "config").write_text(_SSHD_CONFIG.format(port=self.port, directory=directory))

    def build_settings(self, root):
        url = f"sftp://{getpass.getuser()}@127.0.0.1:{self.port}{root}"
        return {"url": url, "private_key": self.private_key, "host_key": self.host_key}

    def start(self):
        options = ["-D", "-f", self._directory / "config", "-E", self._directory / "log"]
        self._process = subprocess.Popen([self._program, *options])
        wait_until(self._is_listening, timeout_seconds=10)
        return self

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()
            self._process = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def _is_listening(self):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

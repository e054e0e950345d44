"""The `ssl-mode` of a MySQL URL, against MariaDB servers with and without TLS."""

import shutil

import pytest
import trustme

from core.errors import DataError
from tests.reports.sources.dialects.helpers import query_source
from tests.support import mariadb
from tests.support.postgres import create_unprivileged_directory

pytestmark = pytest.mark.skipif(not mariadb.find_mariadb_executable(), reason=mariadb.MARIADB_INSTALL_HINT)


@pytest.fixture(scope="module")
def certificate_directory():
    directory, authority = create_unprivileged_directory("reportfan-tls-"), trustme.CA()
    authority.cert_pem.write_to_path(f"{directory}/ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(f"{directory}/server.pem")
    trustme.CA().cert_pem.write_to_path(f"{directory}/other.pem")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def tls_server(certificate_directory):
    with mariadb.run_mariadb(
        *(f"--ssl-{name}={certificate_directory}/server.pem" for name in ("cert", "key"))
    ) as server:
        yield server


def is_encrypted(project, server, host, options):
    url = f"mysql://root@{host}:{server.port}/mysql?{options}"
    [(_, cipher)] = query_source(project, url, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    return bool(cipher)


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("127.0.0.1", "ssl-mode=DISABLED", False),
        ("127.0.0.1", "ssl-mode=PREFERRED", True),
        ("127.0.0.1", "ssl-mode=REQUIRED", True),
        ("127.0.0.1", "sslMode=required&ssl-ca={}/other.pem", True),
        ("127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca={}/ca.pem", True),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca={}/ca.pem", True),
        ("localhost", "ssl_ca={}/ca.pem", True),
    ],
)
def test_ssl_mode_selects_encryption(sqlite_project, tls_server, certificate_directory, host, options, expected):
    assert is_encrypted(sqlite_project, tls_server, host, options.format(certificate_directory)) is expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ssl-mode=VERIFY_CA&ssl-ca={}/other.pem", "certificate verify failed"),
        ("ssl-ca={}/other.pem", "certificate verify failed"),
        ("ssl-mode=VERIFY_IDENTITY&ssl-ca={}/ca.pem", "mismatch"),
        ("ssl-mode=VERIFY_IDENTITY", "certificate verify failed"),
        ("ssl-mode=VERIFY_CA", "needs ssl-ca"),
        ("ssl-mode=VERIFY_CA&ssl-ca={}/absent.pem", "unusable ssl-ca"),
        ("ssl-mode=yes", "Use one of DISABLED"),
    ],
)
def test_unverifiable_server_is_refused(sqlite_project, tls_server, certificate_directory, options, message):
    with pytest.raises(DataError, match=message):
        is_encrypted(sqlite_project, tls_server, "127.0.0.1", options.format(certificate_directory))


@pytest.mark.slow
def test_only_preferred_falls_back_to_plain_text(sqlite_project):
    with mariadb.run_mariadb("--skip-ssl") as server:
        assert not is_encrypted(sqlite_project, server, "127.0.0.1", "ssl-mode=PREFERRED")
        with pytest.raises(DataError, match="SSL is required"):
            is_encrypted(sqlite_project, server, "127.0.0.1", "ssl-mode=REQUIRED")

"""The adapter for MySQL and MariaDB."""

import codecs
import re
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, override

from sqlalchemy import URL, Connection, Engine

from reports.models.columns import ColumnType
from reports.sources.sql.dialects.base import (
    SOCKET_TIMEOUT_MARGIN_SECONDS,
    DialectAdapter,
    InvalidSourceError,
    convert_to_naive_utc,
)

_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_SSL_OPTION_PATTERN = re.compile(r"ssl[-_]?(mode|ca|capath|cert|key|cipher)", re.IGNORECASE)
# By the protocol's type code. Integers are inferred from their values, because they may be unsigned.
_COLUMN_TYPES_BY_CODE: Mapping[int, ColumnType] = {
    **dict.fromkeys((0, 246), ColumnType.DECIMAL),
    **dict.fromkeys((4, 5), ColumnType.FLOAT),
    7: ColumnType.INSTANT,  # TIMESTAMP, which the server converts to the session's zone
    10: ColumnType.DATE,
    11: ColumnType.DURATION,  # TIME, which may be negative or exceed a day
    12: ColumnType.TIMESTAMP,  # DATETIME
    # VARCHAR, JSON, ENUM, SET, TEXT and CHAR. Binary strings share these codes, and are shown in hexadecimal.
    **dict.fromkeys((15, 245, *range(247, 255)), ColumnType.TEXT),
}
_LENIENT_UTF8 = "reportfan_lenient_utf8"


def _decode_utf8_leniently(data: Any, errors: str = "strict") -> tuple[str, int]:
    return codecs.utf_8_decode(data, "replace", True)


# The server stores and returns surrogate code points as UTF-8. PyMySQL takes an encoding, but no error handler.
codecs.register({_LENIENT_UTF8: codecs.CodecInfo(codecs.utf_8_encode, _decode_utf8_leniently, name=_LENIENT_UTF8)}.get)


class MysqlAdapter(DialectAdapter):
    """MySQL and MariaDB. The server decides which, since users write either scheme for both."""

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str | None:
        packages = {"mysqldb": "mysqlclient", "mysqlconnector": "mysql-connector-python", "mariadbconnector": "mariadb"}
        return packages.get(url.drivername.partition("+")[2])

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        driver_connection: Any = connection.connection.driver_connection
        if connection.dialect.driver == "pymysql" and driver_connection.encoding == "utf8":
            driver_connection.encoding = _LENIENT_UTF8
        if self._is_mariadb(connection):
            timeout_setting = f"max_statement_time = {self._timeout_seconds}"
        else:
            timeout_setting = f"max_execution_time = {self._timeout_milliseconds}"
        connection.exec_driver_sql(f"SET SESSION time_zone = '+00:00', {timeout_setting}")
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        connection.exec_driver_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    @override
    @contextmanager
    def isolate_errors(self, connection: Connection, is_timed_out: Callable[[], bool]) -> Iterator[Connection]:
        yield connection  # A failed statement does not end the transaction.

    @override
    def convert_parameter(self, value: object) -> object:
        return convert_to_naive_utc(value)

    @override
    def _get_column_type(self, column_description: Sequence[Any]) -> ColumnType | None:
        return _COLUMN_TYPES_BY_CODE.get(column_description[1])

    @override
    def _create_engine(self, url: URL) -> Engine:
        if url.drivername not in ("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"):
            return self._create_pooled_engine(url)

        from pymysql.constants import FIELD_TYPE
        from pymysql.converters import conversions

        url, tls_arguments = _extract_tls_arguments(url)
        return self._create_pooled_engine(
            url.set(drivername="mysql+pymysql"),  # this dialect supports both servers
            connect_args={
                "read_timeout": self._timeout_whole_seconds + SOCKET_TIMEOUT_MARGIN_SECONDS,
                # Decode BIT as an integer. As the bytes that the server sends, a zero would be truthy.
                "conv": {**conversions, FIELD_TYPE.BIT: int.from_bytes},
                **tls_arguments,
            },
        )

    @staticmethod
    def _is_mariadb(connection: Connection) -> bool:
        if "version" not in connection.info:  # `info` lives as long as the pooled connection
            connection.info["version"] = connection.exec_driver_sql("SELECT VERSION()").scalar_one()
        return "mariadb" in connection.info["version"].lower()


def _extract_tls_arguments(url: URL) -> tuple[URL, dict[str, object]]:
    """Return `url` without the TLS options of MySQL's own clients, and the PyMySQL arguments that mean the same."""
    option_names = {key: match[1].lower() for key in url.query if (match := _SSL_OPTION_PATTERN.fullmatch(key))}
    options = {name: url.normalized_query[key][-1] for key, name in option_names.items()}
    if "mode" not in options and all(key.startswith("ssl_") for key in option_names):
        return url, {}  # SQLAlchemy's spelling, which SQLAlchemy interprets

    has_authority = "ca" in options or "capath" in options
    mode = options.get("mode", "VERIFY_CA" if has_authority else "PREFERRED").upper()
    if mode not in _SSL_MODES:
        raise InvalidSourceError(f"has ssl-mode={options['mode']}. Use one of {', '.join(_SSL_MODES)}.")
    if mode == "VERIFY_CA" and not has_authority:
        raise InvalidSourceError("has ssl-mode=VERIFY_CA, which needs ssl-ca=FILE.")

    url = url.difference_update_query(option_names)
    if mode == "DISABLED":
        return url, {"ssl_disabled": True}
    if mode == "PREFERRED" and "cert" not in options:
        return url, {}  # PyMySQL's default
    try:
        return url, {"ssl": _create_tls_context(mode, options)}
    except OSError as error:
        raise InvalidSourceError(f"has an unusable ssl-ca, ssl-cert, ssl-key or ssl-cipher: {error}") from error


def _create_tls_context(mode: str, options: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=options.get("ca"), capath=options.get("capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL generates would fail
    context.check_hostname = mode == "VERIFY_IDENTITY"
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("VERIFY") else ssl.CERT_NONE
    if "cert" in options:
        context.load_cert_chain(options["cert"], options.get("key"))
    if "cipher" in options:
        context.set_ciphers(options["cipher"])
    return context

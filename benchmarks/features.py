"""Measure each feature through its command, including start-up, on the reference data."""

import shutil
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from operator import add

import trustme
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from benchmarks.environment import (
    BENCHMARK_PERIOD,
    CHECKOUT_ROOT,
    QUERY_PATH,
    REFERENCE_DIRECTORY,
    REPORT_DIRECTORY,
    REPORT_SETTINGS_PATH,
    BenchmarkProject,
    Measurement,
    build_replay_arguments,
    run_timed_command,
)
from tests.support.bounce_messages import build_dsn

_SELLER_COUNT = 20_000
_SLOW_FEATURE_SELLER_COUNT = 10_000
_PDF_SELLER_COUNT = 2000
_BOUNCE_COUNT = 2000
_PROTECTED_PDF_SELLER_COUNT = 200
_CPU_BOUND_SELLER_COUNT = 3000
_HEALTH_TENANT_COUNT = 10_000
_DKIM_KEY_BITS = 2048
_CHARTS_TEMPLATE = """{% extends "layout.html" %}{% block content %}
{{ line_chart(data.shipments, "order_ref", "cents") }}{{ bar_chart(data.shipments, "order_ref", "cents") }}
{% endblock %}"""


@dataclass(frozen=True, kw_only=True)
class _Variant:
    """The reference job with one feature changed."""

    seller_count: int
    configure_project: Callable[[BenchmarkProject], None] = lambda _project: None
    variables: dict[str, str] = field(default_factory=dict)
    sink_options: dict[str, object] = field(default_factory=dict)
    mails_per_seller: float = 1
    measure_send: Callable[..., Measurement] = BenchmarkProject.measure_replayed_send


def measure_mails(environment):
    certificate_authority, tls_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("127.0.0.1").configure_cert(tls_context)
    ca_path = environment.directory / "ca.pem"
    certificate_authority.cert_pem.write_to_path(ca_path)
    variants = {
        "the reference": _Variant(seller_count=_SELLER_COUNT),
        "the starter's daily report": _Variant(seller_count=_SELLER_COUNT, configure_project=_use_starter_report),
        "two charts": _Variant(seller_count=_SLOW_FEATURE_SELLER_COUNT, configure_project=_add_charts),
        "a CSV attached": _Variant(seller_count=_SELLER_COUNT, configure_project=partial(_attach_dataset, "csv")),
        "an XLSX attached": _Variant(
            seller_count=_SLOW_FEATURE_SELLER_COUNT, configure_project=partial(_attach_dataset, "xlsx")
        ),
        "a PDF attached": _Variant(seller_count=_PDF_SELLER_COUNT, configure_project=partial(_attach_document, "pdf")),
        "subscribers from a CSV file": _Variant(seller_count=_SELLER_COUNT, configure_project=_use_subscriber_file),
        "STARTTLS": _Variant(
            seller_count=_SELLER_COUNT,
            variables={"REPORTFAN_SMTP__SECURITY": "starttls", "REPORTFAN_SMTP__CA_FILE": str(ca_path)},
            sink_options={"tls_context": tls_context},
        ),
        "a relay without PIPELINING": _Variant(seller_count=_SELLER_COUNT, sink_options={"pipelining": False}),
        "a `rate` that is never reached": _Variant(
            seller_count=_SELLER_COUNT, variables={"REPORTFAN_SMTP__RATE": "100000/s"}
        ),
    }
    return _measure_variants(environment, variants)


def measure_options(environment):
    variants = {
        "DKIM with RSA": _Variant(seller_count=_CPU_BOUND_SELLER_COUNT, configure_project=_add_dkim_key),
        "a Cc for each seller": _Variant(
            seller_count=_SLOW_FEATURE_SELLER_COUNT, configure_project=_add_cc, mails_per_seller=2
        ),
        "two windows": _Variant(seller_count=_SLOW_FEATURE_SELLER_COUNT, configure_project=_add_windows),
        "`send_if`": _Variant(seller_count=_SLOW_FEATURE_SELLER_COUNT, configure_project=_add_condition),
        "three frequencies and sellers' hours": _Variant(
            seller_count=_SELLER_COUNT,
            configure_project=_add_schedules,
            mails_per_seller=0.5,
            measure_send=BenchmarkProject.measure_scheduled_send,
        ),
        "the workbook": _Variant(
            seller_count=_CPU_BOUND_SELLER_COUNT, configure_project=partial(_attach_document, "xlsx")
        ),
        "a PDF with a password": _Variant(
            seller_count=_PROTECTED_PDF_SELLER_COUNT, configure_project=_attach_protected_pdf
        ),
    }
    return _measure_variants(environment, variants)


def measure_health(environment):
    """Measure `health` while every tenant has an open run, which is the most that it has to load."""
    project = environment.create_project(_HEALTH_TENANT_COUNT, tenant_count=_HEALTH_TENANT_COUNT)
    project.run_cli("run", "--once", "--role", "scheduler")
    project.run_cli(*build_replay_arguments())
    measurement = project.run_cli("health")
    yield (
        f"`health`, {_HEALTH_TENANT_COUNT:,} tenants with an open run",
        f"{measurement.elapsed_seconds:.2f} s; {measurement.cpu_seconds:.2f} s of processor time",
    )


def measure_commands(environment):
    project = environment.create_project(_SELLER_COUNT)
    _use_starter_report(project)
    project.measure_replayed_send()
    for index in range(_BOUNCE_COUNT):
        project.write_file(f"bounces/{index}.eml", build_dsn(f"{index:064x}", f"seller{index}@example.test"))

    sent_date = date.fromisoformat(BENCHMARK_PERIOD)
    empty_periods = f"{sent_date - timedelta(days=30)}..{sent_date - timedelta(days=1)}"
    replay_prefix = ("replay", "shipments", "--yes", "--period")
    commands = {
        "`lookup`": ("lookup", "seller777@example.test"),
        f"`feed` of {_SELLER_COUNT:,} entries": ("feed", "--consumer", "benchmark"),
        "`replay` of a sent period": (*replay_prefix, BENCHMARK_PERIOD),
        "`replay` of the next day, which seeks late rows": (*replay_prefix, sent_date + timedelta(days=1)),
        "`replay` of 30 days with no rows": (*replay_prefix, empty_periods),
        "`preview --all`": ("preview", "shipments", "--period", BENCHMARK_PERIOD, "--all"),
        "`revise` with nothing changed": ("revise", "shipments", "--period", BENCHMARK_PERIOD, "--yes"),
        f"`ingest` of {_BOUNCE_COUNT:,} bounces": ("ingest", project.directory / "bounces"),
    }
    start_up = run_timed_command([sys.executable, "-m", "reportfan", "--version"], {})
    yield "start-up (`--version`)", f"{start_up.elapsed_seconds:.2f} s"
    for label, arguments in commands.items():
        yield label, f"{project.run_cli(*arguments).elapsed_seconds:.2f} s"


def _measure_variants(environment, variants):
    for label, variant in variants.items():
        project = environment.create_project(variant.seller_count)
        project.variables |= variant.variables
        variant.configure_project(project)
        mail_count = round(variant.seller_count * variant.mails_per_seller)
        measurement = variant.measure_send(project, **variant.sink_options)
        yield f"{label}, {mail_count:,} mails", measurement.format_send_cost(mail_count)


def _add_charts(project):
    project.write_file(f"{REPORT_DIRECTORY}/body.html", _CHARTS_TEMPLATE)


def _attach_dataset(file_format, project):
    project.add_report_settings(dataset=f'attach = ["{file_format}"]')


def _attach_document(file_format, project):
    project.add_report_settings(top_level=f'attach = ["{file_format}"]')


def _attach_protected_pdf(project):
    project.add_report_settings(top_level='attach = ["pdf"]\nper_subscriber.pdf_password = "pin"')
    project.add_subscriber_columns("'pin-' || id AS pin")


def _add_dkim_key(project):
    key = rsa.generate_private_key(public_exponent=65537, key_size=_DKIM_KEY_BITS)
    project.write_file("dkim.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())
    settings = '[dkim."example.test"]\nselector = "reports"\nkey_file = "dkim.pem"\n'
    project.edit_file("reportfan.toml", lambda text: f"{text}\n{settings}")


def _add_cc(project):
    project.add_report_settings(top_level='per_subscriber.cc = "manager"')
    project.add_subscriber_columns("'manager' || id || '@example.test' AS manager")


def _add_windows(project):
    """Add two datasets with a `window`. Both windows contain the period, so each has the reference rows."""
    for name, window in (("month", "month_to_date"), ("trend", "14d")):
        table = f'[data.{name}]\nquery = "shipments.sql"\nowner = "seller_id"\nwindow = "{window}"'
        project.add_report_settings(dataset=table)
        total = f'{{{{ data.{name}|total("cents") }}}}'
        project.edit_file(f"{REPORT_DIRECTORY}/body.txt", partial(add, total))


def _add_condition(project):
    project.add_report_settings(top_level="""send_if = 'data.shipments|total("cents") > subscriber.threshold'""")
    project.add_subscriber_columns("mod(id, 100) AS threshold")


def _add_schedules(project):
    """Offer three frequencies. Every second seller chooses the daily mail, at an hour of today that has passed."""
    frequencies = 'every = ["day", "week", "month"]\nat = "00:00"'
    project.edit_file(REPORT_SETTINGS_PATH, lambda text: text.replace('every = "day"\nat = "07:00"', frequencies))
    project.add_report_settings(top_level='per_subscriber = { every = "frequency", at = "send_hour" }')
    project.add_subscriber_columns(
        "(ARRAY['day', 'week', 'day', 'month'])[1 + mod(id, 4)] AS frequency, "
        f"mod(id / 2, {datetime.now(UTC).hour + 1}) || ':00' AS send_hour"
    )


def _use_starter_report(project):
    """Switch to the starter's daily report: the built-in layout, two windows, a chart, a text part and late rows."""
    report_directory = project.directory / REPORT_DIRECTORY
    shutil.rmtree(report_directory)
    for directory in (REPORT_DIRECTORY, "templates"):
        shutil.copytree(CHECKOUT_ROOT / "templates/starter" / directory, project.directory / directory)
    shutil.copy(REFERENCE_DIRECTORY / REPORT_DIRECTORY / "subscribers.sql", report_directory)
    starter_columns = "id, order_ref, item, status, amount"
    reference_columns = "order_ref AS id, order_ref, item, status, round(cents / 100.0, 2) AS amount"
    project.edit_file(QUERY_PATH, lambda sql: sql.replace(starter_columns, reference_columns))
    project.write_file("tenants.csv", "id,timezone,currency\nacme,UTC,USD\n")


def _use_subscriber_file(project):
    rows = "".join(
        f"acme,{seller_id},{seller_id},seller{seller_id}@example.test,Seller {seller_id}\n"
        for seller_id in range(1, _SELLER_COUNT + 1)
    )
    project.write_file(f"{REPORT_DIRECTORY}/sellers.csv", f"tenant,id,owner,email,name\n{rows}")
    project.edit_file(REPORT_SETTINGS_PATH, lambda text: text.replace("subscribers.sql", "sellers.csv"))

"""Measure the reference job through each mail API and destination. Every server is on loopback."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from benchmarks.environment import DEFAULT_CONNECTION_COUNT, PROCESS_COUNT, build_replay_arguments
from benchmarks.sink import TOKEN_PATH, run_http_sink
from tests.support.cloud import AWS_REGION, ISOLATED_SDK_ENVIRONMENT
from tests.support.file_stores import open_file_store
from tests.support.http_apis import SECRET, FakeWebhookReceiver

_AWS_SETTINGS = {"region": AWS_REGION, "access_key_id": "AKIDFAKE", "secret_access_key": SECRET}
_UNREACHED_RATE = "100000/s"  # replaces the default limit of a chat service


def measure_transports(environment):
    for label, (seller_count, open_sink) in _VARIANTS.items():
        project = environment.create_project(seller_count)
        project.variables |= ISOLATED_SDK_ENVIRONMENT
        with open_sink(project) as count_messages:
            measurement = project.run_single_pass([build_replay_arguments()])
            measurement = replace(measurement, message_count=count_messages())
        yield f"{label}, {seller_count:,} mails", measurement.format_send_cost(seller_count)


def _set_relay(project, settings):
    project.edit_file("reportfan.toml", lambda text: text.partition("[smtp]")[0])
    _set_dispatch_variables(project, "SMTP", settings)


def _set_destination(project, settings):
    project.add_report_settings(top_level='deliver_to = ["target"]')
    _set_dispatch_variables(project, "DESTINATIONS__TARGET", settings)


def _set_dispatch_variables(project, table_name, settings):
    for name, value in (settings | {"connections": DEFAULT_CONNECTION_COUNT // PROCESS_COUNT}).items():
        project.variables[f"REPORTFAN_{table_name}__{name.upper()}"] = str(value)


@contextmanager
def _open_http_sink(apply_settings, settings, project, *, status=200, body=b""):
    """Yield a function that counts the messages. In the values of `settings`, `{url}` is the sink's URL."""
    with run_http_sink(status, body) as sink:
        url = f"http://127.0.0.1:{sink.port}"
        apply_settings(project, {name: value.format(url=url) for name, value in settings.items()})
        yield lambda: sink.counters.message_count


@contextmanager
def _open_directory_sink(type_name, project):
    """Yield a function that counts the stored files."""
    with open_file_store(type_name, project.directory) as store:
        _set_destination(project, store.settings)
        yield lambda: len(store.read_files())


def _define_mail_api(settings, **response):
    return partial(_open_http_sink, _set_relay, {"api_url": "{url}"} | settings, **response)


def _define_destination(settings, **response):
    return partial(_open_http_sink, _set_destination, {"url": "{url}"} | settings, **response)


_GRAPH_SETTINGS = {
    "transport": "graph",
    "oauth__token_url": "{url}" + TOKEN_PATH,
    "oauth__client_id": "benchmark",
    "oauth__client_secret": SECRET,
}
# The seller count of each variant, and the context manager that runs its sink and configures the project.
_VARIANTS = {
    "SES": (2000, _define_mail_api({"transport": "ses", **_AWS_SETTINGS}, body=b'{"MessageId": "fake-id"}')),
    "Graph": (3000, _define_mail_api(_GRAPH_SETTINGS, status=202)),
    "Mailgun": (3000, _define_mail_api({"transport": "mailgun", "api_key": SECRET}, body=b'{"id": "<fake-id>"}')),
    "a directory": (2000, partial(_open_directory_sink, "file")),
    "S3": (1500, _define_destination({"url": "s3://archive/reports", "api_url": "{url}", **_AWS_SETTINGS})),
    "SFTP": (600, partial(_open_directory_sink, "sftp")),
    "Slack": (2000, _define_destination({"type": "slack", "rate": _UNREACHED_RATE}, body=b"ok")),
    "Teams": (2000, _define_destination({"type": "teams", "rate": _UNREACHED_RATE}, status=202)),
    "a webhook": (2000, _define_destination({"secret": FakeWebhookReceiver.signing_secret})),
}

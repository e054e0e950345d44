"""Measure a run that follows a frozen period, with `id` and with the default check for late rows."""

from datetime import UTC, datetime, timedelta
from itertools import product

from benchmarks.environment import QUERY_PATH, REPORT_DIRECTORY, REPORT_SETTINGS_PATH

_REMOTE_DELAY_SECONDS = 0.002
# The seller count and the tenant count.
_WORKLOADS = {"one tenant": (8000, 1), "1,000 tenants": (2000, 1000)}


def measure_second_day(environment):
    """Send three consecutive days: the first as the baseline, the second by `replay`, and the third when it is due."""
    today = datetime.now(UTC).date()
    with environment.open_remote_environment(_REMOTE_DELAY_SECONDS) as remote_environment:
        for (workload_label, (seller_count, tenant_count)), has_id in product(_WORKLOADS.items(), (False, True)):
            project = remote_environment.create_project(seller_count, tenant_count=tenant_count)
            _configure_project(project, has_id=has_id)
            label = f"{workload_label}, {'`id`' if has_id else 'default'}"
            for day_label, age_days in (("first day", 3), ("second day, replayed", 2)):
                measurement = project.measure_replayed_send(period=today - timedelta(days=age_days))
                yield f"{label}, {day_label}", measurement.format_send_cost(seller_count)
            yield f"{label}, third day, due", project.measure_scheduled_send().format_send_cost(seller_count)
            if not has_id:
                yield f"{label}, checking one day", _measure_checks(project, today - timedelta(days=1))


def _configure_project(project, *, has_id):
    """Make yesterday the latest due period, and make the query return the reference rows for every period."""
    project.edit_file(REPORT_SETTINGS_PATH, lambda text: text.replace("07:00", "00:00"))
    project.edit_file(QUERY_PATH, lambda sql: sql.replace("updated_at >= :start AND updated_at", ":start"))
    if has_id:
        project.add_report_settings(dataset='id = "order_ref"')
        for name in ("body.html", "body.txt"):
            project.edit_file(f"{REPORT_DIRECTORY}/{name}", lambda text: f"{text}{{{{ late.shipments|length }}}}")


def _measure_checks(project, day):
    project.execute_sql(f"UPDATE reportfan.runs SET late_check_at = now() WHERE period = '{day}'")
    measurement = project.run_cli("run", "--once", "--role", "scheduler")
    assert "late row check failed" not in measurement.output, measurement.output[-3000:]
    assert project.execute_sql("SELECT count(*) FROM reportfan.runs WHERE late_check_at <= now()") == [(0,)]
    return f"{measurement.elapsed_seconds:.1f} s; {measurement.cpu_seconds:.1f} s of processor time"

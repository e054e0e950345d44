"""Compare reportfan with other job queues on the same job."""

from dataclasses import replace

from benchmarks.environment import CHECKOUT_ROOT, DEFAULT_SELLER_COUNT

# The slow peers' rate does not increase with the job size, and the default size would take them ten minutes.
_SLOW_PEER_SELLER_COUNT = 10_000
# With these sizes, each side of the round-trip case sends for about 30 seconds.
_ROUND_TRIP_PEER_SELLER_COUNT = 4000
_ROUND_TRIP_SELLER_COUNT = 20_000
_ROUND_TRIP_CONNECTION_COUNT = 10
_ROUND_TRIP_SECONDS = 0.02
_FAST_PEER_NAMES = ("graphile_worker", "pgqueuer")
_STATEMENT_SELLER_COUNT = 2000
_STATEMENT_PEER_SELLER_COUNT = 100
_DATABASE_DELAY_SECONDS = 0.002
_SMALL_TENANT_COUNT = 3000
_SMALL_TENANT_SELLER_COUNT = 10 * _SMALL_TENANT_COUNT


def measure_loopback(environment):
    peer_rates = measure_peer_rates(environment, _FAST_PEER_NAMES, DEFAULT_SELLER_COUNT)
    peer_rates |= measure_peer_rates(environment, ("procrastinate", "post_office"), _SLOW_PEER_SELLER_COUNT)
    yield from format_peer_rates(peer_rates)
    yield from _compare_send_methods(environment, peer_rates, DEFAULT_SELLER_COUNT)
    measurement = environment.create_project(DEFAULT_SELLER_COUNT, use_sqlite=True).measure_scheduled_send()
    yield "reportfan on SQLite, when due", format_rate(measurement, DEFAULT_SELLER_COUNT, peer_rates)


def measure_remote(environment):
    """Compare send rates when every reply of the ledger and the source is delayed."""
    yield from _compare_remotely(environment, DEFAULT_SELLER_COUNT, tenant_count=1)


def measure_remote_tenants(environment):
    yield from _compare_remotely(environment, _SMALL_TENANT_SELLER_COUNT, tenant_count=_SMALL_TENANT_COUNT)


def measure_round_trip(environment):
    """Compare send rates when every SMTP reply is delayed by a network round trip."""
    network_options = {"connection_count": _ROUND_TRIP_CONNECTION_COUNT, "round_trip_seconds": _ROUND_TRIP_SECONDS}
    peer_rates = measure_peer_rates(environment, _FAST_PEER_NAMES, _ROUND_TRIP_PEER_SELLER_COUNT, **network_options)
    yield from format_peer_rates(peer_rates)

    measurement = environment.create_project(_ROUND_TRIP_SELLER_COUNT).measure_replayed_send(**network_options)
    max_rate = _ROUND_TRIP_CONNECTION_COUNT / _ROUND_TRIP_SECONDS
    share = measurement.get_verified_send_rate(_ROUND_TRIP_SELLER_COUNT) / max_rate
    rate_text = format_rate(measurement, _ROUND_TRIP_SELLER_COUNT, peer_rates)
    yield "reportfan, replayed", f"{rate_text}, {share:.0%} of one mail a round trip"


def measure_statement(environment):
    """Compare send rates for a mail with 180 rows, two charts, a PDF, a CSV file and an XLSX file."""
    environment = replace(environment, workload_directory=CHECKOUT_ROOT / "benchmarks/statement")
    peer_rates = measure_peer_rates(environment, ["weasyprint"], _STATEMENT_PEER_SELLER_COUNT)
    yield from format_peer_rates(peer_rates)
    measurement = environment.create_project(_STATEMENT_SELLER_COUNT).measure_replayed_send("statement", "2026-11")
    yield "reportfan, replayed", format_rate(measurement, _STATEMENT_SELLER_COUNT, peer_rates)


def measure_peer_rates(environment, peer_names, seller_count, **options):
    """Return each peer's mails a second, by name."""
    return {
        peer_name: environment.run_peer(peer_name, seller_count, **options).get_verified_send_rate(seller_count)
        for peer_name in peer_names
    }


def format_peer_rates(peer_rates):
    return [(peer_name, f"{rate:,.{int(rate < 100)}f} mails/s") for peer_name, rate in peer_rates.items()]


def format_rate(measurement, seller_count, peer_rates):
    rate = measurement.get_verified_send_rate(seller_count)
    return f"{rate:,.0f} mails/s, {rate / max(peer_rates.values()):.2f}x the best peer"


def _compare_remotely(environment, seller_count, *, tenant_count):
    with environment.open_remote_environment(_DATABASE_DELAY_SECONDS) as remote_environment:
        peer_rates = measure_peer_rates(remote_environment, _FAST_PEER_NAMES, seller_count, tenant_count=tenant_count)
        yield from format_peer_rates(peer_rates)
        yield from _compare_send_methods(remote_environment, peer_rates, seller_count, tenant_count)


def _compare_send_methods(environment, peer_rates, seller_count, tenant_count=1):
    measurement = environment.create_project(seller_count, tenant_count=tenant_count).measure_replayed_send()
    yield "reportfan, replayed", format_rate(measurement, seller_count, peer_rates)
    measurement = environment.create_project(seller_count, tenant_count=tenant_count).measure_scheduled_send()
    yield "reportfan, when due", format_rate(measurement, seller_count, peer_rates)

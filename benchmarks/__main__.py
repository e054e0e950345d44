"""Run the benchmarks (`make bench`). Use an otherwise idle machine."""

import argparse
import platform

from benchmarks import (
    features,
    history,
    peer_comparison,
    retention,
    scale,
    second_day,
    sources,
    subscriber_page,
    transports,
    waiting_mail,
)
from benchmarks.environment import PROCESS_COUNT, open_benchmark_environment

# Each case takes a BenchmarkEnvironment and yields (label, formatted result) pairs.
_CASES = {
    "loopback": peer_comparison.measure_loopback,
    "round_trip": peer_comparison.measure_round_trip,
    "remote": peer_comparison.measure_remote,
    "remote_tenants": peer_comparison.measure_remote_tenants,
    "statement": peer_comparison.measure_statement,
    "tenants": scale.measure_tenants,
    "million": scale.measure_million,
    "waiting": waiting_mail.measure_waiting_mail,
    "neighbours": scale.measure_neighbours,
    "soak": scale.measure_soak,
    "history": history.measure_history,
    "idle": scale.measure_idle,
    "mails": features.measure_mails,
    "options": features.measure_options,
    "sources": sources.measure_sources,
    "transports": transports.measure_transports,
    "second_day": second_day.measure_second_day,
    "subscriber_page": subscriber_page.measure_subscriber_page,
    "health": features.measure_health,
    "commands": features.measure_commands,
    "retention": retention.measure_retention,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=_CASES, help="the cases to run (default: all)")
    case_names = parser.parse_args().cases or _CASES
    with open_benchmark_environment() as environment:
        [[version]] = environment.cluster.execute_sql("SHOW server_version")
        print(f"{PROCESS_COUNT} {platform.machine()} cores, Python {platform.python_version()}, PostgreSQL {version}")
        for case_name in case_names:
            print(case_name)
            for label, result in _CASES[case_name](environment):
                print(f"  {label:50} {result}", flush=True)


if __name__ == "__main__":
    main()

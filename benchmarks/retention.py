"""Measure whether retention bounds the ledger's size, and whether pruning stalls sending."""

import psycopg

from benchmarks.environment import open_benchmark_environment

_SELLER_COUNT = 5000
_ROUND_COUNT = 20
_LEDGER_SIZE_SQL = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = 'reportfan'"
_LONGEST_GAP_SQL = """
    SELECT extract(epoch FROM max(gap)) FROM (
        SELECT occurred_at - lag(occurred_at) OVER (ORDER BY occurred_at) AS gap FROM reportfan.history
         WHERE attempt IS NOT NULL AND run_id = (SELECT max(id) FROM reportfan.runs)
    ) gaps"""


def measure_retention(environment):
    """Send one run per round while the previous run is pruned. A plain VACUUM simulates autovacuum."""
    project = environment.create_project(_SELLER_COUNT)
    project.variables |= {"REPORTFAN_RETENTION__CONTENT": "1s", "REPORTFAN_RETENTION__HISTORY": "1s"}
    with psycopg.connect(project.ledger_url, autocommit=True) as connection:
        for round_number in range(1, _ROUND_COUNT + 1):
            report_name = f"round-{round_number}"
            project.add_report_alias(report_name)
            message_count = project.measure_replayed_send(report_name).message_count
            assert message_count == _SELLER_COUNT, f"{report_name} sent {message_count}, expected {_SELLER_COUNT}"
            connection.execute("VACUUM")
            [(size_bytes,)] = connection.execute(_LEDGER_SIZE_SQL)
            [(gap_seconds,)] = connection.execute(_LONGEST_GAP_SQL)
            yield (
                f"Round {round_number} of {_SELLER_COUNT:,} mails",
                f"{size_bytes / 2**20:.1f} MB, longest gap {gap_seconds * 1000:.0f} ms",
            )


def main():
    with open_benchmark_environment() as environment:
        for label, result in measure_retention(environment):
            print(f"{label}: {result}", flush=True)


if __name__ == "__main__":
    main()

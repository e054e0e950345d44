"""The key structure of `--json` output, the feed and the service log."""

import io
import json
from collections import defaultdict

from tests.contracts.scenario import QUEUED_DAY, UNSENT_DAY, create_held_run, create_outage, populate_ledger
from tests.contracts.snapshots import assert_snapshot_is_subset, collect_key_paths
from tests.support.project import REPORT_DATE


class OutputRecorder:
    """Runs commands with `--json`, and collects the key paths of their output by label."""

    def __init__(self, project):
        self.project, self.key_paths = project, defaultdict(set)

    def run_command(self, label, *arguments):
        output = self.project.run_cli_json(*label.split(), *arguments)
        self.key_paths[label] |= collect_key_paths(output)
        return output


def test_command_output_keys(sqlite_project, tmp_path, monkeypatch):
    keys = populate_ledger(sqlite_project)
    recorder = OutputRecorder(sqlite_project)
    run_command = recorder.run_command

    run_command("check")
    run_command("preview", "shipments", "--period", REPORT_DATE, "--out", tmp_path / "preview")
    run_command("preview --all", "shipments", "--period", REPORT_DATE)
    run_command("periods", "shipments", "--from", REPORT_DATE, "--to", REPORT_DATE)
    run_command("runs")
    run_command("deliveries", "shipments", "--period", REPORT_DATE)
    for subscriber_id in (*keys, "absent"):
        run_command("lookup", subscriber_id)
    run_command("replay", "shipments", "--period", f"{REPORT_DATE}..{UNSENT_DAY}")
    run_command("resend", keys["1"], "--yes")
    run_command("lookup", "1")
    run_command("ingest", sqlite_project.root / "bounces")
    run_command("ingest --dry-run", sqlite_project.root / "bounces")
    run_command("ingest --unmatched")
    sqlite_project.write_file("addresses.csv", "email\nimported@acme.test\n")
    run_command("suppress add", "manual@acme.test", "--yes")
    run_command("suppress import", sqlite_project.root / "addresses.csv", "--yes")
    run_command("suppress list")
    run_command("suppress lift", "manual@acme.test", "--yes")
    run_command("emit", "shipped", "--tenant", "acme", "--id", "pending")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b'{"id": "piped"}\n'))))
    run_command("emit shipped", "--tenant", "acme")
    run_command("events")
    for event_id in ("pending", "routed"):
        run_command("cancel-event", "shipped", "--tenant", "acme", "--id", event_id, "--yes")
    run_command("token create", "ana", "--tenant", "acme")
    run_command("token list")
    assert sqlite_project.run_cli("token", "revoke", "ana", "--yes").exit_code == 0
    create_outage(sqlite_project)
    run_command("health")
    run_command("acknowledge", "--all")
    run_command("pause", "--tenant", "acme", "--yes")
    run_command("resume", "--tenant", "acme", "--yes")
    run_command("resolve", keys["3"], "--as", "sent", "--yes")
    run_command("recover")
    run_command("cancel", "shipments", "--period", QUEUED_DAY, "--yes")
    sqlite_project.add_shipments(("acme", 1, "correction", f"{REPORT_DATE} 13:00:00"))
    run_command("revise", "shipments", "--period", REPORT_DATE, "--yes")
    run_command("erase", "s1@acme.test", "--yes")
    run_command("prune", "--yes")
    run_command("audit")

    entries = [json.loads(line) for line in sqlite_project.run_cli("feed", "--consumer", "billing").stdout.splitlines()]
    recorder.key_paths["feed"] = collect_key_paths(entries)
    run_command("feed --ack", entries[-1]["cursor"], "--consumer", "billing")
    assert_snapshot_is_subset("command_output", recorder.key_paths)


def test_release_output_keys(sqlite_project):
    create_held_run(sqlite_project)
    output = sqlite_project.run_cli_json("release", "shipments", "--period", QUEUED_DAY, "--yes")
    assert_snapshot_is_subset("release_output", {"release": collect_key_paths(output)})


def test_move_output_keys(sqlite_project, cluster):
    output = sqlite_project.run_cli_json("move", cluster.get_url("postgres"))
    # The keys of `rows` are table names, which belong to the ledger format and change with it.
    assert {"ledger", "target", "rows", "applied"} - set(output) == set()


def test_log_events_and_fields(sqlite_project):
    sqlite_project.configure(smtp={"connections": 1})
    sqlite_project.configure_report(every=None, at=None, event="shipped")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql", "SELECT tenant, seller_id, item FROM shipments WHERE tenant = :tenant"
    )
    sqlite_project.add_sellers(4)
    sqlite_project.relay.pipelining = False
    sqlite_project.relay.on_rcpt = {
        "s2@acme.test": "550 5.1.1 No such user",
        "s4@acme.test": "450 4.2.2 Mailbox full",
    }.get
    sqlite_project.run_cli_json("emit", "shipped", "--tenant", "acme", "--id", "first")
    process = sqlite_project.spawn_cli("run", "--once", "--verbose")
    assert process.wait(60) == 0, process.output()
    fields_by_event = defaultdict(set)
    for entry in (json.loads(line) for line in process.output().splitlines() if line.startswith("{")):
        fields_by_event[entry["event"]] |= set(entry)
    assert_snapshot_is_subset("log_events", fields_by_event)

"""The short form of the fault harness."""

import re
import subprocess
import sys

import pytest

from benchmarks.chaos.environments import SCENARIOS, get_missing_requirement
from tests.support.project import REPOSITORY_ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run_harness(scenario, *options):
    if missing_requirement := get_missing_requirement(scenario):
        pytest.skip(missing_requirement)
    command = [sys.executable, "-m", "benchmarks.chaos", "--scenario", scenario, *map(str, options)]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("scenario", sorted(SCENARIOS.keys() - {"transports"}))
def test_no_fault_causes_a_duplicate_or_a_loss(scenario):
    result = run_harness(scenario, "--deliveries", 24_000, "--faults", 15)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 duplicates, 0 lost, 0 sent that the server lacks" in result.stdout
    assert "0 twice, 0 never, 0 out of order" in result.stdout
    assert "kill worker" in result.stdout


def test_no_fault_causes_a_duplicate_or_a_loss_through_a_mail_api_or_in_an_archive():
    result = run_harness("transports", "--deliveries", 3000, "--faults", 15)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 duplicates, 0 lost, 0 sent that the server lacks" in result.stdout
    assert "3,000 archive copies: 0 twice, 0 missing, 0 damaged, 0 not recorded as sent" in result.stdout
    assert "kill worker" in result.stdout


@pytest.mark.parametrize(("safeguard", "fault_count"), [("intent", 30), ("fence", 5)])
def test_harness_reports_duplicates_when_a_safeguard_is_disabled(safeguard, fault_count):
    result = run_harness("postgres", "--deliveries", 40_000, "--faults", fault_count, "--without", safeguard)
    assert result.returncode == 1
    assert int(re.search(r"(\d+) duplicates", result.stdout)[1]) > 0, result.stdout + result.stderr


def test_idempotency_key_prevents_unknowns_and_duplicates():
    result = run_harness("postgres", "--deliveries", 12_000, "--faults", 15, "--idempotent")
    assert result.returncode == 0, result.stdout + result.stderr
    assert " 0 unknown at the end" in result.stdout

"""Run the fault harness (`make chaos`). The seed determines the choice of faults, but not their timing."""

import argparse
import multiprocessing
import sys

from benchmarks.chaos.environments import SCENARIOS, get_missing_requirement
from benchmarks.chaos.scenario import run_scenario
from benchmarks.simulation import safeguards
from benchmarks.simulation.faults import FAULTS
from benchmarks.simulation.product import Product
from benchmarks.simulation.scenario import LEDGER_NAMES, run_simulation

_WORKLOAD_FRACTIONS = {"postgres": 0.5, "pgbouncer": 0.15, "partition": 0.15, "sqlite": 0.15, "transports": 0.05}
_DEFAULT_SCENARIO_FAULT_COUNT = 1200
_DEFAULT_SIMULATION_FAULT_COUNT = 600
_SIMULATION = "simulation"
_SEND_SAFEGUARDS = ("intent", "fence")


def _run_scenario_and_exit(name, fraction, options):
    total_fault_count = _DEFAULT_SCENARIO_FAULT_COUNT if options.faults is None else options.faults
    delivery_count, fault_count = int(options.deliveries * fraction), int(total_fault_count * fraction)
    result = run_scenario(
        name,
        delivery_count,
        fault_count,
        options.seed,
        disabled_safeguard=options.without,
        idempotent=options.idempotent,
    )
    print(f"{name}: {result}", flush=True)
    sys.exit(not result.passed)


def _run_scenarios(options):
    """Run the scenarios of process and network faults, and return how many failed."""
    failure_count = 0
    for name, fraction in ({options.scenario: 1} if options.scenario else _WORKLOAD_FRACTIONS).items():
        if options.idempotent and name == "transports":
            print(f"{name}: not applicable, because the mail API has no idempotency keys")
            continue
        if missing_requirement := get_missing_requirement(name):
            print(f"{name}: NOT RUN. {missing_requirement}")
            failure_count += 1
            continue
        # Each scenario runs in its own process, because some enter new mount and network namespaces.
        process = multiprocessing.get_context("fork").Process(
            target=_run_scenario_and_exit, args=(name, fraction, options)
        )
        process.start()
        process.join()
        failure_count += bool(process.exitcode)
    return failure_count


def _run_simulations(options):
    """Run the simulation on each ledger, and return how many of its results failed."""
    failure_count = 0
    for ledger_name in [options.ledger] if options.ledger else LEDGER_NAMES:
        if missing_requirement := ledger_name == "postgres" and get_missing_requirement(ledger_name):
            print(f"simulation on {ledger_name}: NOT RUN. {missing_requirement}")
            failure_count += 1
            continue
        with safeguards.disable_safeguard(options.without):
            results = run_simulation(
                ledger_name=ledger_name,
                seed=options.seed,
                fault_count=_DEFAULT_SIMULATION_FAULT_COUNT if options.faults is None else options.faults,
                fault_names=options.fault_names or list(FAULTS),
                day_count=options.days,
                product_class=Product,
            )
        for title, result in results.items():
            print(f"simulation on {ledger_name}, {title}: {result}", flush=True)
            failure_count += not result.passed
    return failure_count


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--scenario", choices=[*SCENARIOS, _SIMULATION], help="the scenario to run (default: all)")
    parser.add_argument("--deliveries", type=int, default=1_000_000, help="total across the scenarios of processes")
    parser.add_argument(
        "--faults",
        type=int,
        help=f"total across those (default: {_DEFAULT_SCENARIO_FAULT_COUNT}), "
        f"and for each simulated ledger (default: {_DEFAULT_SIMULATION_FAULT_COUNT})",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--without",
        choices=[*_SEND_SAFEGUARDS, *safeguards.SAFEGUARDS],
        help="disable a safeguard, and run only the scenarios that should then fail",
    )
    parser.add_argument("--idempotent", action="store_true", help="the relay honours idempotency keys")
    parser.add_argument("--ledger", choices=LEDGER_NAMES, help="the simulation's ledger (default: both)")
    parser.add_argument(
        "--fault", dest="fault_names", action="append", choices=FAULTS, help="simulate only this fault; repeatable"
    )
    parser.add_argument("--days", type=int, default=365, help="the length of the simulation without faults")
    options = parser.parse_args()

    runs_scenarios = options.scenario != _SIMULATION and options.without not in safeguards.SAFEGUARDS
    runs_simulations = options.scenario in (None, _SIMULATION) and options.without not in _SEND_SAFEGUARDS
    if not (runs_scenarios or runs_simulations):
        parser.error(f"--without {options.without} does not apply to --scenario {options.scenario}")
    failure_count = _run_scenarios(options) if runs_scenarios else 0
    failure_count += _run_simulations(options) if runs_simulations else 0
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()

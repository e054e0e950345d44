"""Runs the simulation on each ledger, as independent installations that have a seed each."""

import logging
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from benchmarks.simulation.result import SimulationResult
from benchmarks.simulation.simulation import open_simulation
from benchmarks.simulation.workloads import run_faults, run_without_faults
from tests.support.postgres import run_postgres_cluster

LEDGER_NAMES = ("sqlite", "postgres")
FAULTS_PER_INSTALLATION = 200  # two to three months


def run_simulation(*, ledger_name, seed, fault_count, fault_names, day_count, product_class):
    """Return the results with `fault_count` faults and of `day_count` days without any, by title.

    The installations have consecutive seeds from `seed` on, so a run that starts at a printed seed retries that one.
    """
    fault_workloads = [
        partial(run_faults, fault_count=min(FAULTS_PER_INSTALLATION, fault_count - offset), fault_names=fault_names)
        for offset in range(0, fault_count, FAULTS_PER_INSTALLATION)
    ]
    jobs = [("with faults", *job) for job in zip(count(seed), fault_workloads)]
    if day_count:
        jobs.insert(0, ("without faults", seed, partial(run_without_faults, day_count=day_count)))
    with ExitStack() as stack:
        cluster = stack.enter_context(run_postgres_cluster(fsync="off")) if ledger_name == "postgres" else None
        pool = stack.enter_context(ProcessPoolExecutor(mp_context=get_context("fork")))
        futures = []
        for title, installation_seed, workload in jobs:
            ledger_url = cluster.get_url(cluster.create_database()) if cluster else "sqlite:///ledger.db"
            futures.append((title, pool.submit(_run_workload, workload, installation_seed, ledger_url, product_class)))
        results = {}
        for title, future in futures:
            results.setdefault(title, SimulationResult()).merge(future.result())
        return results


def _run_workload(workload, seed, ledger_url, product_class):
    logging.disable()
    with tempfile.TemporaryDirectory(prefix="reportfan-simulation-") as directory:
        os.environ["XDG_STATE_HOME"] = directory  # where a host records its last commit
        try:
            with open_simulation(
                seed=seed, directory=Path(directory), ledger_url=ledger_url, product_class=product_class
            ) as simulation:
                workload(simulation)
                return simulation.summarize()
        except Exception as error:
            error.add_note(f"The simulation's seed was {seed}.")
            raise

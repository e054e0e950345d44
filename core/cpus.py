"""The number of processes that can usefully compute at the same time."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_MEMORY_BYTES_PER_PROCESS = 256 * 1024 * 1024


def count_usable_cpus(cgroup_directory: Path = _CGROUP_DIRECTORY) -> int:
    """Return the count of cores, reduced to a container's limits on processor time and memory.

    A container sees all cores of its host, and a process for each of them could exceed its memory limit.
    """
    limits = [os.process_cpu_count() or 1]
    with suppress(OSError, ValueError):  # there is no cgroup v2, or the limit is "max"
        quota, period = map(int, (cgroup_directory / "cpu.max").read_text().split())
        limits.append(math.ceil(quota / period))
    with suppress(OSError, ValueError):
        limits.append(int((cgroup_directory / "memory.max").read_text()) // _MEMORY_BYTES_PER_PROCESS)
    return max(1, min(limits))

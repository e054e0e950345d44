"""The count of usable processors."""

import pytest

from core.cpus import count_usable_cpus


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n", "memory.max": "max\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "800000 100000\n", "memory.max": f"{2**30}\n"}, 4),
        ({"memory.max": "1000\n"}, 1),
    ],
)
def test_container_limits_reduce_the_count(tmp_path, monkeypatch, limits, expected_count):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    for name, text in limits.items():
        (tmp_path / name).write_text(text)
    assert count_usable_cpus(tmp_path) == expected_count

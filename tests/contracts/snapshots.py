"""Comparison with the snapshots in `release/`.

To record a new snapshot, run its test on a released commit with RECORD_CONTRACTS=1. Existing files are not overwritten.
"""

import json
import os
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).parent / "release"
# Consumers match on the values of these keys, and no enum class defines them.
_DISCRIMINATOR_KEYS = ("type", "command")


def load_snapshot(snapshot_name):
    return json.loads((SNAPSHOT_DIRECTORY / f"{snapshot_name}.json").read_text())


def assert_subset(expected, actual):
    """Assert that each group in `actual` has all the items of the same group in `expected`."""
    missing = [
        f"  {group}: {item}" for group, items in expected.items() for item in items if item not in actual.get(group, ())
    ]
    missing += [f"  {group}" for group, items in expected.items() if not items and group not in actual]
    assert not missing, "\n".join([f"{len(missing)} released item(s) are missing:", *missing])


def assert_snapshot_is_subset(snapshot_name, actual):
    """Compare `actual`, which maps group names to collections of items, with the snapshot `snapshot_name`."""
    path = SNAPSHOT_DIRECTORY / f"{snapshot_name}.json"
    if os.environ.get("RECORD_CONTRACTS") and not path.exists():
        groups = {group: sorted(set(items)) for group, items in actual.items()}
        path.write_text(json.dumps(groups, indent=2, sort_keys=True) + "\n")
    assert_subset(load_snapshot(snapshot_name), actual)


def collect_key_paths(value, prefix=""):
    """Return the path of every key in the JSON `value`, such as `.runs[].tenant`."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            paths |= {f"{prefix}.{key}", *collect_key_paths(item, f"{prefix}.{key}")}
            if key in _DISCRIMINATOR_KEYS and isinstance(item, str):
                paths.add(f"{prefix}.{key} = {item}")
    return paths

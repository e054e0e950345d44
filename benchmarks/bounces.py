"""Compare the bounce parser with Sisimai on real bounces: `python -m benchmarks.bounces DIRECTORY [--differences]`.

DIRECTORY contains `mail/*.eml` and `expected.json`, which maps each file name to Sisimai's list of records with the
keys `recipient`, `alias`, `reason` and `hard`.
"""

import argparse
import json
from collections import Counter
from email import message_from_bytes
from pathlib import Path
from typing import Any

from flufl.bounce import all_failures

from delivery.evidence.bounces.parser import parse_bounce_message
from ledger.models import EvidenceType

_NON_BOUNCE_REASONS = {"feedback", "delivered", "vacation"}
_DIFFERENCE_SUFFIX = "!"  # marks the categories in which reportfan and Sisimai disagree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--differences", action="store_true", help="list each file on which the parsers disagree")
    options = parser.parse_args()

    file_counts: Counter[str] = Counter()
    for file_name, expected_records in json.loads((options.directory / "expected.json").read_text()).items():
        categories = _classify_message((options.directory / "mail" / file_name).read_bytes(), expected_records)
        file_counts.update({label: int(applies) for label, applies in categories.items()})
        differences = [label for label, applies in categories.items() if applies and label.endswith(_DIFFERENCE_SUFFIX)]
        if options.differences and differences:
            print(file_name, *differences, sep="  ")
    for label, file_count in file_counts.items():
        print(f"{file_count:5}  {label.removesuffix(_DIFFERENCE_SUFFIX)}")


def _classify_message(raw_message: bytes, expected_records: list[dict[str, Any]]) -> dict[str, bool]:
    """Return, for each category label, whether the message belongs to that category."""
    statuses = parse_bounce_message(raw_message).recipient_statuses
    expected_bounces = [record for record in expected_records if record["reason"] not in _NON_BOUNCE_REASONS]
    expected_addresses = {record[key].lower() for record in expected_bounces for key in ("recipient", "alias")} - {""}
    actual_addresses = {status.address.lower() for status in statuses if status.address}
    flufl_addresses = {
        address.decode(errors="replace").lower()
        for addresses in all_failures(message_from_bytes(raw_message))
        for address in addresses
    }
    has_matching_address = bool(actual_addresses & expected_addresses)
    expects_bounce = bool(expected_bounces)
    expects_hard_bounce = any(record["hard"] for record in expected_bounces)
    is_bounce = any(status.event is EvidenceType.BOUNCE for status in statuses)
    is_hard_bounce = any(status.is_hard_bounce for status in statuses)
    return {
        "files": True,
        "bounces and delays, by Sisimai": expects_bounce,
        "  recipient found": has_matching_address,
        "  recipient found by flufl.bounce alone": bool(flufl_addresses & expected_addresses),
        "  only other addresses!": expects_bounce and bool(actual_addresses) and not has_matching_address,
        "  no address!": expects_bounce and not actual_addresses,
        "hard, by Sisimai": expects_hard_bounce,
        "hard, by reportfan": is_hard_bounce,
        "  but not by Sisimai!": is_hard_bounce and not expects_hard_bounce,
        "complaints, delivery notices, auto-replies and the rest": not expects_bounce,
        "  classified as a bounce!": is_bounce and not expects_bounce,
        "  classified as a hard bounce!": is_hard_bounce and not expects_bounce,
    }


if __name__ == "__main__":
    main()

"""Data that the release wrote to the ledger must decode, and re-encode to the same data."""

import json

import pytest
from msgspec import msgpack

from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet
from reports.rendering.renderer import MailRenderer
from scheduler.periods.timeline import Timeline
from tests.contracts.snapshots import assert_subset, load_snapshot

# Binary values are hexadecimal. In `edition` and in the last item of `calendars`, no field has its default value.
STORED_VALUES = load_snapshot("stored_formats")


def list_leaf_values(value, path=""):
    if isinstance(value, dict) and value:
        return [leaf for key, item in value.items() for leaf in list_leaf_values(item, f"{path}.{key}")]
    if isinstance(value, list) and value:
        return [leaf for index, item in enumerate(value) for leaf in list_leaf_values(item, f"{path}[{index}]")]
    return [f"{path} = {value!r}"]


def list_msgpack_values(encoded):
    return list_leaf_values(msgpack.decode(encoded, ext_hook=lambda code, payload: (code, bytes(payload))))


def test_edition_round_trip():
    stored = bytes.fromhex(STORED_VALUES["edition"])
    encoded = Edition.from_bytes(stored).to_bytes()
    expected, actual = list_msgpack_values(stored), list_msgpack_values(encoded)
    assert_subset({"edition": expected}, {"edition": actual})


def test_extension_codes_decode_to_their_types():
    edition = Edition.from_bytes(bytes.fromhex(STORED_VALUES["extension_types"]))
    assert [repr(value) for [value] in edition.shared["samples"]] == [
        "Decimal('1.50')",
        "datetime.datetime(2025, 11, 3, 12, 0, tzinfo=datetime.timezone.utc)",
        "datetime.date(2025, 11, 3)",
        "datetime.time(7, 30)",
        "UUID('00000000-0000-0000-0000-000000000001')",
        "datetime.timedelta(seconds=90)",
        str(2**70),
    ]


def test_calendars_round_trip():
    encoded = Timeline.from_json(STORED_VALUES["calendars"]).to_json()
    expected, actual = list_leaf_values(json.loads(STORED_VALUES["calendars"])), list_leaf_values(json.loads(encoded))
    assert_subset({"calendars": expected}, {"calendars": actual})


@pytest.mark.parametrize(
    ("case", "template", "expected"),
    [
        ("late_rows", "{{ data.shipments[0].item }} {{ late.shipments[0].item }} {{ words.total }}", "book pen Sum"),
        # The rows of a digest's events are stored with the field names of `Event` as their column names.
        ("digest", "{{ period.label }} {{ event.kind }} {{ events[0].item }}", "event:evt-1 shipped book"),
    ],
)
def test_stored_run_renders(case, template, expected):
    files = {"subject": "Subject", "body.txt": template, "phrases.json": '{"en": {"total": "Sum"}}'}
    renderer = MailRenderer(Edition.from_bytes(bytes.fromhex(STORED_VALUES[case]["edition"])), TemplateSet(case, files))
    subscriber_fields, rows = (
        bytes.fromhex(STORED_VALUES["subscriber_fields"]),
        bytes.fromhex(STORED_VALUES[case]["rows"]),
    )
    assert renderer.render_mail("1", "s1@acme.test", subscriber_fields, [rows]).text == expected

"""Time zone lookup and timestamp formatting."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from importlib.resources import files

import pytest

from core.datetimes import format_local_time, format_timestamp, get_fixed_offset_warning, get_zone
from reportfan import PACKAGES
from tests.support.project import REPOSITORY_ROOT

TIMESTAMP = datetime(2025, 11, 3, 6, tzinfo=UTC)
IMPORT_SCRIPT = """
import importlib, sys, zoneinfo

expected = zoneinfo.TZPATH
assert expected, "TZPATH is empty, so a reset would not be detected"
for name in sys.argv[1:]:
    importlib.import_module(name)
    assert zoneinfo.TZPATH == expected, f"Importing {name} changed TZPATH from {expected} to {zoneinfo.TZPATH}"
"""


def run_python(script, *arguments, tzpath):
    """Run `script` in a new interpreter whose system zone directory is `tzpath`, and return its output."""
    environment = os.environ | {"PYTHONTZPATH": str(tzpath)}
    result = subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["America/New_York", "america/new_york", " AMERICA/NEW YORK "])
def test_zone_lookup_ignores_case_and_spaces(name):
    assert get_zone(name).key == "America/New_York"
    assert get_zone(name) is get_zone("America/New_York")


@pytest.mark.parametrize(
    ("name", "hint"), [("Europe/Berln", "did you mean Europe/Berlin"), ("", "use an IANA name"), ("+02:00", "IANA")]
)
def test_unknown_zone_is_rejected_with_a_hint(name, hint):
    with pytest.raises(ValueError, match=hint):
        get_zone(name)


def test_zones_come_from_tzdata_and_not_from_the_system(tmp_path):
    (tmp_path / "Japan").write_bytes((files("tzdata") / "zoneinfo" / "UTC").read_bytes())
    script = "from core.datetimes import datetime, get_zone; print(datetime.now(get_zone('Japan')).utcoffset())"
    assert run_python(script, tzpath=tmp_path).strip() == "9:00:00"


@pytest.mark.slow
def test_importing_any_module_leaves_tzpath_unchanged(tmp_path):
    paths = (path for package in sorted(PACKAGES) for path in sorted((REPOSITORY_ROOT / package).rglob("*.py")))
    module_names = [".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts) for path in paths]
    module_names = [name.removesuffix(".__init__") for name in module_names]
    module_names.remove("migrations.env")  # a script that only Alembic can execute
    assert "core.datetimes" in module_names
    run_python(IMPORT_SCRIPT, "reportfan", *module_names, tzpath=tmp_path)


def test_timestamp_is_formatted_in_the_zone_or_in_utc():
    assert format_timestamp(TIMESTAMP) == "2025-11-03 06:00 UTC"
    assert format_timestamp(TIMESTAMP, "America/Los_Angeles") == "2025-11-02 22:00 PST"
    assert format_timestamp(TIMESTAMP, "Asia/Tokyo", "%H:%M") == "15:00"


def test_missing_timestamp_is_formatted_as_empty_text():
    assert format_timestamp(None) == ""


def test_local_time_names_the_zone():
    assert format_local_time(TIMESTAMP, "Europe/Berlin") == "Mon 3 Nov 2025 at 07:00 (Europe/Berlin)"


@pytest.mark.parametrize(
    "name", ["IST", "PST", "GMT+2", "UTC+1", "Etc/GMT+15", "Asia/Mumbai", "Asia/Ajman", "America/London", "Cordoba"]
)
def test_zone_with_another_offset_is_never_suggested(name):
    with pytest.raises(ValueError, match="use an IANA name"):
        get_zone(name)


@pytest.mark.parametrize("name", ["New York", "America/NewYork", "Amercia/New_York", "America/New-York"])
def test_city_or_typing_error_gets_the_intended_zone_as_hint(name):
    with pytest.raises(ValueError, match="did you mean America/New_York"):
        get_zone(name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Pacific Standard Time", "America/Los_Angeles"), ("w. europe standard time", "Europe/Berlin")],
)
def test_windows_name_is_translated(name, expected):
    assert get_zone(name).key == expected


def test_only_fixed_offset_names_get_a_warning():
    assert "EST is UTC-05:00 all year" in get_fixed_offset_warning("EST")
    assert "Etc/GMT+2 is UTC-02:00 all year" in get_fixed_offset_warning("Etc/GMT+2")
    assert not any(map(get_fixed_offset_warning, ["UTC", "Etc/GMT+0", "Asia/Tokyo", "America/New_York"]))

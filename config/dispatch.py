"""The settings that relays and destinations share: concurrency, rates, timeouts and AWS credentials."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, PositiveInt, model_validator

from config.fields import PositiveDuration, Secret, SettingsFilePath, SettingsSection, parse_duration


def _parse_rates(value: object) -> tuple[tuple[int, timedelta], ...]:
    """Parse a list or comma-separated string of rates into pairs of message count and time window."""
    rates = []
    for text in value if isinstance(value, list) else str(value).split(","):
        match = re.fullmatch(r"\s*(?P<count>[1-9]\d*)\s*/\s*(?P<length>\d*)(?P<unit>[smhd])\s*", str(text))
        if not match or match["length"].startswith("0"):
            raise ValueError(f'{text!r} is not a rate; write it like "14/s", "30/m" or "10000/d"')
        rates.append((int(match["count"]), parse_duration((match["length"] or "1") + match["unit"])))
    return tuple(rates)


class DispatchSettings(SettingsSection):
    """How workers dispatch the deliveries of one queue, which is that of a relay or of a destination."""

    ca_file: SettingsFilePath | None = None
    connections: Annotated[int, Field(ge=1, le=1000)] = 8
    fleet_connections: PositiveInt | None = None
    rate: Annotated[Any, PlainValidator(_parse_rates)] = ()
    timeout: PositiveDuration = timedelta(minutes=5)
    reply_timeout: PositiveDuration = timedelta(minutes=10)

    @property
    def is_configured(self) -> bool:
        """Whether workers can send through it. If not, its deliveries wait."""
        return True

    @property
    def idempotency_window(self) -> timedelta | None:
        """How long after the first attempt a repeat causes no duplicate, or None if every repeat does."""
        return None


class AwsSettings(SettingsSection):
    """The region and the access key for SES or S3. The AWS SDK's own configuration supplies what is omitted."""

    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    access_key_id: str | None = None
    secret_access_key: Secret | None = None

    @model_validator(mode="after")
    def _validate_access_key(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("set both `access_key_id` and `secret_access_key`, or neither")
        return self


def reject_inapplicable_settings(section: SettingsSection, selector: str, names_by_choice: dict[str, set[str]]) -> None:
    """Raise `ValueError` if `section` sets a name that only other choices of the setting `selector` use."""
    choice = getattr(section, selector)
    for name in sorted(section.model_fields_set - names_by_choice[choice]):
        if choices := [f'"{other}"' for other, names in names_by_choice.items() if name in names]:
            raise ValueError(f'`{name}` needs {selector} = {" or ".join(choices)}, not "{choice}"')

"""How far the test settings of `[mail]` restrict who can receive mail."""

from enum import IntEnum


class RecipientRestriction(IntEnum):
    """A higher value is stricter. The values are a stored format."""

    NONE = 0
    ALLOW_DOMAINS = 1
    REDIRECT_TO = 2

    @property
    def setting_name(self) -> str:
        return f"mail.{self.name.lower()}"

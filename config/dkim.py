"""The schema of `[dkim."DOMAIN"]`: the key that signs the mail from one domain."""

from typing import Annotated

from pydantic import Field

from config.fields import Secret, SettingsSection


class DkimSettings(SettingsSection):
    selector: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*$", max_length=63)]
    key: Secret  # an unencrypted RSA or Ed25519 private key in PEM format, usually given as `key_file`

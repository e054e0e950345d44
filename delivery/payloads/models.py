"""The message that a destination's transport takes, and the instructions for building it."""

from datetime import datetime

from msgspec import Struct

from config.destinations import DestinationType
from core.routes import Route

STORED_FILES_PREFIX = "Stored "  # starts a file store's reply, which continues with the URL of each file


class PayloadSpec(Struct, frozen=True, kw_only=True, gc=False):
    """What a payload depends on besides its delivery. It holds no secret, and can be sent to a render process."""

    destination_type: DestinationType
    path_template: str
    includes_eml: bool
    # Of the subscriber's own mail, of which a file store gets a copy. None if the run has no such mail.
    mail_key: bytes | None = None
    mail_route: Route = None
    mail_relay: str | None = None


class PayloadFile(Struct, frozen=True, gc=False):
    path: str  # relative to the store's root, with `/` between safe segments
    media_type: str
    content: bytes
    mail_relay: str | None = None  # set for the `.eml` of a mail, which is signed as it is for that relay


class Payload(Struct, frozen=True, kw_only=True, gc=False):
    key: bytes
    date_header: datetime
    body_hash: str
    body: bytes = b""  # JSON, for a chat service or a webhook
    files: tuple[PayloadFile, ...] = ()  # for a file store
    redirected: bool = False  # never true: it completes the fields that an intent takes from any message

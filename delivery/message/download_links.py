"""The tokens of download links. No file is stored: a download renders the mail again."""

from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from delivery.message.link_tokens import LinkTokenCodec

DOWNLOAD_PATH = "/files"


class DownloadGrant(Struct, frozen=True, array_like=True):
    """The payload of a download link. It has no time of its own, so that a repeated attempt has the same bytes."""

    key: bytes
    signature: bytes  # of the key and the address
    lifetime_seconds: int  # from the mail's Date header

    @property
    def lifetime(self) -> timedelta:
        return timedelta(seconds=self.lifetime_seconds)


def create_download_token_codec(secret: bytes) -> LinkTokenCodec[DownloadGrant]:
    from delivery.message.link_tokens import LinkTokenCodec  # cryptography is slow to import

    return LinkTokenCodec(secret, "download", DownloadGrant)

"""Delivery identifiers: the business key, the row id, and the hashes that index deliveries by recipient."""

from hashlib import sha256
from zlib import crc32

# delivery id = run id * MAX_AUDIENCE_SIZE + index within the run. A run is therefore one contiguous range of ids,
# which lets the queue store ranges and retention delete by range.
MAX_AUDIENCE_SIZE = 100_000_000


def compute_business_key(
    tenant: str, subscriber: str, period: str, report: str, edition: int, suffix: int | str | None = None
) -> bytes:
    """Return the SHA-256 of the NUL-joined arguments.

    `suffix` is omitted for the subscriber's own mail. It is the number of a copy, or the field of a further address or
    a destination, which contains a colon and so is never a number.
    """
    key_text = f"{tenant}\0{subscriber}\0{period}\0{report}\0{edition}"
    return sha256((f"{key_text}\0{suffix}" if suffix else key_text).encode()).digest()


def get_delivery_id_range(run_id: int) -> dict[str, int]:
    """Return the inclusive bounds, `first` and `last`, of the delivery ids of run `run_id`."""
    return {"first": run_id * MAX_AUDIENCE_SIZE, "last": (run_id + 1) * MAX_AUDIENCE_SIZE - 1}


def get_run_id(delivery_id: int) -> int:
    return delivery_id // MAX_AUDIENCE_SIZE


def normalize_for_search(text: str) -> str:
    return text.strip().casefold()


def compute_search_hash(text: str) -> int:
    """Return a signed 32-bit index key for an address or subscriber id. Hashes collide, so also compare the text."""
    return crc32(normalize_for_search(text).encode()) - 2**31

"""The syntax of a PDF file: numbered objects, streams, strings and the cross-reference table (ISO 32000, 7)."""

import zlib
from collections.abc import Mapping
from hashlib import sha256

_HEADER = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n"
_FREE_ENTRY = b"0000000000 65535 f \n"
_COMPRESSION_LEVEL = 1  # higher ones take twice as long, and save a tenth


class ObjectTable:
    """The objects of a file that is being built. A reference is text such as `7 0 R`."""

    def __init__(self) -> None:
        self.bodies: dict[int, bytes] = {}

    def add_object(self, body: str | bytes) -> str:
        number = len(self.bodies) + 1
        self.bodies[number] = body.encode() if isinstance(body, str) else body
        return f"{number} 0 R"

    def replace_object(self, reference: str, body: str) -> None:
        self.bodies[int(reference.split()[0])] = body.encode()


def format_stream(data: bytes, entries: str) -> bytes:
    return b"<<%b/Length %d>>\nstream\n%b\nendstream" % (entries.encode(), len(data), data)


def format_compressed_stream(data: bytes, entries: str = "") -> bytes:
    return format_stream(zlib.compress(data, _COMPRESSION_LEVEL), f"{entries}/Filter/FlateDecode")


def format_text_string(text: str) -> str:
    """Return `text` as a hexadecimal string, in which no character has a special meaning."""
    return f"<feff{text.encode('utf-16-be', errors='replace').hex()}>"


def serialize_file(bodies: Mapping[int, bytes], trailer_entries: str) -> bytes:
    """Return the file with the objects `bodies`, by their numbers. Its identifier is a hash of its content."""
    content = bytearray(_HEADER)
    entries = [_FREE_ENTRY] * (max(bodies) + 1)
    for number, body in bodies.items():
        entries[number] = b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    file_id = sha256(content).hexdigest()[:32]
    trailer = (
        f"trailer\n<</Size {len(entries)}{trailer_entries}/ID[<{file_id}><{file_id}>]>>\nstartxref\n{len(content)}"
    )
    return b"%bxref\n0 %d\n%b%b\n%%%%EOF\n" % (bytes(content), len(entries), b"".join(entries), trailer.encode())

"""Reads the header of a message that `mime.py` has encoded, without parsing or copying its body."""

import re

_FIELD_BOUNDARY_PATTERN = re.compile(rb"(?<=\r\n)(?![ \t])")
_MAILBOX_ADDRESS_PATTERN = re.compile(rb"([^\s<>]+)>?\s*$")


class MessageHeader:
    def __init__(self, content: bytes) -> None:
        header_length = content.index(b"\r\n\r\n") + 2
        self.body = memoryview(content)[header_length + 2 :]
        # By lowercase name, which is unique in these messages. A field includes its name and its final CRLF.
        self.fields = {
            field.partition(b":")[0].decode().lower(): field
            for field in _FIELD_BOUNDARY_PATTERN.split(content[:header_length])
            if field
        }

    def get_value(self, name: str) -> str:
        return self.fields.get(name, b"").partition(b":")[2].decode().strip()

    def get_last_address(self, name: str) -> str:
        """Return the address of the last mailbox in the field `name`, or "" if there is none."""
        match = _MAILBOX_ADDRESS_PATTERN.search(self.fields.get(name, b"").partition(b":")[2])
        return match[1].decode() if match else ""

    def build_content(self) -> bytes:
        """Return the whole message, with any changes to `fields`."""
        return b"".join((*self.fields.values(), b"\r\n", self.body))

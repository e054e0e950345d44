"""Password protection of a PDF with AES-256 (ISO 32000-2, 7.6.4, security handler revision 6).

PDF libraries draw the file key, the salts and the initialization vectors at random, so a retry would have other bytes.
Here they are derived from the password and the whole document, as in a synthetic-IV mode: two files share them only if
they are identical. The derivation uses the format's own password hash, so it gives no faster way to test a password.
"""

import hmac
import io
import stringprep
import unicodedata
from collections.abc import Iterator
from hashlib import sha256, sha384, sha512
from itertools import count

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pypdf import PdfReader
from pypdf.generic import (
    ArrayObject,
    ByteStringObject,
    DictionaryObject,
    IndirectObject,
    NullObject,
    PdfObject,
    StreamObject,
    TextStringObject,
)

from core.errors import RenderError
from reports.pdf.engine.objects import serialize_file

_BLOCK_SIZE = 16
_MAX_PASSWORD_BYTES = 127  # readers ignore the rest
_ALL_PERMISSIONS = -4
_MIN_HASH_ROUND_COUNT = 64
# Revision 6 is an extension of PDF 1.7.
_EXTENSIONS = b"/Extensions<</ADBE<</BaseVersion/1.7/ExtensionLevel 8>>>>"


def encrypt_pdf(pdf: bytes, password: str) -> bytes:
    """Return `pdf`, which opens only with `password` less its padding. The same arguments give the same bytes."""
    typed_password, normalized_password = _encode_password(password), _encode_password(_normalize_password(password))
    seed = _hash_password(typed_password, sha256(pdf).digest())
    secrets = (hmac.digest(seed, index.to_bytes(8), "sha256") for index in count())
    file_key = next(secrets)
    encryption_dictionary = _build_encryption_dictionary(typed_password, normalized_password, file_key, secrets)

    reader, writer = PdfReader(io.BytesIO(pdf)), _ObjectWriter(file_key, secrets)
    trailer = {key: reader.trailer.raw_get(key) for key in ("/Root", "/Info") if key in reader.trailer}
    trailer_entries = b" ".join(b"%b %b" % (key.encode(), writer.format_value(item)) for key, item in trailer.items())
    bodies = writer.format_referenced_objects()
    catalog_number = trailer["/Root"].idnum
    bodies[catalog_number] = bodies[catalog_number].removesuffix(b">>") + _EXTENSIONS + b">>"
    bodies[encryption_number := max(bodies) + 1] = encryption_dictionary
    return serialize_file(bodies, f"{trailer_entries.decode()}/Encrypt {encryption_number} 0 R")


class _ObjectWriter:
    """Serializes objects with their strings and streams encrypted."""

    def __init__(self, file_key: bytes, secrets: Iterator[bytes]) -> None:
        self._file_key = file_key
        self._secrets = secrets
        self._pending_references: list[IndirectObject] = []

    def format_referenced_objects(self) -> dict[int, bytes]:
        """Return, by number, every object that is reachable from the values formatted so far."""
        bodies = {}
        while self._pending_references:
            reference = self._pending_references.pop()
            if reference.idnum not in bodies:
                bodies[reference.idnum] = self.format_value(
                    NullObject() if (value := reference.get_object()) is None else value
                )
        return bodies

    def format_value(self, value: PdfObject) -> bytes:
        match value:
            case IndirectObject():
                self._pending_references.append(value)
                return b"%d 0 R" % value.idnum
            case StreamObject():
                data = self._encrypt(StreamObject.get_data(value))  # unlike an override, this does not decode it
                return b"<<%b/Length %d>>\nstream\n%b\nendstream" % (self._format_entries(value), len(data), data)
            case DictionaryObject():
                return b"<<%b>>" % self._format_entries(value)
            case ArrayObject():
                return b"[%b]" % b" ".join(map(self.format_value, value))
            case TextStringObject() | ByteStringObject():
                return b"<%b>" % self._encrypt(value.original_bytes).hex().encode()
        buffer = io.BytesIO()
        value.write_to_stream(buffer)
        return buffer.getvalue()

    def _format_entries(self, dictionary: DictionaryObject) -> bytes:
        is_stream = isinstance(dictionary, StreamObject)
        entries = (entry for entry in dictionary.items() if not (is_stream and entry[0] == "/Length"))
        return b" ".join(self.format_value(item) for entry in entries for item in entry)

    def _encrypt(self, data: bytes) -> bytes:
        padder, vector = padding.PKCS7(_BLOCK_SIZE * 8).padder(), next(self._secrets)[:_BLOCK_SIZE]
        return vector + _encrypt_blocks(self._file_key, vector, padder.update(data) + padder.finalize())


def _build_encryption_dictionary(
    typed_password: bytes, normalized_password: bytes, file_key: bytes, secrets: Iterator[bytes]
) -> bytes:
    """Apply algorithms 8 to 10.

    The standard has a reader normalize what is typed, but Poppler and qpdf do not. A reader tries both the user and the
    owner password, so each holds one form. If the forms are equal, the owner entries are noise.
    """
    user_hash, user_key = _build_password_entries(typed_password, file_key, secrets)
    if normalized_password == typed_password:
        owner_hash, owner_key = next(secrets) + next(secrets)[:16], next(secrets)
    else:
        owner_hash, owner_key = _build_password_entries(normalized_password, file_key, secrets, user_hash)
    permissions = _ALL_PERMISSIONS.to_bytes(8, "little", signed=True) + b"Tadb" + next(secrets)[:4]
    entries = {
        "U": user_hash,
        "UE": user_key,
        "O": owner_hash,
        "OE": owner_key,
        "Perms": _encrypt_blocks(file_key, bytes(_BLOCK_SIZE), permissions),
    }
    return (
        f"<</Filter/Standard/V 5/R 6/Length 256/P {_ALL_PERMISSIONS}/StmF/StdCF/StrF/StdCF"
        "/CF<</StdCF<</CFM/AESV3/AuthEvent/DocOpen/Length 32>>>>"
        f"{''.join(f'/{name} <{value.hex()}>' for name, value in entries.items())} >>"
    ).encode()


def _build_password_entries(
    password: bytes, file_key: bytes, secrets: Iterator[bytes], user_hash: bytes = b""
) -> tuple[bytes, bytes]:
    """Return the hash of `password` with its salts, and the encrypted `file_key`. The owner's need `user_hash`."""
    validation_salt, key_salt = next(secrets)[:8], next(secrets)[:8]
    return (
        _hash_password(password, validation_salt, user_hash) + validation_salt + key_salt,
        _encrypt_blocks(_hash_password(password, key_salt, user_hash), bytes(_BLOCK_SIZE), file_key),
    )


def _normalize_password(password: str) -> str:
    """Apply the mappings of SASLprep (RFC 4013)."""
    characters = (
        " " if stringprep.in_table_c12(char) else char for char in password if not stringprep.in_table_b1(char)
    )
    return unicodedata.normalize("NFKC", "".join(characters))


def _encode_password(password: str) -> bytes:
    if not (stripped_password := password.strip()):  # a reader would open the file without asking
        raise RenderError("its password is blank")
    return stripped_password.encode(errors="replace")[:_MAX_PASSWORD_BYTES]


def _hash_password(password: bytes, salt: bytes, user_hash: bytes = b"") -> bytes:
    """Apply algorithm 2.B. Only an owner password has a `user_hash`."""
    key, round_count = sha256(password + salt + user_hash).digest(), 0
    while True:
        block = _encrypt_blocks(key[:16], key[16:32], (password + key + user_hash) * 64)
        key = (sha256, sha384, sha512)[int.from_bytes(block[:16]) % 3](block).digest()
        round_count += 1
        if round_count >= _MIN_HASH_ROUND_COUNT and block[-1] <= round_count - 32:
            return key[:32]


def _encrypt_blocks(key: bytes, vector: bytes, data: bytes) -> bytes:
    encryptor = Cipher(algorithms.AES(key), modes.CBC(vector)).encryptor()
    return encryptor.update(data) + encryptor.finalize()

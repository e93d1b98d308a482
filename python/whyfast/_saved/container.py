"""The layout of a `.whyfast` file, and the checks that it is whole.

| Bytes | Content |
|---|---|
| 12 | `MAGIC` |
| 4 | The format's version |
| 8 | The length of the document |
| 8 | The length of the data |
| 32 | The SHA-256 of all other bytes |
| | The document, in JSON |
| | The data, which the document refers to by offset and length |

Numbers are little-endian. Nothing is compressed, and nothing is parsed before the digest has been
checked in blocks, so a damaged file cannot ask for memory.
"""

import hashlib
import json
import os
import struct
from pathlib import Path
from typing import Any

from whyfast._base.atomic import atomic_write
from whyfast.errors import ModelError

FORMAT = 1
MAGIC = b"\x89WHYFAST\r\n\x1a\n"
"""As in PNG, a transfer that changes line ends or drops the high bit changes these bytes."""

_HEADER = struct.Struct("<12sIQQ")
_DIGEST_BYTES = 32


def is_saved_file(path: Path) -> bool:
    """Whether a file claims to be one, by its name or its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8) == MAGIC[:8] or path.suffix.lower() == ".whyfast"


def write_file(path: str | os.PathLike[str], document: Any, data: bytes | bytearray) -> None:
    """Write the file whole, or leave what was there."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    header = _HEADER.pack(MAGIC, FORMAT, len(text), len(data))
    digest = hashlib.sha256(header + text)
    digest.update(data)
    with atomic_write(path) as file:
        file.writelines([header, digest.digest(), text, data])


def read_file(path: Path) -> tuple[Any, bytes]:
    """Return the document and the data of a file that is whole."""
    with path.open("rb") as file:
        header, digest = file.read(_HEADER.size), file.read(_DIGEST_BYTES)
        if len(digest) < _DIGEST_BYTES or not header.startswith(MAGIC):
            raise damaged_error(path, "it does not begin as a file of whyfast does")
        _, version, text_bytes, data_bytes = _HEADER.unpack(header)
        start = file.tell()
        if (size := os.fstat(file.fileno()).st_size) != (whole := start + text_bytes + data_bytes):
            raise damaged_error(path, f"it has {size:,} bytes, not {whole:,}")
        if hashlib.file_digest(file, lambda: hashlib.sha256(header)).digest() != digest:
            raise damaged_error(path, "its checksum is wrong")
        if version > FORMAT:
            raise ModelError(
                f"{path} has format {version}; this whyfast reads up to {FORMAT}. Upgrade it."
            )
        file.seek(start)
        return json.loads(file.read(text_bytes)), file.read(data_bytes)


def damaged_error(path: Path, reason: str) -> ModelError:
    return ModelError(f"{path} is damaged: {reason}. Copy it again, or save it again.")

"""The bytes of a file: safetensors, with a format version and a checksum.

The header's metadata holds "arrayflows" (the version), "structure" (JSON) and
"sha256", which is the digest of the whole file with that digest written as zeros.
"""

import hashlib
import json
import os
from itertools import accumulate, pairwise
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

VERSION = 1
MAX_HEADER_BYTES = 16 * 2**20
# Parsing makes an object of each list and dict, which takes far more than its bytes.
MAX_BRANCHES = 500_000
_BLANK = "0" * 64
_FOREIGN = "it is not a file that arrayflows.save wrote, or its header is damaged."


def write(file: BinaryIO, structure: Any, arrays: dict[str, np.ndarray]) -> None:
    """Fill a new file, one array at a time.

    The writer of safetensors would hold two more copies of all the arrays, and order
    the metadata at random.
    """
    # With the widest types first, every array is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))
    header = _header(structure, arrays)
    digest = hashlib.sha256(header)
    file.write(header)
    for x in arrays.values():
        # A copy, so that the digest holds even if another thread is training `x`.
        data = x.astype(x.dtype.newbyteorder("<"), order="C").data
        digest.update(data)
        file.write(data)
    file.seek(header.index(_entry(_BLANK)))
    file.write(_entry(digest.hexdigest()))


def _header(structure: Any, arrays: dict[str, np.ndarray]) -> bytes:
    """All that comes before the arrays, with a blank checksum."""
    metadata = {
        "arrayflows": str(VERSION),
        "structure": json.dumps(structure, separators=(",", ":")),
        "sha256": _BLANK,
    }
    entries: dict[str, Any] = {"__metadata__": metadata}
    offsets = pairwise(accumulate([x.nbytes for x in arrays.values()], initial=0))
    for (name, x), ends in zip(arrays.items(), offsets, strict=True):
        code = "BOOL" if x.dtype == bool else f"{x.dtype.kind.upper()}{8 * x.itemsize}"
        entries[name] = {"dtype": code, "shape": x.shape, "data_offsets": ends}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES or _branches(text) > MAX_BRANCHES:
        raise ValueError(
            f"A file allows a structure of {MAX_HEADER_BYTES:,} bytes and "
            f"{MAX_BRANCHES:,} parts, which this module exceeds. Keep long sequences "
            "in arrays, not tuples."
        )
    return len(text).to_bytes(8, "little") + text


def read(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """Undo `write`. The arrays are read only once the header is known to fit them."""
    length, prefix = os.fstat(file.fileno()).st_size, file.read(8)
    size = int.from_bytes(prefix, "little")
    if size > MAX_HEADER_BYTES:
        raise ValueError(
            f"{_FOREIGN} It claims a header of {size:,} bytes, "
            f"and the limit is {MAX_HEADER_BYTES:,}."
        )
    if length < 8 + size:
        raise ValueError("it is truncated: it ends inside its header.")
    header = file.read(size)
    if _branches(header) > MAX_BRANCHES:
        raise ValueError(f"{_FOREIGN} It has more than {MAX_BRANCHES:,} parts.")
    structure, checksum, claimed = _read_header(header)
    if claimed != (held := length - 8 - size):
        raise ValueError(
            f"it is {'truncated' if held < claimed else 'too long'}: it has {held:,} "
            f"bytes of arrays, and its header claims {claimed:,}."
        )
    file.seek(0)
    data = file.read(length)
    digest = hashlib.sha256(prefix + header.replace(_entry(checksum), _entry(_BLANK)))
    digest.update(memoryview(data)[8 + size :])
    if digest.hexdigest() != checksum:
        raise ValueError("its checksum is wrong, so it was altered.")
    try:
        return json.loads(structure), safetensors.numpy.load(data)
    except RecursionError:
        raise ValueError("its structure is nested too deeply.") from None
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"its contents are malformed: {error}") from None


def _branches(header: bytes) -> int:
    return header.count(b"[") + header.count(b"{")


def _entry(checksum: str) -> bytes:
    """Quotes inside JSON strings are escaped, so nothing else in a header matches."""
    return f'"sha256":"{checksum}"'.encode()


def _read_header(header: bytes) -> tuple[str, str, int]:
    """Check the version. Return the structure, the checksum and the arrays' size."""
    try:
        entries = {**json.loads(header)}
        metadata = entries.pop("__metadata__")
        version = int(str(metadata["arrayflows"]))
        ends = [int(entry["data_offsets"][1]) for entry in entries.values()]
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise ValueError(_FOREIGN) from None
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this arrayflows reads up to "
            f"version {VERSION}. Upgrade arrayflows."
        )
    structure, checksum = metadata.get("structure"), metadata.get("sha256")
    if version < 1 or not (isinstance(structure, str) and isinstance(checksum, str)):
        raise ValueError(_FOREIGN)
    return structure, checksum, max(ends, default=0)

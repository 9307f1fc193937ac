"""Replacing a file all at once."""

import os
import secrets
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` so that `path` is always either the old file or the new one.

    As with `open`, links are followed and an existing file keeps its permissions.
    """
    target, mode = Path(os.path.realpath(path)), None
    if not target.parent.exists():
        raise FileNotFoundError(f"Cannot save to {path}, whose folder does not exist.")
    if target.exists():
        if not target.is_file():
            raise OSError(f"Cannot save to {path}, which is not a regular file.")
        if not os.access(target, os.W_OK):
            raise PermissionError(f"Cannot save to {path}, which is read-only.")
        mode = stat.S_IMODE(target.stat().st_mode)
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    # A private file must not be open to others even for a moment.
    opener = partial(os.open, mode=0o666 if mode is None else mode)
    try:
        with open(temporary, "xb", opener=opener) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            temporary.chmod(mode)  # the umask may have removed some of it
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    # Make the new name durable too, on the systems that can sync a directory.
    with suppress(OSError):
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)

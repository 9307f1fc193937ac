"""Replacing a file all at once."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file to write, so that `path` is always the old file or the whole new one.

    As with `open`, links are followed and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    old = _replaceable(target, path)
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    # A private file must not be open to others even for a moment.
    opener = partial(os.open, mode=0o600 if old else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
            file.flush()
            if old:
                _inherit(temporary, old)
            os.fsync(file.fileno())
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


def _replaceable(target: Path, path: object) -> os.stat_result | None:
    """The status of the old file, if there is one. A rename would replace anything."""
    if not target.parent.exists():
        raise FileNotFoundError(f"Cannot save to {path}, whose folder does not exist.")
    try:
        old = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(f"Cannot save to {path}, which is not a regular file.")
    if not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path}, which is read-only.")
    return old


def _inherit(file: Path, old: os.stat_result) -> None:
    """Take the old file's mode, and its group and owner as far as the user may."""
    new = file.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with suppress(OSError):
            os.chown(file, -1, old.st_gid)
            os.chown(file, old.st_uid, -1)
    file.chmod(stat.S_IMODE(old.st_mode))

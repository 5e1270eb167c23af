"""The kernel cache's files. Whatever goes wrong with one, the cost is that the kernel is compiled again.

An entry starts with a hash of its name and contents, and gets its name only once it is whole.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

MOST_BYTES = 256 << 20
_BLOCK = 4096  # A file takes whole blocks of the disk.
_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    """Raises OSError for a user with no home."""
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "headrace", "kernels")
    raise FileNotFoundError("There is no home folder.")


def _is_private(status: os.stat_result) -> bool:
    """Code is loaded only from where no other user can write."""
    return not hasattr(os, "geteuid") or status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        home = folder()
        if _is_private(home.stat()):
            with open(home / key, "rb") as file:
                digest, contents = file.read(_DIGEST), file.read()
                if _is_private(os.fstat(file.fileno())) and digest == _digest(key, contents):
                    return contents
    return None


def write(key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):
        home = folder()
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(home.stat()):
            return
        if key.startswith("00"):  # One write in 256 pays for listing the folder.
            trim(home, MOST_BYTES)
        descriptor, partial = tempfile.mkstemp(".partial", dir=home)  # One that a kill leaves is trimmed in its turn.
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, contents) + contents)
            os.replace(partial, home / key)
        except BaseException:
            os.unlink(partial)
            raise


def trim(home: Path, limit: int) -> None:
    """Removes the oldest entries until the rest fit in `limit` bytes. Another process may be doing the same."""
    entries, total = [], 0
    for path in home.iterdir():
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        total += -(-max(size, 1) // _BLOCK) * _BLOCK
        if total > limit:
            with contextlib.suppress(OSError):
                path.unlink()

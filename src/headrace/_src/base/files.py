"""`tf.io.gfile`: local files through the standard library, and other schemes through fsspec if it is installed."""

from __future__ import annotations

import codecs
import contextlib
import errno
import glob as globbing
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace._src.base import errors

_ERRORS: dict[Any, type[errors.OpError]] = {
    FileNotFoundError: errors.NotFoundError, FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError, IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError, errno.ENOTEMPTY: errors.FailedPreconditionError,
    errno.ENOSPC: errors.ResourceExhaustedError, errno.EMFILE: errors.ResourceExhaustedError,
    errno.EROFS: errors.PermissionDeniedError, errno.EINVAL: errors.InvalidArgumentError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
}  # fmt: skip


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


@contextlib.contextmanager
def translated(path: Any) -> Iterator[None]:
    """Turns an OSError into TensorFlow's error for it, naming the file."""
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(type(error)) or _ERRORS.get(error.errno, errors.UnknownError)
        raise kind.of(f"{os.fsdecode(path)}; {error.strerror or type(error).__name__}") from None


def _locate(path: Any) -> tuple[Any, str]:
    """The fsspec file system for a path, or None for a local one, and the path as text."""
    text = os.fsdecode(path).removeprefix("file://")
    scheme, separator, _ = text.partition("://")
    if not separator or not scheme.isalnum():
        return None, text
    try:
        import fsspec

        return fsspec.filesystem("memory" if scheme == "ram" else scheme), text.replace("ram://", "memory://", 1)
    except (ImportError, ValueError) as error:
        remedy = "pip install fsspec" if getattr(error, "name", None) == "fsspec" else error
        message = (
            f"File system scheme {scheme!r} needs fsspec and its driver for that scheme (file: {text!r}): {remedy}"
        )
        raise errors.UnimplementedError.of(message) from None


def _do(path: Any, local: Callable[..., Any], method: str, *args: Any, **kwargs: Any) -> Any:
    system, text = _locate(path)
    with translated(text):
        return (local if system is None else getattr(system, method))(text, *args, **kwargs)


def open_binary(path: Any, mode: str = "rb") -> Any:
    """Python's own file object, with TensorFlow's errors for a failure to open it."""
    return _do(path, open, "open", mode)


def read_bytes(path: Any) -> bytes:
    with translated(path), open_binary(path) as file:
        return file.read()


def exists(path: Any) -> bool:
    """Whether there is a file or directory at `path`."""
    return _do(path, os.path.exists, "exists")


def isdir(path: Any) -> bool:
    """Whether `path` is a directory."""
    return _do(path, os.path.isdir, "isdir")


def join(path: Any, *paths: Any) -> str:
    """Joins path components, with forward slashes after a scheme."""
    first, *rest = map(os.fsdecode, (path, *paths))
    return posixpath.join(first, *rest) if "://" in first else os.path.join(first, *rest)


def listdir(path: Any) -> list[str]:
    """The names in a directory, in no set order."""
    if not isdir(path):
        raise errors.NotFoundError.of(f"Could not find directory {os.fsdecode(path)}")
    names = _do(path, lambda text, detail: os.listdir(text), "ls", detail=False)
    return [posixpath.basename(name.rstrip("/")) for name in names]


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern or any of a list of them. `*` matches within one name."""
    if not isinstance(pattern, (str, bytes, os.PathLike)):
        return [path for each in pattern for path in glob(each)]
    system, text = _locate(pattern)
    if system is None:
        if "/" not in re.split(r"[*?[]", text)[0]:
            text = "./" + text  # As in TensorFlow, a result always names its directory.
        return sorted(globbing.glob(text.replace("[^", "[!"), include_hidden=True))
    scheme, _, rest = os.fsdecode(pattern).partition("://")
    return sorted(f"{scheme}://{'/' * rest.startswith('/')}{path.lstrip('/')}" for path in system.glob(text))


def makedirs(path: Any) -> None:
    """Creates a directory and its parents, unless they exist."""
    if os.fspath(path):
        _do(path, os.makedirs, "makedirs", exist_ok=True)


def mkdir(path: Any) -> None:
    """Creates a directory whose parent exists, unless it exists too."""
    if not isdir(path):
        _do(path, os.mkdir, "mkdir")


def remove(path: Any) -> None:
    """Deletes a file."""
    _do(path, os.remove, "rm")


def rmtree(path: Any) -> None:
    """Deletes a file, or a directory with all that it holds."""

    def local(text: str, recursive: bool) -> None:
        (shutil.rmtree if os.path.isdir(text) and not os.path.islink(text) else os.remove)(text)  # type: ignore[operator]

    _do(path, local, "rm", recursive=True)


def _check_target(dst: Any, overwrite: bool) -> None:
    if not overwrite and exists(dst):
        raise errors.AlreadyExistsError.of(f"{os.fsdecode(dst)}; file already exists")


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file's contents."""
    _check_target(dst, overwrite)
    (system, source), (other, target) = _locate(src), _locate(dst)
    with translated(src):
        if system is other and (source == target or not system and exists(dst) and os.path.samefile(source, target)):
            stat(src)  # Opening the target would empty the only copy.
            return
        with open_binary(src) as reader, open_binary(dst, "wb") as writer:
            shutil.copyfileobj(reader, writer)


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or directory within one file system."""
    _check_target(dst, overwrite)
    system, target = _locate(dst)
    if system is not _locate(src)[0]:
        raise errors.UnimplementedError.of(f"Cannot rename {src} to {dst}, which is on another file system.")
    _do(src, lambda text, target, recursive: os.replace(text, target), "mv", target, recursive=True)


def stat(path: Any) -> FileStatistics:
    """A file's `length`, `mtime_nsec` and `is_directory`."""
    found = _do(path, os.stat, "info")
    if isinstance(found, dict):
        return FileStatistics(found["size"], int(found.get("mtime", 0) * 1e9), found["type"] == "directory")
    return FileStatistics(found.st_size, found.st_mtime_ns, isdir(path))


def walk(top: Any, topdown: bool = True, onerror: Any = None) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yields each directory under `top`, with the names of its subdirectories and its files."""
    top = os.fsdecode(top)
    try:
        names = listdir(top)
    except errors.NotFoundError as error:
        if onerror:
            onerror(error)
        return
    folders = [name for name in names if isdir(join(top, name))]
    here = top, folders, sorted(set(names) - set(folders))
    if topdown:
        yield here
    for folder in folders:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield here


def get_registered_schemes() -> list[str]:
    """The schemes that work without fsspec."""
    return ["", "file"]


class GFile:
    """A file that is opened at first use. Sizes and positions count bytes, and text is UTF-8, less any BOM."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        if mode.replace("b", "") not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError.of("mode is not 'r' or 'w' or 'a' or 'r+' or 'w+' or 'a+'")
        self.name, self.mode = name, mode.replace("b", "")
        self._binary = "b" in mode
        self._file: Any = None

    def _call(self, method: str, *args: Any) -> Any:
        if self._file is None:
            self._file = open_binary(self.name, self.mode + "b")
        with translated(self.name):
            return getattr(self._file, method)(*args)

    def _read(self, method: str, *args: Any) -> Any:
        if self.mode in ("w", "a"):
            raise errors.PermissionDeniedError.of(f"{self.name} isn't open for reading")
        data = self._call(method, *args)
        if self._binary:
            return data
        if data.startswith(codecs.BOM_UTF8) and self._file.seekable() and self.tell() == len(data):
            data = data.removeprefix(codecs.BOM_UTF8) or self._call(method, *args)
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            found = "in UTF-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "not UTF-8"
            error.reason += f". {self.name} is {found}: save it as UTF-8, or open it with mode 'rb'."
            raise

    def read(self, n: int = -1) -> Any:
        """The next `n` bytes, or all that remain."""
        return self._read("read", n)

    def readline(self) -> Any:
        """The next line with its newline, or an empty one at the end. In text, CRLF reads as a newline."""
        line = self._read("readline")
        return line[:-2] + "\n" if not self._binary and line.endswith("\r\n") else line

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> None:
        if self.mode == "r":
            raise errors.PermissionDeniedError.of(f"{self.name} isn't open for writing")
        self._call("write", file_content.encode() if isinstance(file_content, str) else file_content)

    def seek(self, offset: Any = None, whence: int = 0, position: Any = None) -> None:
        if (offset is None) == (position is None):
            raise TypeError("seek() takes exactly one of `offset` and `position`.")
        if whence not in (0, 1, 2):
            raise errors.InvalidArgumentError.of(f"Invalid whence argument: {whence}. Valid values are 0, 1, or 2.")
        self._call("seek", position if offset is None else offset, whence)

    def tell(self) -> int:
        return self._call("tell")

    def fileno(self) -> int:
        return self._call("fileno")

    def seekable(self) -> bool:
        return True

    def size(self) -> int:
        self.flush()
        return stat(self.name).length

    def flush(self) -> None:
        if self._file is not None:
            self._call("flush")

    @property
    def closed(self) -> bool:
        return self._file is None

    def close(self) -> None:
        if self._file is not None:
            self._call("close")
            self._file = None

    def __del__(self) -> None:
        if getattr(self, "_file", None) is not None:
            self._file.close()

    def __enter__(self) -> GFile:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __iter__(self) -> GFile:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

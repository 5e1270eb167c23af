"""Files that hold one message, in binary or as text."""

from __future__ import annotations

import codecs
import os
from typing import Any

from google.protobuf.message import DecodeError

from headrace._src.base import errors, files
from headrace._src.storage.replacing import replace_file

MAX_MESSAGE_BYTES = (1 << 31) - 1


def read_message(path: Any, kind: Any, text: bool | None = None) -> Any:
    """Raises OSError, as TensorFlow does, for a file that is not a `kind`. By default either form will do."""
    path = os.fsdecode(path)
    if not files.exists(path):
        raise OSError(f"File does not exist. Received: {path}.")
    if files.stat(path).length > MAX_MESSAGE_BYTES:
        raise OSError(f"Cannot parse file {path}: it is over the limit of 2 GiB for a {kind.__name__}.")
    data = files.read_bytes(path)
    problem = "it is empty"
    if data and not text:
        try:
            found = kind.FromString(data)
            if found.ListFields():  # Text may happen to read as fields that the message does not have.
                return found
            problem = "it has none of the fields"
        except DecodeError as error:
            problem = str(error)
    if data and text is not False:
        from google.protobuf import text_format

        try:
            wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return text_format.Merge(data.decode("utf-16" if wide else "utf-8-sig"), kind())
        except (text_format.ParseError, RecursionError, ValueError) as error:
            problem = problem if isinstance(error, UnicodeError) and not text else str(error)[:200]
    raise OSError(f"Cannot parse file {path} as a {kind.__name__}: {problem}.")


def serialized(message: Any, as_text: bool = False) -> bytes:
    if as_text:
        from google.protobuf import text_format

        return text_format.MessageToString(message).encode()
    data = message.SerializeToString(deterministic=True)
    if len(data) > MAX_MESSAGE_BYTES:
        raise errors.InvalidArgumentError.of("The graph is over 2 GiB. Keep large values in variables, not constants.")
    return data


def write_graph(graph_or_graph_def: Any, logdir: Any, name: Any, as_text: bool = True) -> str:
    """Writes a graph, or any message, to the file `name` in `logdir`, and returns its path."""
    given = graph_or_graph_def
    data = serialized(given.as_graph_def() if hasattr(given, "as_graph_def") else given, as_text)
    files.makedirs(logdir)
    path = files.join(logdir, name)
    replace_file(path, data)
    return path

"""The `checkpoint` file that lists a folder's saves, and reading a checkpoint's tensors by name."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from headrace._src.base import errors, files
from headrace._src.protos import checkpoint as messages
from headrace._src.protos.tensor import DataType
from headrace._src.storage import bundle
from headrace._src.storage.replacing import discard, replace_file

_POLL_SECONDS = 1.0


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path) or "://" in path


def generate_checkpoint_state_proto(
    save_dir: Any, model_checkpoint_path: Any, all_model_checkpoint_paths: Sequence[Any] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None, last_preserved_timestamp: float | None = None,
    relative: bool = False,
) -> Any:  # fmt: skip
    """Returns a CheckpointState. Relative paths, and with `relative` all paths, become relative to `save_dir`."""
    folder, latest = os.fsdecode(save_dir), os.fsdecode(model_checkpoint_path)
    paths = list(map(os.fsdecode, all_model_checkpoint_paths or ()))
    paths += [latest] * (paths[-1:] != [latest])
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise ValueError(f"There must be one timestamp for each of the checkpoints {paths}.")
    paths = [
        os.path.relpath(path, folder or ".") if relative or not (_is_absolute(path) or _is_absolute(folder)) else path
        for path in paths
    ]
    return messages.CheckpointState(
        model_checkpoint_path=paths[-1], all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )  # fmt: skip


def update_checkpoint_state(
    save_dir: Any, model_checkpoint_path: Any, all_model_checkpoint_paths: Sequence[Any] | None = None,
    latest_filename: str | None = None, all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None, relative: bool = False,
) -> None:  # fmt: skip
    """Replaces the folder's list of checkpoints, in one step."""
    path = files.join(save_dir, latest_filename or "checkpoint")
    if path == os.fsdecode(model_checkpoint_path):
        raise RuntimeError(f"Save path {path!r} conflicts with the path used for checkpoint state.")
    listing = generate_checkpoint_state_proto(
        save_dir, model_checkpoint_path, all_model_checkpoint_paths, all_model_checkpoint_timestamps,
        last_preserved_timestamp, relative,
    )  # fmt: skip
    replace_file(path, text_format.MessageToString(listing).encode())


def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """Returns the folder's CheckpointState, with paths that can be opened from here, or None if it has none."""
    path = files.join(checkpoint_dir, latest_filename or "checkpoint")
    if not files.exists(path) or files.isdir(path):
        return None
    try:
        listing = text_format.Parse(files.read_bytes(path).decode("utf-8-sig"), messages.CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise errors.DataLossError.of(f"{path} is not a list of checkpoints in UTF-8: {error!s:.200}") from None
    if not listing.model_checkpoint_path:
        raise ValueError(f"Invalid checkpoint state loaded from {path}: it names no checkpoint.")
    paths = [listing.model_checkpoint_path, *listing.all_model_checkpoint_paths]
    paths = [each if _is_absolute(each) else files.join(checkpoint_dir, each) for each in paths]
    listing.model_checkpoint_path, listing.all_model_checkpoint_paths[:] = paths[0], paths[1:]
    return listing


def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether there is a checkpoint, of either format, with this prefix."""
    prefix = os.fsdecode(checkpoint_prefix)
    return files.exists(f"{prefix}.index") or bool(files.glob(prefix))


def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    """Deletes a checkpoint's files. The index goes first, so that what is left is never taken for a checkpoint."""
    prefix = os.fsdecode(checkpoint_prefix)
    paths = [f"{prefix}.index", *bundle.bundle_files(prefix)] if checkpoint_format_version == 2 else files.glob(prefix)
    for path in [*paths, f"{prefix}.{meta_graph_suffix}"]:
        discard(path)


def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    """Returns the prefix of the folder's newest checkpoint, or None."""
    listing = get_checkpoint_state(checkpoint_dir, latest_filename)
    if listing is None:
        return None
    if checkpoint_exists(listing.model_checkpoint_path):
        return listing.model_checkpoint_path
    logging.getLogger("tensorflow").error("Couldn't match files for checkpoint %s", listing.model_checkpoint_path)
    return None


def checkpoints_iterator(
    checkpoint_dir: Any, min_interval_secs: float = 0, timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:  # fmt: skip
    """Yields the folder's newest checkpoint whenever it changes, until a wait times out and `timeout_fn` agrees."""
    last, since = None, time.monotonic()
    while True:
        path = latest_checkpoint(checkpoint_dir)
        if path is not None and path != last:
            last, began = path, time.monotonic()
            yield path
            time.sleep(max(0.0, began + min_interval_secs - time.monotonic()))
            since = time.monotonic()
        elif timeout is None or time.monotonic() + _POLL_SECONDS <= since + timeout:
            time.sleep(_POLL_SECONDS)
        elif timeout_fn is None or timeout_fn():
            return
        else:
            since = time.monotonic()


class CheckpointReader:
    """The tensors of the checkpoint with this prefix, by key."""

    def __init__(self, filepattern: Any) -> None:
        self._reader = bundle.open_checkpoint(filepattern)

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, shape in self._reader.shapes.items()}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        return dict(self._reader.dtypes)

    def has_tensor(self, tensor_str: Any) -> bool:
        return os.fsdecode(tensor_str) in self._reader.shapes

    def get_tensor(self, tensor_str: Any) -> Any:
        """Returns a NumPy array, or a scalar."""
        array = self._reader.read(os.fsdecode(tensor_str))
        return array if array.ndim else array[()]

    def debug_string(self) -> bytes:
        """One line for each tensor, with its dtype and shape."""
        return b"".join(
            os.fsencode(
                f"{name} ({DataType.Name(int(self._reader.dtypes[name] or 0))}) [{','.join(map(str, shape))}]\n"
            )
            for name, shape in self._reader.shapes.items()
        )


def resolve(ckpt_dir_or_file: Any) -> str:
    """A checkpoint's prefix, from itself or from the folder that it is the newest in."""
    path = latest_checkpoint(ckpt_dir_or_file) if files.isdir(ckpt_dir_or_file) else os.fsdecode(ckpt_dir_or_file)
    if path is None:
        raise ValueError(f"Couldn't find 'checkpoint' file or checkpoints in given directory {ckpt_dir_or_file}")
    return path


def load_checkpoint(ckpt_dir_or_file: Any) -> CheckpointReader:
    """Returns a reader for a checkpoint, or for the newest one in a folder."""
    return CheckpointReader(resolve(ckpt_dir_or_file))


def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    """Returns each key of a checkpoint with its shape, in order."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    """Returns the value stored under a key."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))

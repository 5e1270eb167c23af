"""A SavedModel's folder: its files' names, reading them, and replacing them all or not at all.

A save writes everything into `.saving`, renames that to `.saved`, moves a copy of each file into place, and
removes `.saved`. Until the rename the old model is whole, and from then on a reader that finds `.saved` reads that.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from headrace._src.base import errors, files
from headrace._src.formats.graphs.message_files import read_message
from headrace._src.protos import graph, saved_model as messages
from headrace._src.storage.replacing import discard

ASSETS_DIRECTORY, ASSETS_KEY = "assets", "saved_model_assets"
DEBUG_DIRECTORY, DEBUG_INFO_FILENAME_PB = "debug", "saved_model_debug_info.pb"
SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT = "saved_model.pb", "saved_model.pbtxt"
SAVED_MODEL_SCHEMA_VERSION = 1
VARIABLES_DIRECTORY = VARIABLES_FILENAME = "variables"
MAIN_OP_KEY, LEGACY_INIT_OP_KEY = "saved_model_main_op", "legacy_init_op"
INIT_OP_SIGNATURE_KEY, TRAIN_OP_SIGNATURE_KEY = "__saved_model_init_op", "__saved_model_train_op"
DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
SERVING, TRAINING, GPU, TPU = "serve", "train", "gpu", "tpu"
CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
CLASSIFY_OUTPUT_CLASSES, CLASSIFY_OUTPUT_SCORES = "classes", "scores"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"
_STAGING, _FINISHED = ".saving", ".saved"
_GRAPHS = (SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT)
_DERIVED = (*_GRAPHS, "fingerprint.pb", f"{DEBUG_DIRECTORY}/{DEBUG_INFO_FILENAME_PB}")


def _current(export_dir: Any) -> str:
    finished = files.join(export_dir, _FINISHED)
    return finished if files.isdir(finished) else os.fsdecode(export_dir)


def contains_saved_model(export_dir: Any) -> bool:
    """Whether the folder has a SavedModel's graph file. The model may still fail to load."""
    return any(files.exists(files.join(_current(export_dir), name)) for name in _GRAPHS)


def variables_path(folder: str) -> str:
    return files.join(folder, VARIABLES_DIRECTORY, VARIABLES_FILENAME)


class Stored:
    """One MetaGraphDef of a SavedModel, and where its other files are."""

    def __init__(self, export_dir: Any, tags: Any) -> None:
        self.folder = folder = _current(export_dir)
        name = next((name for name in _GRAPHS if files.exists(files.join(folder, name))), None)
        if name is None:
            raise OSError(f"SavedModel file does not exist at: {folder}/{{{'|'.join(reversed(_GRAPHS))}}}")
        self.path = files.join(folder, name)
        graphs = read_message(self.path, messages.SavedModel, name.endswith("txt")).meta_graphs
        offered = [set(each.meta_info_def.tags) for each in graphs]
        if not graphs:
            raise OSError(f"Cannot parse file {self.path}: it holds no MetaGraphDef.")
        if tags is None and len(graphs) > 1:
            raise ValueError(f"{self.path} has {len(graphs)} MetaGraphs, so `tags` must be one of {offered}.")
        wanted = offered[0] if tags is None else {tags} if isinstance(tags, str) else set(tags)
        if wanted not in offered:
            raise RuntimeError(
                f"MetaGraphDef associated with tags {tags!r} could not be found in SavedModel {self.path}, "
                f"with available tags {offered}."
            )
        self.meta_graph = graphs[offered.index(wanted)]

    @property
    def traces(self) -> Any:
        path = files.join(self.folder, DEBUG_DIRECTORY, DEBUG_INFO_FILENAME_PB)
        present = files.exists(path) and files.stat(path).length
        return read_message(path, graph.GraphDebugInfo, False) if present else None

    def asset_path(self, filename: str) -> str:
        """Raises if the name, or a link on the way, leads out of the model's folder."""
        path = files.join(self.folder, ASSETS_DIRECTORY, filename)
        parts = filename.replace("\\", "/").split("/")
        outside = not filename or "\0" in filename or ".." in parts or posixpath.isabs(filename) or ":" in parts[0][:2]
        if not outside and "://" not in path:
            root, path = os.path.realpath(self.folder), os.path.abspath(path)
            outside = os.path.commonpath([root, os.path.realpath(path)]) != root
        if outside:
            raise errors.InvalidArgumentError.of(
                f"The asset {filename!r} of {self.path} is outside the model's folder."
            )
        return path

    def assets(self) -> dict[str, str]:
        """The path to feed for each tensor that names an asset."""
        listed, collections = list(self.meta_graph.asset_file_def), self.meta_graph.collection_def
        for packed in collections[ASSETS_KEY].any_list.value if not listed and ASSETS_KEY in collections else ():
            listed.append(messages.AssetFileDef.FromString(packed.value))
        return {asset.tensor_info.name: self.asset_path(asset.filename) for asset in listed}

    def names_in(self, collection: str) -> list[str]:
        collections = self.meta_graph.collection_def
        return list(collections[collection].node_list.value) if collection in collections else []

    def init_op(self) -> list[str]:
        """The name of the op to run once the variables are restored, if there is one."""
        signatures = self.meta_graph.signature_def
        if INIT_OP_SIGNATURE_KEY in signatures:
            return [info.name for info in signatures[INIT_OP_SIGNATURE_KEY].outputs.values()]
        return self.names_in(MAIN_OP_KEY) or self.names_in(LEGACY_INIT_OP_KEY)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Blames the file for what its contents make go wrong."""
        from google.protobuf.message import DecodeError

        try:
            yield
        except NotImplementedError as error:
            raise errors.UnimplementedError.of(f"{error} (in the SavedModel {self.path})") from None
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            StopIteration,
            RecursionError,
            DecodeError,
        ) as error:
            raise errors.DataLossError.of(f"The SavedModel {self.path} is damaged: {error!r}") from error


def _publish(export_dir: str) -> None:
    finished = files.join(export_dir, _FINISHED)
    names = [
        files.join(top, name)[len(finished) + 1 :].replace(os.sep, "/")
        for top, _, listed in files.walk(finished)
        for name in listed
    ]
    for name in set(_DERIVED) - set(names):
        discard(files.join(export_dir, name))
    files.makedirs(files.join(export_dir, VARIABLES_DIRECTORY))
    files.makedirs(files.join(export_dir, ASSETS_DIRECTORY))
    for name in sorted(names, key=lambda name: name in _GRAPHS):  # A server takes the graph file to mean "ready".
        source, target = files.join(finished, name), files.join(export_dir, name)
        interim = f"{target}{_STAGING}"
        files.makedirs(os.path.dirname(target))
        discard(interim)
        try:
            os.link(source, interim)
        except OSError:
            files.copy(source, interim)
        files.rename(interim, target, overwrite=True)
        discard(interim)  # Renaming onto another link to the same file does nothing.
    for name in files.listdir(files.join(export_dir, VARIABLES_DIRECTORY)):
        if name.startswith(f"{VARIABLES_FILENAME}.data-") and f"{VARIABLES_DIRECTORY}/{name}" not in names:
            discard(files.join(export_dir, VARIABLES_DIRECTORY, name))
    files.rename(finished, f"{finished}.old")
    files.rmtree(f"{finished}.old")


@contextlib.contextmanager
def replacing(export_dir: Any) -> Iterator[str]:
    """Yields an empty folder, whose files take the place of the model's if the block finishes."""
    export_dir = os.fsdecode(export_dir).rstrip("/") or "/"
    staging, finished = files.join(export_dir, _STAGING), files.join(export_dir, _FINISHED)
    for leftover in filter(files.exists, (staging, f"{finished}.old")):
        files.rmtree(leftover)
    files.makedirs(staging)
    try:
        yield staging
        if files.isdir(finished):
            _publish(export_dir)
        files.rename(staging, finished)
    finally:
        if files.exists(staging):
            files.rmtree(staging)
    _publish(export_dir)


def copy_asset(source: str, folder: str, taken: dict[str, str]) -> str:
    """Copies a file into a model, and returns its name there. `taken` maps the names so far to their sources."""
    base = name = posixpath.basename(source.replace(os.sep, "/"))
    count = 0
    while taken.setdefault(name, source) != source:
        count += 1
        name = f"{base}_{count}"
    files.makedirs(files.join(folder, ASSETS_DIRECTORY))
    files.copy(source, files.join(folder, ASSETS_DIRECTORY, name), overwrite=True)
    return name

"""What a saved model holds besides variables: files, and resources that functions make afresh."""

from __future__ import annotations

import os
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.trackable import Trackable


class Asset(Trackable):
    """A file that is copied into a saved model. It converts to its path, which after loading is the copy's."""

    def __init__(self, path: Any) -> None:
        with init_scope():
            self._path = convert_to_tensor(os.fspath(path) if isinstance(path, os.PathLike) else path, dtypes.string)

    @property
    def asset_path(self) -> Any:
        return self._path

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._path, dtype)


class TrackableResource(Trackable):
    """A subclass defines `_create_resource`, which returns a handle, and perhaps `_initialize`, which fills it."""

    _resource_handle: Any = None

    def __init__(self, device: str = "") -> None:
        """Every resource is on the CPU, whatever `device` says."""

    def _create_resource(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `_create_resource`.")

    def _initialize(self) -> Any:
        """Fills a resource that does not start empty."""

    def _destroy_resource(self) -> Any:
        """A resource goes with its last handle, so there is usually nothing to do."""

    @property
    def resource_handle(self) -> Any:
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle

"""The devices that work can be placed on, and the one that the current thread has chosen.

While `routed` is false there is one device, run by our own CPU backend, and nothing on a hot path asks further.
"""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import forks
from headrace._src.base.config import PLATFORMS, settings
from headrace._src.base.device_spec import merged_name, parse
from headrace._src.base.resident import Resident
from headrace._src.core.registry import OPS
from headrace._src.core.state import state

TASK = "/job:localhost/replica:0/task:0"
_LARGE_BYTES = 1 << 18
_HARDWARE = {"cuda": "an NVIDIA GPU and its driver", "rocm": "an AMD GPU and ROCm", "tpu": "a TPU"}


class Place:
    """A logical device. `platform` is XLA's name for it, or None where our own backend runs it."""

    def __init__(self, kind: str, index: int, platform: str | None = None, ordinal: int = 0) -> None:
        self.kind, self.index, self.platform, self.ordinal = kind, index, platform, ordinal
        self.name = f"{TASK}/device:{kind}:{index}"

    @functools.cached_property
    def device(self) -> Any:
        """JAX's device. Asking for it fixes the configuration of devices."""
        from headrace._src.backends.xla import client

        Layout.in_use = True
        found = client.devices(self.platform or "cpu", len(Layout.splits.get(("CPU", 0), ())))
        if self.platform:
            self.fetch = client.fetch_from_cpu if self.kind == "CPU" else client.fetch  # type: ignore[method-assign,assignment]
        return found[self.ordinal % len(found)]

    @functools.cached_property
    def uploads(self) -> Any:
        from headrace._src.backends.xla import client

        return client.Uploads(self.device)

    def runs_with(self, other: Place) -> bool:
        """Whether one program may hold the work of both. Our own backend's logical CPUs differ only in name."""
        return other is self or not (self.platform or other.platform)

    def fetch(self, buffer: Any) -> np.ndarray:
        return buffer

    def copy_out(self, array: Resident) -> np.ndarray:
        """A host copy that the caller may write to."""
        if self.kind == "CPU" or array.nbytes < _LARGE_BYTES:
            return self.fetch(array.buffer).copy()
        from headrace._src.backends.xla import client

        return client.copy_to_host(array.buffer)

    def hold(self, array: Any) -> Any:
        """Returns the array as one that lives here. What a device cannot hold stays on the host."""
        if type(array) is Resident and array.place is self:
            return array
        if type(array) not in (np.ndarray, Resident) or not fits_device(array.dtype):
            return array
        if self.platform is None:
            return Resident(np.asarray(array), self, array.shape, array.dtype) if self.index else np.asarray(array)
        from headrace._src.backends.xla import client

        buffer = client.put(array.buffer if type(array) is Resident else array, self.device)
        return Resident(buffer, self, array.shape, array.dtype)


def fits_device(dtype: np.dtype) -> bool:
    return dtype.kind in "biuc" and dtype.isbuiltin < 2 or dtype.kind in "fV" and dtype.itemsize > 1 and not dtype.names


class Layout:
    """What `tf.config` has asked for. Physical devices are named by (kind, ordinal)."""

    splits: dict[tuple[str, int], list[Any]] = {}
    hidden: set[tuple[str, int]] = set()
    in_use = False
    soft = True  # Whether work placed on a device that is not there goes to the default one, or is an error.


def _asked() -> str | None:
    return next((PLATFORMS[name] for name in settings.configurations if name in PLATFORMS), None)


def is_installed(platform: str) -> bool:
    if platform == "tpu":
        return importlib.util.find_spec("libtpu") is not None
    plugins = importlib.util.find_spec("jax_plugins")
    folders = plugins.submodule_search_locations or () if plugins else ()
    return any(platform in name for folder in folders for name in os.listdir(folder))


def _candidates() -> list[str]:
    """The accelerator platforms to try. JAX is not even imported unless a plug-in for one is installed."""
    if "cpu" in settings.configurations or _asked() == "cpu":
        return []
    return [_asked() or ""] if _asked() else list(filter(is_installed, _HARDWARE))


@functools.cache
def accelerators() -> tuple[str, str, int]:
    """The kind of the machine's accelerators, their platform, and how many there are."""
    for platform in _candidates():
        if not is_installed(platform):
            raise RuntimeError(f"The {platform} configuration needs its extra: pip install 'headrace[{platform}]'")
        from headrace._src.backends.xla import client

        try:
            return "TPU" if platform == "tpu" else "GPU", platform, len(client.devices(platform))
        except RuntimeError as error:
            if _asked():
                needed = f"The {platform} configuration needs {_HARDWARE[platform]}, and none was found"
                raise RuntimeError(f"{needed}: {error}") from None
    return "GPU", "", 0


def uses_xla() -> bool:
    """Whether any device may be XLA's. Asking starts none of them."""
    return bool(_asked() or _candidates())


HOST = Place("CPU", 0)  # Where input pipelines run, whatever the configuration.
routed = uses_xla()
_finding = forks.lock()


@functools.cache
def _places() -> list[Place]:
    count, on_xla = len(Layout.splits.get(("CPU", 0), ())) or 1, _asked() == "cpu"
    cpus = [Place("CPU", at, "cpu" if on_xla else None, at) if at or on_xla else HOST for at in range(count)]
    kind, platform, physical = accelerators()
    visible = [at for at in range(physical) if (kind, at) not in Layout.hidden]
    ordinals = [at for at in visible for _ in Layout.splits.get((kind, at)) or [None]]
    return cpus + [Place(kind, index, platform, at) for index, at in enumerate(ordinals)]


def places() -> list[Place]:
    with _finding:
        return _places()


def reconfigure() -> None:
    """Takes up a change to `Layout`."""
    global routed
    for cache in (_places, named, default):
        cache.cache_clear()
    routed |= len(places()) > 1
    for definition in list(OPS.values()):
        definition.plans.clear()


@functools.cache
def default() -> Place:
    """The first accelerator, or else the CPU."""
    return next((place for place in places() if place.kind != "CPU"), places()[0])


@functools.lru_cache(256)
def named(name: str) -> Place | None:
    """The device that a canonical name picks, or None if it picks none or one that is not there."""
    wanted = parse(name).device_type, parse(name).device_index or 0
    return next((place for place in places() if (place.kind, place.index) == wanted), None)


def current() -> Place:
    return state.place or default()


class OnDevice:
    """Places new ops, eager or in the current graph. Parts left out of `name` are inherited, and None clears all."""

    def __init__(self, name: Any) -> None:
        self._name, self._outer = merged_name("", name) if name is not None else None, list[Any]()
        if not Layout.soft and state.graph is None and parse(self._name).device_type and not named(self._name):
            raise RuntimeError(f"{self._name} unknown device, and soft device placement is off.")

    def __enter__(self) -> None:
        graph = state.graph
        self._outer.append((graph, state.device if graph is None else graph.device_name, state.place))
        name = merged_name(self._outer[-1][1], self._name)
        if graph is None:
            state.device, state.place = name, named(name) if routed else None
        else:
            graph.device_name = name

    def __exit__(self, *exception: object) -> None:
        graph, name, place = self._outer.pop()
        if graph is None:
            state.device, state.place = name, place
        else:
            graph.device_name = name


def call_at(place: Place, function: Callable[..., Any], *arguments: Any) -> Any:
    outer, state.place = state.place, place
    try:
        return function(*arguments)
    finally:
        state.place = outer


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a function of an input pipeline off the accelerator."""
    return functools.partial(call_at, HOST, function) if routed else function

"""tf.device, and the devices that tf.config lists and configures."""

from __future__ import annotations

import contextlib
import importlib.util
import tracemalloc
from typing import Any, NamedTuple

from headrace._src.base.device_spec import DeviceSpec as DeviceSpec, parse
from headrace._src.core import placement
from headrace._src.core.placement import Layout, Place


class PhysicalDevice(NamedTuple):
    """A processor of this machine."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device that `tf.device` can name."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """Asks for one logical device on a physical one."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_growth: dict[PhysicalDevice, bool] = {}
_peaks_at_reset: dict[Any, tuple[int, int]] = {}  # XLA's own peak then, and the most seen in use since.


def _client() -> Any:
    return importlib.import_module("headrace._src.backends.xla.client")


def _physical() -> dict[PhysicalDevice, tuple[str, int]]:
    kind, _, count = placement.accelerators()
    keys = [("CPU", 0), *((kind, at) for at in range(count))]
    return {PhysicalDevice(f"/physical_device:{kind}:{at}", kind): (kind, at) for kind, at in keys}


def _key(device: Any) -> tuple[str, int]:
    if not isinstance(device, tuple) or device not in _physical():
        raise ValueError(f"Unrecognized device: {device!r}")
    return _physical()[PhysicalDevice(*device)]


def _xla_device(ordinal: int) -> Any:
    return _client().devices(placement.accelerators()[1])[ordinal]


def _check_unused(what: str) -> None:
    if Layout.in_use:
        raise RuntimeError(f"{what} cannot be modified after being initialized")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """Returns the CPU, and the GPUs or TPUs that an installed extra can reach."""
    return [device for device in _physical() if device_type in (None, device.device_type)]


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """Returns the devices that `tf.device` can name: one for each visible physical one, unless it was split."""
    places = [place for place in placement.places() if device_type in (None, place.kind)]
    return [LogicalDevice(f"/device:{place.kind}:{place.index}", place.kind) for place in places]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that `set_visible_devices` has not hidden."""
    return [device for device in list_physical_devices(device_type) if _key(device) not in Layout.hidden]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides the other accelerators of `device_type`, or of any type. The CPU cannot be hidden."""
    shown = devices if isinstance(devices, list) else [devices]
    for each in shown:
        if device_type not in (None, _key(each)[0]):
            raise ValueError(f"Unrecognized device: {each!r}")
    others = {key for key in Layout.hidden if device_type not in (None, key[0])}
    hidden = others | {_key(x) for x in list_physical_devices(device_type) if x not in shown and x.device_type != "CPU"}
    if hidden != Layout.hidden:
        _check_unused("Visible devices")
        Layout.hidden = hidden
        placement.reconfigure()


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """How a physical device is split into logical ones, or None if it is not."""
    return Layout.splits.get(_key(device))


def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    """Gives a device one name for each configuration. Those of a GPU share the sum of their memory limits."""
    key, parts = _key(device), list(logical_devices)
    if key[0] == "CPU" and any(value is not None for each in parts for value in each):
        raise ValueError("Setting a memory limit, a priority or an ordinal on CPU virtual devices is not supported.")
    if key[0] == "GPU" and any(each.memory_limit is None for each in parts):
        raise ValueError("Setting memory limit is required for GPU virtual devices")
    if key[0] == "TPU":
        raise ValueError("Virtual devices are not supported for TPU")
    if parts == Layout.splits.get(key):
        return
    _check_unused("Virtual devices")
    Layout.splits = {**Layout.splits, key: parts}
    if key[0] == "GPU":  # XLA has one limit for every GPU, so the largest holds.
        limits = [sum(x.memory_limit for x in each) for (kind, _), each in Layout.splits.items() if kind == "GPU"]
        _client().limit_memory(_xla_device(key[1]), int(max(limits) * 2**20))
    placement.reconfigure()


def get_soft_device_placement() -> bool:
    """Returns what `set_soft_device_placement` last set."""
    return Layout.soft


def set_soft_device_placement(enabled: bool) -> None:
    """Chooses whether naming a device that is not there falls back to the default one, or is an error."""
    Layout.soft = bool(enabled)


def device(device_name: Any) -> contextlib.AbstractContextManager[None]:
    """A context that names where ops should run. Ops on strings, files and the like always run on the CPU."""
    if callable(device_name):
        raise RuntimeError("tf.device does not support functions.")
    return placement.OnDevice(device_name)


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """For an accelerator, its `device_name`, and for an NVIDIA GPU its `compute_capability` too."""
    kind, ordinal = _key(device)
    if kind == "CPU":
        return {}
    found = _xla_device(ordinal)
    details: dict[str, Any] = {"device_name": found.device_kind}
    if placement.accelerators()[1] == "cuda":
        details["compute_capability"] = tuple(map(int, found.compute_capability.split(".")))
    return details


def get_memory_growth(device: PhysicalDevice) -> bool | None:
    """Returns what `set_memory_growth` last set for a GPU, and None for any other device."""
    return _growth.get(device, False) if _key(device)[0] == "GPU" else None


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Is kept to be read back. A GPU's memory is always taken as it is needed."""
    if _key(device)[0] != "GPU":
        raise ValueError("Cannot set memory growth on non-GPU and non-Pluggable devices")
    if _key(device) in Layout.splits:
        raise ValueError("Cannot set memory growth on device when virtual devices configured")
    _growth[device] = bool(enable)


def _place(device: str) -> Place:
    place = placement.named(parse(device).to_string())
    if place is None:
        raise ValueError(f"No matching devices found for {device!r}")
    return place


def get_memory_info(device: str) -> dict[str, int]:
    """Returns the `current` and `peak` bytes in use. For the CPU, `tracemalloc` counts them once it is started."""
    place = _place(device)
    if place.kind == "CPU":
        return dict(zip(("current", "peak"), tracemalloc.get_traced_memory()))
    stats = place.device.memory_stats()
    current, peak = stats["bytes_in_use"], stats["peak_bytes_in_use"]
    before, seen = _peaks_at_reset.get(place.device, (-1, 0))
    if peak == before:  # XLA's peak cannot be reset. Until it rises, all that is known is what was seen here.
        peak = max(seen, current)
        _peaks_at_reset[place.device] = before, peak
    return {"current": current, "peak": peak}


def get_memory_usage(device: str) -> int:
    """The bytes now in use on a device."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Starts a device's peak of memory again from what is now in use."""
    place = _place(device)
    if place.kind == "CPU":
        tracemalloc.reset_peak()
    else:
        stats = place.device.memory_stats()
        _peaks_at_reset[place.device] = stats["peak_bytes_in_use"], stats["bytes_in_use"]


def sync_devices() -> None:
    """Waits until every device has done the work that it was given."""
    for platform in {place.platform for place in placement.places() if "device" in vars(place)}:
        _client().wait(platform)


def gpu_device_name() -> str:
    """The name of the first GPU, or the empty string."""
    return next((device.name for device in list_logical_devices("GPU")), "")


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether there is a GPU, of the make and age that the arguments ask for."""
    capabilities = [get_device_details(each).get("compute_capability") for each in get_visible_devices("GPU")]
    return any(x >= tuple(min_cuda_compute_capability or ()) if x else not cuda_only for x in capabilities)


def is_built_with_cuda() -> bool:
    """Whether the `cuda` extra is installed."""
    return placement.is_installed("cuda")


def is_built_with_rocm() -> bool:
    """Whether the `rocm` extra is installed."""
    return placement.is_installed("rocm")


def is_built_with_gpu_support() -> bool:
    """Whether the `cuda` or the `rocm` extra is installed."""
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_xla() -> bool:
    """Whether the `xla` extra is installed. `jit_compile=True` works either way."""
    return importlib.util.find_spec("jax") is not None

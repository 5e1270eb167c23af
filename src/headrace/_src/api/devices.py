"""Device names, tf.device, and the devices that tf.config lists. Every op runs on the one CPU."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import tracemalloc
from typing import Any, NamedTuple

from headrace._src.core.state import state

_KINDS = ("CPU", "GPU", "TPU", "CUSTOM", "EPU")


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device's name in parts, any of which may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        kind = lambda text: text.upper() if text in ("cpu", "gpu") else str(text)
        for field, convert in zip(dataclasses.fields(self), (str, int, int, kind, int)):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, convert(value))  # type: ignore[operator]

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        """Parses a name such as `/job:worker/task:0/device:CPU:0` or `cpu:0`."""
        fields: dict[str, Any] = {}
        for part in filter(None, (spec or "").split("/")):
            head, *rest = part.split(":")
            if head in ("job", "replica", "task") and len(rest) == 1:
                fields[head] = rest[0]
                continue
            if head.upper() in _KINDS and len(rest) <= 1:
                rest = [head.upper(), *rest]
            elif head != "device" or len(rest) not in (1, 2):
                raise ValueError(f"Unknown attribute {head!r} is encountered while parsing the device spec: {spec!r}.")
            if "device_type" in fields:
                raise ValueError(f"Multiple device types are not allowed while parsing the device spec: {spec!r}.")
            fields.update(device_type=rest[0], device_index=None if rest[1:] in ([], ["*"]) else rest[1])
        return cls(**fields)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        return self.from_string(spec)

    def to_string(self) -> str:
        parts = [
            f"/{name}:{getattr(self, name)}" for name in ("job", "replica", "task") if getattr(self, name) is not None
        ]
        if self.device_type is not None:
            parts.append(f"/device:{self.device_type}:{'*' if self.device_index is None else self.device_index}")
        return "".join(parts)

    def replace(self, **kwargs: Any) -> DeviceSpec:
        return dataclasses.replace(self, **kwargs)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """Returns this spec with the parts that `dev` gives put in their place."""
        return self.replace(**{name: value for name, value in vars(dev).items() if value is not None})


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


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


class _Placement:
    soft = True
    logical: list[LogicalDeviceConfiguration] | None = None


def _check_physical(device: Any) -> None:
    if device != _CPU:
        raise ValueError(f"Unrecognized device: {device!r}")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """Returns the CPU, or nothing for any other type."""
    return [_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """Returns the names that the CPU goes by: one, unless more were configured."""
    count = len(_Placement.logical or [None]) if device_type in (None, "CPU") else 0
    return [LogicalDevice(f"/device:CPU:{index}", "CPU") for index in range(count)]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Checks that the devices exist. The CPU cannot be hidden."""
    for each in devices if isinstance(devices, list) else [devices]:
        _check_physical(each)
        if device_type not in (None, each.device_type):
            raise ValueError(f"Unrecognized device: {each!r}")


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    _check_physical(device)
    return _Placement.logical


def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    """Gives the CPU one name for each configuration."""
    _check_physical(device)
    if any(value is not None for each in logical_devices for value in each):
        raise ValueError("Setting a memory limit, a priority or an ordinal on CPU virtual devices is not supported.")
    _Placement.logical = list(logical_devices)


def get_soft_device_placement() -> bool:
    return _Placement.soft


def set_soft_device_placement(enabled: bool) -> None:
    """Chooses whether naming a device that is not there falls back to the CPU, or is an error."""
    _Placement.soft = bool(enabled)


_parse = functools.lru_cache(maxsize=64)(DeviceSpec.from_string)
_ANYWHERE = contextlib.nullcontext()


def device(device_name: Any) -> contextlib.AbstractContextManager[None]:
    """A context that names where ops should run. They run on the CPU."""
    if callable(device_name):
        raise RuntimeError("tf.device does not support functions.")
    name = device_name.name if isinstance(device_name, LogicalDevice) else device_name
    if name is not None and not isinstance(name, (str, DeviceSpec)):
        raise ValueError(f"Expecting a string device name. Got {type(name)}({name})")
    spec = name if isinstance(name, DeviceSpec) else _parse(name)
    if not _Placement.soft and state.graph is None:
        exists = spec.device_type in (None, "CPU") and (spec.device_index or 0) < len(list_logical_devices())
        if not exists:
            raise RuntimeError(f"{spec.to_string()} unknown device, and soft device placement is off.")
    return _ANYWHERE


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    _check_physical(device)
    return {}


def get_memory_growth(device: PhysicalDevice) -> None:
    _check_physical(device)


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Raises ValueError: only a GPU has this setting."""
    _check_physical(device)
    raise ValueError("Cannot set memory growth on non-GPU and non-Pluggable devices")


def _check_cpu(device: str) -> None:
    if _parse(device).device_type != "CPU":
        raise ValueError(f"No matching devices found for {device!r}")


def get_memory_info(device: str) -> dict[str, int]:
    """Returns the `current` and `peak` bytes that `tracemalloc` has counted: zeros, until it is started."""
    _check_cpu(device)
    return dict(zip(("current", "peak"), tracemalloc.get_traced_memory()))


def reset_memory_stats(device: str) -> None:
    _check_cpu(device)
    tracemalloc.reset_peak()

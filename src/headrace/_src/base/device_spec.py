"""The names of devices."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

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


parse = functools.lru_cache(256)(DeviceSpec.from_string)


def merged_name(outer: str, inner: Any) -> str:
    """The canonical name in force where a `tf.device(inner)` is nested in `outer`. None forgets the outer one."""
    inner = inner if isinstance(inner, DeviceSpec) else getattr(inner, "name", inner)
    if inner is not None and not isinstance(inner, (str, DeviceSpec)):
        raise ValueError(f"Expecting a string device name. Got {type(inner)}({inner})")
    return "" if inner is None else _merged(outer, inner)


@functools.lru_cache(256)
def _merged(outer: str, inner: str | DeviceSpec) -> str:
    return parse(outer).make_merged_spec(parse(inner) if isinstance(inner, str) else inner).to_string()

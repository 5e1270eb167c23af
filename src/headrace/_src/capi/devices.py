"""Options for sessions and eager contexts, and the lists of devices that follow from them."""

from __future__ import annotations

import os
import re

from headrace._src.capi import memory
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.memory import Object, Pointer
from headrace._src.core.placement import TASK
from headrace._src.protos import config as messages

_NAME = re.compile(r"(/job:localhost)?(/replica:0)?(/task:0)?(?:/?(?:device:)?(\w+)(?::(\d+|\*))?)?")
_MEMORY = 1 << 28  # What TensorFlow reports for a CPU, whatever it has.


@deleted_by("TF_DeleteSessionOptions", "TFE_DeleteContextOptions")
class Options(Object):
    target = ""
    policy = 2  # TFE_DEVICE_PLACEMENT_SILENT.

    def __init__(self) -> None:
        self.config = messages.ConfigProto()


@deleted_by("TF_DeleteDeviceList")
class Devices(Object):
    """The CPU, under as many names as a config asks for."""

    def __init__(self, count: int) -> None:
        self.names = [f"{TASK}/device:CPU:{index}" for index in range(count)]

    @staticmethod
    def of(options: Options) -> Devices:
        return Devices(min(max(options.config.device_count.get("CPU", 1), 1), 1024))

    def name(self, index: int) -> str:
        if not 0 <= index < len(self.names):
            raise ValueError(f"There is no device {index}: there are {len(self.names)}.")
        return self.names[index]

    def resolve(self, name: str, soft: bool = False) -> str:
        """The full name of a device. With `soft`, the first stands in for one that does not exist."""
        if not (found := _NAME.fullmatch(name)):
            raise ValueError(f"{name!r} is not the name of a device in this process.")
        full = f"{TASK}/device:{(found[4] or 'CPU').upper()}:{(found[5] or '0').replace('*', '0')}"
        if full not in self.names and not soft:
            raise ValueError(f"{name} unknown device. The devices are {', '.join(self.names)}.")
        return full if full in self.names else self.names[0]


@export("TF_NewSessionOptions", "TFE_NewContextOptions")
def new_options() -> Options:
    return Options()


@export("TF_SetTarget")
def set_target(options: Options, target: str) -> None:
    options.target = target


@export("TF_SetConfig", "TFE_ContextOptionsSetConfig")
def set_config(options: Options, proto: Pointer, length: int) -> None:
    options.config = messages.ConfigProto.FromString(proto.bytes(length))


@export("TFE_ContextOptionsSetDevicePlacementPolicy")
def set_policy(options: Options, policy: int) -> None:
    options.policy = policy


@export("TFE_ContextOptionsSetAsync", "TF_EnableXLACompilation")
def set_hint(options: Options) -> None:
    """Ops always finish before their calls return, and graphs that recur are always compiled."""


@export("TF_CreateConfig")
def create_config(xla: bool, growth: bool, count: int) -> int:
    config = messages.ConfigProto(device_count={"CPU": count}, gpu_options={"allow_growth": bool(growth)})
    config.graph_options.optimizer_options.global_jit_level = 1 if xla else -1
    return memory.new_buffer(config)


@export("TF_CreateRunOptions")
def create_run_options(trace: bool) -> int:
    return memory.new_buffer(messages.RunOptions(trace_level="FULL_TRACE" if trace else "NO_TRACE"))


@export("TF_DeviceListCount")
def count_devices(devices: Devices) -> int:
    return len(devices.names)


@export("TF_DeviceListName")
def device_name(devices: Devices, index: int) -> str:
    return devices.name(index)


@export("TF_DeviceListType")
def device_type(devices: Devices, index: int) -> str:
    return devices.name(index).split(":")[-2]


@export("TF_DeviceListMemoryBytes")
def device_memory(devices: Devices, index: int) -> int:
    devices.name(index)
    return _MEMORY


@export("TF_DeviceListIncarnation")
def device_incarnation(devices: Devices, index: int) -> int:
    devices.name(index)
    return os.getpid() << 16 | index

"""The processor that code is generated for."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from headrace._src.base.config import allowed_cores, settings, this_thread


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    threads: int = 1
    cache_bytes: int = 512 * 1024  # One core's second-level cache.
    tight: bool = False  # Packed weights are kept in a file, so tiles should divide them with no padding.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        if self.triple.startswith("riscv") and "+v" not in self.features.split(","):
            return 8  # Each lane takes one of the 32 scalar registers.
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


def usable_cores() -> int:
    """Honours the process's CPU affinity and its cgroup's quota."""
    cores = allowed_cores()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join(Path("/sys/fs/cgroup", file).read_text("utf-8") for file in files).split()
            )
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


@functools.cache
def _host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, usable_cores())
    with contextlib.suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text("utf-8").strip()
        target = replace(target, cache_bytes=1024 * int(size.removesuffix("K")))
    return target


def host() -> Target:
    threads = this_thread.threads or settings.threads
    return replace(_host(), threads=threads) if threads else _host()

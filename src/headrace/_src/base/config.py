"""Settings for the whole process, with their defaults from the environment."""

from __future__ import annotations

import os
import threading

TIERS = ("auto", "interpreter", "native")
PLATFORMS = {"xla": "cpu", "cuda": "cuda", "rocm": "rocm", "tpu": "tpu"}  # Configurations that choose XLA.
CONFIGURATIONS = ("opt", "dbg", "perf", "cpu", *PLATFORMS)


class Settings:
    """`tier` pins how graphs run; `threads` is the size of the native pool, 0 for every usable core.

    `configurations` are the named ones that are active, and `per_op` the patterns that limit `dbg` to some ops.
    """

    def __init__(self) -> None:
        self.threads = int(os.environ.get("HEADRACE_THREADS", "0"))
        self.configurations = check_configurations(_listed("HEADRACE_CONFIG"))
        usual = "native" if "dbg" in self.configurations else "auto"  # A breakpoint should be hit by the first call.
        self.tier = check_tier(os.environ.get("HEADRACE_TIER", usual))
        self.per_op = _listed("HEADRACE_PER_OP")
        self.tensor_float_32, self.deterministic = True, False  # These two matter only on an accelerator.


def _listed(variable: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, os.environ.get(variable, "").split(","))))


def allowed_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_tier(tier: str) -> str:
    if tier not in TIERS:
        raise ValueError(f"The tier must be one of {', '.join(TIERS)}; got {tier!r}.")
    return tier


def check_configurations(names: tuple[str, ...]) -> tuple[str, ...]:
    """Of `opt` and `dbg` the last one given holds, and so does the last of those that choose a backend."""
    for name in names:
        if name not in CONFIGURATIONS:
            raise ValueError(f"The configuration must be one of {', '.join(CONFIGURATIONS)}; got {name!r}.")
    builds = ["opt", *(name for name in names if name in ("opt", "dbg"))]
    backends = [name for name in names if name == "cpu" or name in PLATFORMS]
    return builds[-1], *["perf"] * ("perf" in names), *backends[-1:]


class _Thread(threading.local):
    alone = False  # Set where other threads already keep the cores busy, so that native code asks for no help.
    threads = 0  # If set, it replaces `settings.threads` for what this thread compiles.


settings, this_thread = Settings(), _Thread()

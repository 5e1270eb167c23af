"""Settings for the whole process, with their defaults from the environment."""

from __future__ import annotations

import os
import threading

TIERS = ("auto", "interpreter", "native")


class Settings:
    """`tier` pins how graphs run; `threads` is the size of the native pool, 0 for every usable core."""

    def __init__(self) -> None:
        self.tier = check_tier(os.environ.get("HEADRACE_TIER", "auto"))
        self.threads = int(os.environ.get("HEADRACE_THREADS", "0"))


def check_tier(tier: str) -> str:
    if tier not in TIERS:
        raise ValueError(f"The tier must be one of {', '.join(TIERS)}; got {tier!r}.")
    return tier


class _Thread(threading.local):
    alone = False  # Set where other threads already keep the cores busy, so that native code asks for no help.


settings, this_thread = Settings(), _Thread()

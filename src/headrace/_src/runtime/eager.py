"""Hands large eager ops to the compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.core.operation import Record


def accelerate(record: Record, run: Callable[..., Any]) -> Callable[..., Any]:
    return run

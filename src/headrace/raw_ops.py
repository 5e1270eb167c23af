"""Every op, under TensorFlow's name for it."""

from typing import Any as _Any

from headrace._src.core import registry as _registry


def __getattr__(name: str) -> _Any:
    return getattr(_registry.raw, name)


def __dir__() -> list[str]:
    return sorted(op.name for op in _registry.all_ops())

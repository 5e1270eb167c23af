"""Every op, under TensorFlow's name for it. These functions take only keyword arguments."""

from typing import Any as _Any

from headrace._src.api.raw_ops import raw_op as _raw_op
from headrace._src.core import registry as _registry


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return __dir__()
    return globals().setdefault(name, _raw_op(name))


def __dir__() -> list[str]:
    return sorted(op.name for op in _registry.all_ops())

"""XlaCallModule: the op that holds a function exported from JAX."""

from __future__ import annotations

from typing import Any

from headrace._src.base import errors
from headrace._src.base.resident import Resident
from headrace._src.core import placement
from headrace._src.core.placement import Place
from headrace._src.core.registry import DTypes, Shapes, Strings, op, raw
from headrace._src.prims import Array

Graph = Any  # The annotation that marks an attr as graphs.
VERSIONS = range(5, 11)
_XLA_CPU = Place("CPU", 0, "cpu")


def maximum_supported_version() -> int:
    return VERSIONS[-1]


def call_module(args: Any, *, version: int = 4, module: bytes, Tout: Any, Sout: Any, **attrs: Any) -> tuple[Any, ...]:
    return tuple(raw.XlaCallModule(args, version, module, Sout, Tout, **attrs))


def _choose(platforms: Strings, disabled_checks: Strings) -> tuple[Place, int]:
    """The thread's device if the module was made for it, and otherwise the CPU; with its index in `platforms`."""
    here = placement.current()
    options = [here, _XLA_CPU] if here.platform else [_XLA_CPU]
    for place in options:
        if (name := str(place.platform).upper()) in platforms:
            return place, platforms.index(name)
    if platforms and "platform" not in disabled_checks:
        raise errors.NotFoundError.of(f"The module was made for {', '.join(platforms)}, and this is {here.kind}.")
    return options[0], 0


@op(
    "XlaCallModule(args: *Tin) -> output: *Tout",
    shape=lambda args, *, Sout, **_: list(Sout),
    host=True,
    stateful=True,
)
def xla_call_module(
    args: list[Array], *, version: int, module: bytes, Sout: Shapes, Tout: DTypes, dim_args_spec: Strings = (),
    platforms: Strings = (), function_list: Graph = (), has_token_input_output: bool = False,
    disabled_checks: Strings = (), use_shardy_partitioner: bool = False,
) -> list[Array]:  # fmt: skip
    if version not in VERSIONS or dim_args_spec:
        raise NotImplementedError(f"Modules of versions {VERSIONS[0]} to {VERSIONS[-1]} run, and this is {version}.")
    if function_list:
        raise NotImplementedError("A module that calls back into TensorFlow functions cannot run.")
    from headrace._src.backends.xla import modules

    place, index = _choose(platforms, disabled_checks)
    given = [x.buffer if type(x) is Resident else x for x in args]
    buffers = modules.call(module, given, index if len(platforms) > 1 else None, place.device)
    if [x.dtype for x in buffers] != [kind.numpy for kind in Tout]:
        raise ValueError(f"The module returns {[x.dtype.name for x in buffers]}, but Tout is {[x.name for x in Tout]}")
    return [place.fetch(x) if place is _XLA_CPU else Resident(x, place, x.shape, x.dtype) for x in buffers]

"""A function's graph as XLA's IR. Its parameters are the arguments and then the variables that it uses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.backends.xla import client
from headrace._src.backends.xla.client import jax
from headrace._src.backends.xla.translate import Translation
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import is_known
from headrace._src.compiler.prune import prune
from headrace._src.core import placement
from headrace._src.core.graph import FuncGraph
from headrace._src.prims.ir import NotStatic, lift
from headrace._src.runtime import launch
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.stacked import Unsupported


def _optimized(lowered: Any) -> Any:
    return lowered.compile().runtime_executable().hlo_modules()[0]


def _portable(lowered: Any) -> bytes:
    from jax.extend import mlir
    from jaxlib.mlir.dialects import stablehlo

    version = stablehlo.get_version_from_compatibility_requirement(stablehlo.StablehloCompatibilityRequirement.WEEK_12)
    return mlir.serialize_portable_artifact(lowered.as_text(), version)


def _dot(lowered: Any) -> str:
    from jax._src.lib import xla_client

    return xla_client.XlaComputation(_optimized(lowered).as_serialized_hlo_module_proto()).as_hlo_dot_graph()


_STAGES: dict[str, Callable[[Any], Any]] = {
    "stablehlo": lambda lowered: lowered.as_text(),
    "stablehlo_serialized": _portable,
    "hlo": lambda lowered: lowered.as_text("hlo", debug_info=True),
    "hlo_no_metadata": lambda lowered: lowered.as_text("hlo"),
    "hlo_serialized": lambda lowered: lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
    "optimized_hlo": lambda lowered: lowered.compile().as_text(),
    "optimized_hlo_serialized": lambda lowered: _optimized(lowered).as_serialized_hlo_module_proto(),
    "optimized_hlo_dot": _dot,
}


def compiler_ir(graph: FuncGraph) -> Callable[..., Any]:
    """Returns `text(stage)`. Checks of indices are left out, since XLA cannot raise."""
    if not all(is_known(x._dims) for x in graph.arguments):
        raise ValueError(f"Only support static input shape but got inputs = {graph.arguments}")
    with Lowering() as trace, np.errstate(all="ignore"):
        trace.rewrite, block = launch.rewrite, trace.root
        params = [trace.param(x._dims, x.dtype.numpy) for x in graph.arguments]  # type: ignore[arg-type]
        try:
            outputs = trace.graph(graph, [*params, *(fetch(x._array) for x in graph.external_captures)])
        except (Unsupported, NotStatic) as error:
            raise ValueError(f"{graph.name} is not one XLA program: {error}") from None
        written = [x for cell, x in trace.cells.items() if x is not trace.opened[cell]]
        block.results = list(map(lift, [*outputs, *written]))
    prune(block)

    def program(*arrays: Any) -> list[Any]:
        return Translation(block, block.params, (), {})(*arrays)

    program.__name__ = graph.name

    def text(stage: str = "hlo", device_name: str | None = None, platform_name: str | None = None) -> Any:
        if stage not in _STAGES:
            raise ValueError(f"Invalid stage selected: {stage!r}. Valid values are: {', '.join(_STAGES)}")
        if device_name is not None and platform_name is not None:
            raise ValueError("device_name and platform_name cannot be provided at the same time.")
        place = placement.named(device_name) if device_name else placement.current()
        if platform_name is not None:
            wanted = None if platform_name.lower() in ("host", "cpu") else platform_name.lower()
            place = next((x for x in placement.places() if (x.kind != "CPU" and x.platform or None) == wanted), None)
        if place is None:
            raise ValueError(f"No matching device found for {device_name or platform_name!r}")
        sharding = jax.sharding.SingleDeviceSharding(place.device)
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in block.params]
        with client.using_xla():
            return _STAGES[stage](jax.jit(program, keep_unused=True).lower(*specs))

    return text

"""Public functions that quantize floats, or simulate doing so."""

from __future__ import annotations

from typing import Any

from headrace._src.api.naming import named
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes


def fake_quant_with_min_max_args(
    inputs: Any, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Tensor:
    """Clamps to a fixed range and rounds to the nearest of its levels, of which zero is always one."""
    return raw.FakeQuantWithMinMaxArgs(inputs, min, max, num_bits, narrow_range, name)


def fake_quant_with_min_max_args_gradient(
    gradients: Any, inputs: Any, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """`gradients` where `inputs` is inside the range, and zero elsewhere."""
    return raw.FakeQuantWithMinMaxArgsGradient(gradients, inputs, min, max, num_bits, narrow_range, name)


def fake_quant_with_min_max_vars(
    inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Tensor:
    """Like `fake_quant_with_min_max_args`, with a range that can be trained."""
    return raw.FakeQuantWithMinMaxVars(inputs, min, max, num_bits, narrow_range, name)


def fake_quant_with_min_max_vars_gradient(
    gradients: Any, inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False,
    name: str | None = None,
) -> Any:  # fmt: skip
    """The gradients of the inputs and of the two ends of the range."""
    return raw.FakeQuantWithMinMaxVarsGradient(gradients, inputs, min, max, num_bits, narrow_range, name)


def fake_quant_with_min_max_vars_per_channel(
    inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Tensor:
    """Like `fake_quant_with_min_max_vars`, with one range for each channel of the last axis."""
    return raw.FakeQuantWithMinMaxVarsPerChannel(inputs, min, max, num_bits, narrow_range, name)


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Any, inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False,
    name: str | None = None,
) -> Any:  # fmt: skip
    """The gradients of the inputs and of the ends of each channel's range."""
    return raw.FakeQuantWithMinMaxVarsPerChannelGradient(gradients, inputs, min, max, num_bits, narrow_range, name)


def _channel_axis(x: Tensor, axis: int | None) -> int:
    """For the ops, -1 means one range for the whole tensor."""
    return -1 if axis is None else axis if axis >= 0 else shapes.axis_in(axis, sizes.known_rank(x, "input"))


def quantize(
    input: Any, min_range: Any, max_range: Any, T: Any, mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO", name: str | None = None, narrow_range: bool = False,
    axis: int | None = None, ensure_minimum_range: float = 0.01,
) -> Any:  # fmt: skip
    """Maps a range of floats to the quantized dtype `T`. Returns the levels and the range that they really span."""
    x = convert_to_tensor(input, dtypes.float32)
    attrs = T, mode, round_mode, narrow_range, _channel_axis(x, axis), ensure_minimum_range
    return raw.QuantizeV2(x, min_range, max_range, *attrs, name)


def dequantize(
    input: Any, min_range: Any, max_range: Any, mode: str = "MIN_COMBINED", name: str | None = None,
    axis: int | None = None, narrow_range: bool = False, dtype: Any = dtypes.float32,
) -> Tensor:  # fmt: skip
    """The floats that quantized levels stand for, given the range that `quantize` returned."""
    x = convert_to_tensor(input)
    return raw.Dequantize(x, min_range, max_range, mode, narrow_range, _channel_axis(x, axis), dtype, name)


def _round_trip(name: str, op: str, gradient: str) -> Any:
    def function(
        input: Any, input_min: Any, input_max: Any, signed_input: bool = True, num_bits: int = 8,
        range_given: bool = False, round_mode: str = "HALF_TO_EVEN", name: str | None = None,
        narrow_range: bool = False, axis: int | None = None,
    ) -> Tensor:  # fmt: skip
        x = convert_to_tensor(input)
        attrs = signed_input, num_bits, range_given, round_mode, narrow_range, _channel_axis(x, axis)
        return getattr(raw, op)(x, input_min, input_max, *attrs, name)

    return named(
        function, name, f"Rounds to the levels of a `num_bits` integer scaled to the range. The gradient {gradient}."
    )


quantize_and_dequantize = _round_trip("quantize_and_dequantize", "QuantizeAndDequantizeV2", "passes unchanged")
quantize_and_dequantize_v2 = _round_trip("quantize_and_dequantize_v2", "QuantizeAndDequantizeV4", "stops outside it")

"""Merges operators: scales and shifts into weights, activations into what precedes them, and a few whole patterns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.lite.converter.graph import Function, Node, Value, constant

# For each operator with weights: the place of its bias, and the axis of its weights that runs over its outputs.
LINEAR = {
    "CONV_2D": (2, 0), "DEPTHWISE_CONV_2D": (2, 3), "FULLY_CONNECTED": (2, 0), "TRANSPOSE_CONV": (3, 0),
    "CONV_3D": (2, 4), "CONV_3D_TRANSPOSE": (3, 3),
}  # fmt: skip
_ACTIVATION = "fused_activation_function"
_TAKES_ACTIVATION = (*LINEAR, "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def fuse(function: Function) -> None:
    function.prune()
    while _Fusion(function).run():
        function.prune()


class _Fusion:
    """One pass over a function. Each rewrite keeps the last value of the operators that it merges."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.uses = function.use_counts()
        self.makers = {y: node for node in function.nodes for y in node.outputs}

    def run(self) -> bool:
        kept, changed = [], False
        for node in self.function.nodes:
            if node.outputs and node.outputs[0].dtype is dtypes.float32:
                if self._affine(node) or self._activation(node):
                    changed = True
                    continue
                changed |= self._padding(node) or self._dilation(node) or self._prelu(node)
            kept.append(node)
        self.function.nodes = kept
        return changed

    def _maker(self, x: Value, *codes: str, uses: int = 1) -> Any:
        """The operator that makes `x` for one user alone, if it is one of `codes` and has no activation."""
        node = self.makers.get(x)
        return (
            node if node and self.uses[x] == uses and node.code in codes and _ACTIVATION not in node.options else None
        )

    def _behind_reshapes(self, x: Value, *codes: str) -> Any:
        while reshape := self._maker(x, *_RESHAPES):
            x = reshape.inputs[0]
        return self._maker(x, *codes)

    def _absorb(self, node: Node, x: Value) -> bool:
        """Lets the maker of `x` give the node's output."""
        (y,) = self.makers[x].outputs = node.outputs
        self.makers[y] = self.makers[x]
        return True

    def _activation(self, node: Node) -> bool:
        if node.code not in ("RELU", "RELU6", "RELU_N1_TO_1"):
            return False
        maker = self._behind_reshapes(node.inputs[0], *_TAKES_ACTIVATION)
        if not maker:
            return False
        maker.options[_ACTIVATION] = node.code
        return self._absorb(node, node.inputs[0])

    def _affine(self, node: Node) -> bool:
        """Folds arithmetic with a constant for each channel into the weights and bias before it."""
        if node.code not in ("ADD", "SUB", "MUL", "DIV") or _ACTIVATION in node.options:
            return False
        x, other = node.inputs
        maker = self._behind_reshapes(x, *LINEAR)
        if other.array is None or not maker or x._dims is None or x._dims != node.outputs[0]._dims:
            return False
        place, axis = LINEAR[maker.code]
        weights, bias = maker.inputs[1], maker.inputs[place]
        amounts = _by_channel(other.array, x.dims, weights.dims[axis])
        if amounts is None:
            return False
        shift = np.zeros_like(amounts) if bias is None else bias.array
        with np.errstate(all="ignore"):
            amounts = {"SUB": np.negative, "DIV": np.reciprocal}.get(node.code, np.positive)(amounts)
        if node.code in ("ADD", "SUB"):
            shift = shift + amounts
        elif weights.array is not None and np.isfinite(amounts).all():
            along = amounts.reshape(-1, *[1] * (weights.rank - 1 - axis))
            maker.inputs[1], shift = constant(weights.array * along, name=weights.name), shift * amounts
        else:
            return False
        maker.inputs[place] = constant(shift, name=other.name)
        return self._absorb(node, x)

    def _padding(self, node: Node) -> bool:
        """Zeros that are just what SAME would add need no operator."""
        pad = node.code in ("CONV_2D", "DEPTHWISE_CONV_2D") and self._maker(node.inputs[0], "PAD")
        if not pad or node.options["padding"] != "VALID" or pad.inputs[1].array is None:
            return False
        wanted = [[0, 0]]
        for size, taps, axis in zip(pad.inputs[0].dims[1:3], node.inputs[1].dims[1:3], "hw"):
            stride, gap = node.options[f"stride_{axis}"], node.options[f"dilation_{axis}_factor"]
            if taps is None or size is None and stride > 1:
                return False
            total = max(0, (taps - 1) * gap + 1 - ((size or 1) % stride or stride))
            wanted.append([total // 2, total - total // 2])
        if pad.inputs[1].fixed != [*wanted, [0, 0]]:
            return False
        node.inputs[0], node.options["padding"] = pad.inputs[0], "SAME"
        return True

    def _dilation(self, node: Node) -> bool:
        """TensorFlow spells a dilated convolution as one between SpaceToBatchND and BatchToSpaceND."""
        inner: Any = node.code == "BATCH_TO_SPACE_ND" and self._maker(node.inputs[0], "CONV_2D", "DEPTHWISE_CONV_2D")
        spread = inner and self._maker(inner.inputs[0], "SPACE_TO_BATCH_ND")
        if not spread or any(x.array is None for x in (*node.inputs[1:], *spread.inputs[1:])):
            return False
        steps = [value for name, value in inner.options.items() if name.startswith(("stride", "dilation"))]
        block, (before, after) = node.inputs[1].fixed, node.inputs[2].array.T
        if max(steps) > 1 or inner.options["padding"] != "VALID" or block != spread.inputs[1].fixed or before.any():
            return False
        widths = (spread.inputs[2].array - np.stack([before, after], 1)).tolist()
        reach = [(taps - 1) * gap for taps, gap in zip(inner.inputs[1].dims[1:3], block)]
        if widths not in ([[0, 0]] * 2, [[total // 2, total - total // 2] for total in reach]):
            return False
        node.code, node.inputs = inner.code, [spread.inputs[0], *inner.inputs[1:]]
        node.options = inner.options | {"padding": "SAME" if np.any(widths) else "VALID"}
        node.options |= {"dilation_h_factor": block[0], "dilation_w_factor": block[1]}
        return True

    def _prelu(self, node: Node) -> bool:
        """relu(x) + slope * relu(-x), with a constant slope."""
        if node.code != "ADD" or _ACTIVATION in node.options:
            return False
        above, scaled = self._maker(node.inputs[0], "RELU"), self._maker(node.inputs[1], "MUL")
        below = above and scaled and self._maker(scaled.inputs[0], "RELU")
        negated = below and self._maker(below.inputs[0], "NEG")
        if not negated or negated.inputs[0] is not above.inputs[0] or scaled.inputs[1].array is None:
            return False
        x, slope = above.inputs[0], scaled.inputs[1]
        if not x._dims or x._dims != node.outputs[0]._dims:
            return False
        node.code, node.inputs = "PRELU", [x, constant(np.atleast_1d(-slope.array), name=slope.name)]
        return True


def _by_channel(array: np.ndarray, dims: Any, channels: int | None) -> np.ndarray | None:
    """`array` as one number for each channel, where the last of `dims` are the channels, reshaped."""
    for start in reversed(range(len(dims))):
        if channels is None or None in dims[start:]:
            break
        if math.prod(dims[start:]) == channels and math.prod(array.shape[: start - len(dims)]) == 1:
            return np.broadcast_to(array.reshape(array.shape[start - len(dims) :]), dims[start:]).reshape(-1)
    return None

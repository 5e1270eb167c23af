"""Full-integer quantisation: int8 weights with int8 or int16 activations, to the TensorFlow Lite specification."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.lite.converter import weights
from headrace._src.lite.converter.calibration import Ranges, widened
from headrace._src.lite.converter.fusion import LINEAR
from headrace._src.lite.converter.graph import Function, Node, Value, constant, words
from headrace._src.lite.converter.weights import is_weight, retyped
from headrace._src.lite.model import Quantization

# Operators whose inputs and outputs all share one scale and zero point.
_SAME = words(
    """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE GATHER GATHER_ND SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK PACK
    CONCATENATION PAD PADV2 MIRROR_PAD TILE BROADCAST_TO REVERSE_V2 MAX_POOL_2D AVERAGE_POOL_2D RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND MAXIMUM MINIMUM
    REDUCE_MAX REDUCE_MIN SELECT_V2 TOPK_V2 FILL DYNAMIC_UPDATE_SLICE"""
)
_FREE = words(
    """CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV BATCH_MATMUL ADD SUB MUL MEAN SUM ABS RSQRT SQRT EXP
    LOG GELU ELU HARD_SWISH RELU RELU6 RELU_N1_TO_1 LEAKY_RELU PRELU SQUARED_DIFFERENCE EQUAL NOT_EQUAL LESS
    LESS_EQUAL GREATER GREATER_EQUAL ARG_MAX ARG_MIN SHAPE RANK"""
)
_FIXED = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127)}
_NOT_INT16 = words(  # The comparisons have int16 kernels, but those ignore the scales.
    """EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL
    ELU HARD_SWISH RELU_N1_TO_1 SPACE_TO_DEPTH DEPTH_TO_SPACE ARG_MAX ARG_MIN LOG_SOFTMAX SQUARED_DIFFERENCE"""
)
# These do no arithmetic on floats, so they may stay in a model that is otherwise all integers.
_CARRIERS = words("""CAST IF WHILE READ_VARIABLE ASSIGN_VARIABLE ONE_HOT CUSTOM FAKE_QUANT""")
_FINEST = 4e-9  # Kernels count the steps up to an activation's limit of 6 in 32 bits.
_MASKED = 24.0  # A logit this far below the rest gets no weight.


@dataclass
class Plan:
    """What to quantise to. `strict` asks for integer kernels even where float ones would be wiser."""

    dtype: DType
    per_channel: set[str]
    strict: bool = False
    trained: bool = False  # Whether the model has fake quantisation.
    ranges: Ranges = field(default_factory=dict)
    given: dict[Value, Quantization] = field(default_factory=dict)
    default_range: Any = None
    left_in_float: list[Node] = field(default_factory=list)

    def steps(self, low: float, high: float) -> Quantization:
        """The scale and zero point that cover a range and hold zero exactly."""
        low, high = min(low, 0.0), max(high, 0.0)
        if self.dtype is dtypes.int16:
            return Quantization([float(np.float32(max(-low / 32767, high / 32767, _FINEST)))], [0])
        scale = float(np.float32(max((high - low) / 255, _FINEST)))
        return Quantization([scale], [int(np.clip(round(-128 - low / scale), -128, 127))])


def prepare(function: Function, dtype: DType) -> None:
    """Respells operators that have no integer kernel, and softens masks that would swamp a range."""
    nodes = []
    for node in function.nodes:
        operands: list[Any] = [*node.inputs, None, None]
        x, y = operands[:2]
        if x is not None and x.dtype is dtypes.float32:
            if node.code == "SQUARED_DIFFERENCE" and dtype is dtypes.int16:
                nodes.append(Node("SUB", [x, y], [x := retyped(node.outputs[0], x.dtype)], origin=node.origin))
                node.code = "SQUARE"
            if node.code in ("SQUARE", "NEG"):
                node.code, node.inputs = "MUL", [x, x if node.code == "SQUARE" else constant(-1.0)]
            elif node.code == "DIV" and is_weight(y) and y.array.all():
                node.code, node.inputs = "MUL", [x, constant(1 / y.array, name=y.name)]
        nodes.append(node)
    function.nodes = nodes
    makers = {y: node for node in nodes for y in node.outputs}
    pending = [node.inputs[0] for node in nodes if node.code == "SOFTMAX"]
    for logits in pending:
        node = makers.get(logits)  # type: ignore[assignment]
        if node and node.code in ("ADD", "SUB", "MUL", "SELECT_V2", "RESHAPE", "EXPAND_DIMS", "BROADCAST_TO", "FILL"):
            pending += [x for x in node.inputs if x not in pending]
            for place, x in enumerate(node.inputs):
                if is_weight(x) and np.abs(x.array).max(initial=0) >= 1e8:
                    node.inputs[place] = constant(np.clip(x.array, -_MASKED, _MASKED), name=x.name)


def _floats(values: list[Any]) -> list[Value]:
    return [x for x in values if x is not None and x.dtype is dtypes.float32]


class _Quantizer:
    """Rewrites one function. A float value may come to have several forms, made when they are first needed."""

    def __init__(self, function: Function, plan: Plan, is_entry: bool) -> None:
        self.function, self.plan, self.is_entry = function, plan, is_entry
        self.nodes: list[Node] = []
        self.integers: dict[Value, Value] = {}  # The form in which a value was made, if that is not float.
        self.forms: dict[Any, Value] = {}
        self.given = dict(plan.given)
        uses = function.use_counts()
        for node in function.nodes:
            if node.code == "FAKE_QUANT":
                self.given[node.outputs[0]] = weights.learned(node)
                self.given |= {x: weights.learned(node) for x in node.inputs if uses[x] == 1 and x not in self.given}
        self.groups: dict[Value, list[Value]] = {}  # Values that had best share their steps.
        for node in (node for node in function.nodes if node.code in _SAME):
            # A bound or a filler may lie far outside the data, and loses nothing by saturating.
            bounded = node.code in ("MAXIMUM", "MINIMUM", "PADV2")
            tied = [x for x in _floats(node.inputs + node.outputs) if not (bounded and is_weight(x))]
            group = list(dict.fromkeys(member for x in tied for member in self.groups.get(x, [x])))
            self.groups |= {x: group for x in group if not is_weight(x)}

    def steps(self, x: Value) -> Quantization | None:
        if x in self.given:
            return self.given[x]
        group, plan = self.groups.get(x, [x]), self.plan
        if learned := [self.given[member] for member in group if member in self.given]:
            return max(learned, key=lambda steps: steps.scale)
        ends = [widened((0, 0), m.array) if is_weight(m) else plan.ranges.get(m, plan.default_range) for m in group]
        return None if None in ends else plan.steps(min(low for low, _ in ends), max(high for _, high in ends))

    def natural(self, x: Value) -> Quantization | None:
        return self.integers[x].quantization if x in self.integers else self.steps(x)

    def as_float(self, x: Any) -> Any:
        if x in self.integers and x not in self.forms:
            self.forms[x] = retyped(x, dtypes.float32)
            self.nodes.append(Node("DEQUANTIZE", [self.integers[x]], [self.forms[x]]))
        return self.forms.get(x, x)

    def as_integer(self, x: Value, steps: Any, dtype: DType | None = None) -> Value:
        dtype, source = dtype or self.plan.dtype, self.integers.get(x, x)
        if source.quantization == steps and source.dtype is dtype:
            return source
        key = x, dtype, *steps.scale, *steps.zero_point
        if key not in self.forms and is_weight(x):
            self.forms[key] = weights.quantized(x, dtype, steps)
        elif key not in self.forms:
            self.forms[key] = retyped(x, dtype, steps)
            self.nodes.append(Node("QUANTIZE", [source], [self.forms[key]]))
        return self.forms[key]

    def run(self, input_type: DType, output_type: DType) -> None:
        function = self.function
        function.inputs = [self._input(x, input_type) for x in function.inputs]
        for node in function.nodes:
            if node.code == "FAKE_QUANT":
                self.integers[node.outputs[0]] = self.as_integer(node.inputs[0], weights.learned(node))
            elif not self._convert(node):
                if _floats(node.inputs + node.outputs) and node.code not in _CARRIERS and not self._only_moves(node):
                    self.plan.left_in_float.append(node)
                node.inputs = list(map(self.as_float, node.inputs))
                self.nodes.append(node)
        function.outputs = [self._output(y, output_type) for y in function.outputs]
        function.nodes = self.nodes

    def _edge(self, x: Value, dtype: DType) -> Quantization:
        if (steps := self.natural(x)) is None:
            raise ValueError(f"The range of {x.name!r} is not known, so it cannot be {dtype.name}.")
        return Quantization(steps.scale, [steps.zero_point[0] + 128]) if dtype is dtypes.uint8 else steps

    def _input(self, x: Value, dtype: DType) -> Value:
        if x.dtype is not dtypes.float32 or dtype is dtypes.float32:
            return x
        steps, given = self.steps(x), retyped(x, dtype, self._edge(x, dtype))
        self.integers[x] = given
        self.integers[x] = self.as_integer(x, steps)
        return given

    def _output(self, y: Value, dtype: DType) -> Value:
        if y.dtype is not dtypes.float32 or dtype is dtypes.float32:
            return self.as_float(y)  # type: ignore[no-any-return]
        steps = self._edge(y, dtype)
        self.integers[y] = self.as_integer(y, self.natural(y))
        return self.as_integer(y, steps, dtype)

    def _only_moves(self, node: Node) -> bool:
        """Whether a body's operator handles only what crosses its edges, which are float."""
        inputs = [x for x in _floats(node.inputs) if not is_weight(x)]
        moves = node.code in _SAME and "POOL" not in node.code or node.code == "SHAPE"
        untouched = node.code == "DYNAMIC_UPDATE_SLICE" or not any(x in self.integers for x in inputs)
        return moves and untouched and (not self.is_entry or node.code in ("FILL", "SHAPE"))

    def _convert(self, node: Node) -> bool:
        """Adds the integer form of an operator, if it has one and every range is known."""
        code, plan = node.code, self.plan
        inputs, outputs = _floats(node.inputs), _floats(node.outputs)
        # Integer division fails on a divisor that rounds to zero.
        exists = code in _SAME or code in _FREE or code in _FIXED or code == "DIV" and plan.strict
        if not inputs or not exists or code in _NOT_INT16 and plan.dtype is dtypes.int16 or self._only_moves(node):
            node.problem = f"{code} has no {plan.dtype.name} kernel"
            return False
        if not outputs and len(inputs) == 2:  # A comparison: a far limit need only stay beyond the other side's reach.
            limits = [512 * steps.scale[0] for x in inputs if not is_weight(x) and (steps := self.natural(x))]
            for place, x in enumerate(inputs if limits else ()):
                node.inputs[place] = constant(x.array.clip(-limits[0], limits[0]), x.dtype) if is_weight(x) else x
            inputs = list(node.inputs)
        wanted: dict[Value, Any] = {x: self.natural(x) for x in inputs} | {y: self.steps(y) for y in outputs}
        if code in _FIXED:
            scale, zero = _FIXED[code] if plan.dtype is dtypes.int8 else (2**-15, 0)
            wanted[outputs[0]] = Quantization([scale], [zero])
        elif code in _SAME:
            varying = [x for x in inputs if not is_weight(x)]
            inherits = len(inputs) == 1 and varying and wanted[varying[0]]
            wanted = dict.fromkeys(wanted, inherits or wanted[outputs[0]])
        if None in wanted.values():
            node.problem = "no sample reached it, so its range is unknown"
            return False
        made = self._linear(node, wanted) if code in LINEAR else list(node.inputs)
        if made is None:
            node.problem = "its weights are not constant"
            return False
        if code == ("BATCH_MATMUL" if plan.dtype is dtypes.int8 else "PRELU") and is_weight(made[1]):
            made[1] = weights.symmetric(made[1], None, trained=plan.trained)
        if code in ("ADD", "SUB") and plan.dtype is dtypes.int16:
            node.options["pot_scale_int16"] = False
        node.inputs = [self.as_integer(x, wanted[x]) if x in wanted else x for x in made]
        if code == "DIV" and plan.ranges.get(made[1], (-1, 0))[0] >= 0:
            node.inputs[1] = self._above_zero(node.inputs[1])
        if code in (*LINEAR, "BATCH_MATMUL", "MUL", "ADD", "SUB"):
            # Kernels cannot rescale by a large factor, as a result that was always near zero would need.
            scales = [max(x.quantization.scale) for x in node.inputs[:3] if x is not None and x.dtype.size < 4]
            finest = (max(scales) if code in ("ADD", "SUB") else math.prod(scales)) / 128
            if wanted[outputs[0]].scale[0] < finest:
                wanted[outputs[0]] = Quantization([float(np.float32(finest))], wanted[outputs[0]].zero_point)
        self.integers |= {y: retyped(y, plan.dtype, wanted[y]) for y in outputs}
        node.outputs = [self.integers.get(y, y) for y in node.outputs]
        self.nodes.append(node)
        return True

    def _above_zero(self, x: Any) -> Value:
        least = weights.quantized(constant(x.quantization.scale[0]), x.dtype, x.quantization)
        self.nodes.append(Node("MAXIMUM", [x, least], [retyped(x, x.dtype, x.quantization)]))
        return self.nodes[-1].outputs[0]

    def _linear(self, node: Node, wanted: dict[Value, Any]) -> list[Any] | None:
        """The inputs, with weights and bias as integers. The bias's scale is the input's times the weights'."""
        place, axis = LINEAR[node.code]
        made, plan = list(node.inputs), self.plan
        if not is_weight(made[1]):
            return None
        (scale,) = wanted[made[2 if node.code == "TRANSPOSE_CONV" else 0]].scale
        bias, bias_type = made[place], dtypes.int32 if plan.dtype is dtypes.int8 else dtypes.int64
        # Where the weights are tiny beside the bias, their scale must grow for the bias to fit.
        least = (
            0.0 if bias is None else np.abs(bias.array) / (scale * (2.0**30 if bias_type is dtypes.int32 else 2**44))
        )
        least = np.maximum(least, wanted[node.outputs[0]].scale[0] / scale * 2.0**-31)
        made[1] = weights.symmetric(made[1], axis if node.code in plan.per_channel else None, least, plan.trained)
        if bias is not None:
            scales = (np.float32(scale) * np.array(made[1].quantization.scale, np.float32)).tolist()
            made[place] = weights.quantized(bias, bias_type, Quantization(scales, [0] * len(scales)))
        return made


def quantize(function: Function, plan: Plan, edges: tuple[DType, DType] | None) -> None:
    """`edges` are the types of an entry's float inputs and outputs. Those of a loop's body or a branch stay float."""
    _Quantizer(function, plan, edges is not None).run(*edges or (dtypes.float32, dtypes.float32))

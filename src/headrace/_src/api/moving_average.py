"""tf.train.ExponentialMovingAverage."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace._src.api.effects import group
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import default_graph, outermost
from headrace._src.core.operators import Reference
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.trace_types import is_variable
from headrace._src.tracing.variable import Variable


class ExponentialMovingAverage:
    """Keeps a shadow of each variable, which `apply` moves toward it by `1 - decay` of the gap.

    With `num_updates`, the decay is at most `(1 + num_updates) / (10 + num_updates)`. A shadow starts
    at its variable's value, so it has no bias for `zero_debias` to remove. In a session's graph a tensor
    may be averaged too, starting from zero.
    """

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._zero_debias = zero_debias
        self._averages: dict[Reference, Variable] = {}

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Updates the shadow of each variable, creating it at the first call."""
        graph = outermost(state.graph)
        variables = list(graph.get_collection("trainable_variables") if graph and var_list is None else var_list or ())
        for variable in variables:
            if not (is_variable(variable) or graph) or not dtypes.as_dtype(variable.dtype).is_floating:
                raise TypeError(f"A moving average needs a floating-point variable, but got {variable!r}")
            if self._zero_debias and not is_variable(variable):
                raise NotImplementedError("zero_debias=True is not supported for the average of a tensor.")
            if Reference(variable) not in self._averages:
                with init_scope():
                    name = f"{self.average_name(variable)}/"
                    start = variable if is_variable(variable) else np.zeros(variable.shape, variable.dtype.numpy)
                    self._averages[Reference(variable)] = Variable(start, trainable=False, name=name)
                    if graph and is_variable(variable):
                        graph.add_to_collection("moving_average_variables", variable)
        decay = convert_to_tensor(self._decay, dtypes.float32)
        if self._num_updates is not None:
            count = raw.Cast(self._num_updates, dtypes.float32)
            decay = raw.Minimum(decay, (1.0 + count) / (10.0 + count))
        updates = []
        for variable in variables:
            average = self._averages[Reference(variable)]
            updates.append(average.assign_sub((average - variable) * raw.Cast(1.0 - decay, average.dtype)))
        return group(updates, name=self.name)

    def average(self, var: Any) -> Variable | None:
        """Returns the variable's shadow, or None if it has none."""
        return self._averages.get(Reference(var))

    def average_name(self, var: Any) -> str:
        return f"{var.name.removesuffix(':0')}/{self.name}"

    def variables_to_restore(self, moving_avg_variables: Iterable[Any] | None = None) -> dict[str, Any]:
        """Maps the name of each averaged variable's shadow to the variable, and the graph's others by their own."""
        listed = default_graph().get_collection
        if moving_avg_variables is None:
            moving_avg_variables = listed("trainable_variables") + listed("moving_average_variables")
        named = {self.average_name(variable): variable for variable in moving_avg_variables}
        taken = set(map(id, named.values()))
        return {x.op.name: x for x in listed("variables") if id(x) not in taken} | named

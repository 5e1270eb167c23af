"""tf.train.ExponentialMovingAverage."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.operators import Reference
from headrace._src.core.registry import raw
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.trace_types import is_variable
from headrace._src.tracing.variable import Variable


class ExponentialMovingAverage:
    """Keeps a shadow of each variable, which `apply` moves toward it by `1 - decay` of the gap.

    With `num_updates`, the decay is at most `(1 + num_updates) / (10 + num_updates)`. A shadow starts
    at its variable's value, so it has no bias for `zero_debias` to remove.
    """

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Reference, Variable] = {}

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Updates the shadow of each variable, creating it at the first call."""
        variables = list(var_list or ())
        for variable in variables:
            if not is_variable(variable) or not dtypes.as_dtype(variable.dtype).is_floating:
                raise TypeError(f"A moving average needs a floating-point variable, but got {variable!r}")
            if Reference(variable) not in self._averages:
                with init_scope():
                    name = f"{self.average_name(variable)}/"
                    self._averages[Reference(variable)] = Variable(variable, trainable=False, name=name)
        decay = convert_to_tensor(self._decay, dtypes.float32)
        if self._num_updates is not None:
            count = raw.Cast(self._num_updates, dtypes.float32)
            decay = raw.Minimum(decay, (1.0 + count) / (10.0 + count))
        for variable in variables:
            average = self._averages[Reference(variable)]
            average.assign_sub((average - variable) * raw.Cast(1.0 - decay, average.dtype))
        return raw.NoOp()

    def average(self, var: Any) -> Variable | None:
        """Returns the variable's shadow, or None if it has none."""
        return self._averages.get(Reference(var))

    def average_name(self, var: Any) -> str:
        return f"{var.name.removesuffix(':0')}/{self.name}"

    def variables_to_restore(self, moving_avg_variables: Iterable[Any] | None = None) -> dict[str, Any]:
        """Maps the name of each given variable's shadow to the variable."""
        return {self.average_name(variable): variable for variable in moving_avg_variables or ()}

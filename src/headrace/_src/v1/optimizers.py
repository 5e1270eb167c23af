"""TensorFlow 1's optimizers. Slots have the names that its checkpoints use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from headrace._src.api.distribute import get_replica_context, has_strategy, replicas_for
from headrace._src.api.effects import group
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import outermost
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.tracing import scopes
from headrace._src.tracing.trackable import Trackable
from headrace._src.tracing.variable import Variable
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.mirror import tf
from headrace._src.v1.variable_scopes import get_variable_scope
from headrace._src.v1.variables import trainable_variables


class Optimizer(Trackable):
    """Turns gradients into updates. A subclass makes its slots, and applies a dense and a sparse gradient."""

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    def __init__(self, use_locking: bool, name: str, use_own_namescope_for_non_slot_vars: bool = False) -> None:
        if not name:
            raise ValueError("Must specify the optimizer name")
        self._use_locking, self._name, self._own_scope = use_locking, name, use_own_namescope_for_non_slot_vars
        self._slots: dict[str, dict[int, tuple[Any, Any]]] = {}  # By name and handle: a variable and its slot.
        self._non_slot_dict: dict[tuple[str, Any], Any] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self, loss: Any, global_step: Any = None, var_list: Any = None, gate_gradients: int = GATE_OP,
        aggregation_method: Any = None, colocate_gradients_with_ops: bool = False, name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:  # fmt: skip
        """Returns an op that takes one step down the gradient of `loss`, and adds one to `global_step`."""
        pairs = self.compute_gradients(loss, var_list, grad_loss=grad_loss)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self, loss: Any, var_list: Any = None, gate_gradients: int = GATE_OP, aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False, grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:  # fmt: skip
        """Returns a (gradient, variable) pair for each of `var_list`, by default the trainable variables."""
        if callable(loss):
            with tf.GradientTape() as tape:
                tape.watch(list(var_list or ()))
                value = loss()
            var_list = tape.watched_variables() if var_list is None else var_list
            return list(zip(tape.gradient(value, var_list, grad_loss), var_list))
        if state.graph is None:
            raise RuntimeError("`loss` passed to Optimizer.compute_gradients should be a function in eager execution.")
        var_list = trainable_variables() if var_list is None else tf.nest.flatten(var_list)
        if not var_list:
            raise ValueError("No variables to optimize.")
        if not (loss := convert_to_tensor(loss)).dtype.is_floating:
            raise ValueError(f"Invalid type {loss.dtype.name} for the loss {loss.name}, expected a floating type.")
        with scopes.name_scope("gradients"):
            return list(zip(tf.gradients(loss, var_list, grad_loss), var_list))

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Any:  # fmt: skip
        """Returns an op that updates each variable from its gradient, and adds one to `global_step`."""
        given = list(grads_and_vars)
        pairs = [(g if isinstance(g, IndexedSlices) else convert_to_tensor(g), v) for g, v in given if g is not None]
        if not pairs:
            raise ValueError(f"No gradients provided for any variable: {[v.name for _, v in given]}.")
        if has_strategy() and not skip_gradients_aggregation and replicas_for("apply_gradients") > 1:
            gradients, variables = zip(*pairs)
            pairs = list(zip(get_replica_context().all_reduce("SUM", gradients), variables))
        with contextlib.nullcontext() if outermost(state.graph) is None else scopes.init_scope():
            self._create_slots([variable for _, variable in pairs])
            self._resume_restore()
        with scopes.name_scope(name or self._name) as scope:
            self._prepare()
            updates = [self._update(*pair) for pair in pairs]
            done = self._finish(updates, scope if global_step is None else "update")
            if global_step is not None:
                with scopes.control_dependencies([done]):
                    done = global_step.assign_add(1, name=scope, read_value=False)
        if state.graph is not None:
            state.graph.add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _update(self, gradient: Any, variable: Any) -> Any:
        with scopes.name_scope(f"update_{variable.name.split(':')[0]}"):
            if isinstance(gradient, IndexedSlices):
                if variable.constraint is not None:
                    raise RuntimeError("Cannot use a constraint function on a sparse variable.")
                return self._resource_apply_sparse_duplicate_indices(gradient.values, variable, gradient.indices)
            update = self._resource_apply_dense(gradient, variable)
            with scopes.control_dependencies([update]):
                return update if variable.constraint is None else variable.assign(variable.constraint(variable))

    def _create_slots(self, var_list: list[Any]) -> None:
        """Makes the variables that the updates need."""

    def _prepare(self) -> None:
        """Makes the tensors that the updates share."""

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return group(update_ops, name=name_scope)

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        raise NotImplementedError

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        raise NotImplementedError

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._apply_dense(grad, handle)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._apply_sparse(IndexedSlices(grad, indices, tf.shape(handle)), handle)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        rows, places = raw.Unique(indices)
        return self._resource_apply_sparse(raw.UnsortedSegmentSum(grad, places, raw.Size(rows)), handle, rows)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def get_slot(self, var: Any, name: str) -> Any:
        """Returns a variable's slot of this name, or None."""
        return self._slots.get(name, {}).get(id(var.handle), (None, None))[1]

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Any]:
        """Returns this optimizer's own variables in the present graph, by name."""
        own = [*self._non_slot_dict.values(), *(slot for each in self._slots.values() for _, slot in each.values())]
        return sorted((x for x in own if getattr(x, "graph", None) is outermost(state.graph)), key=lambda x: x.name)

    def _get_or_make_slot(self, var: Any, val: Any, slot_name: str, op_name: str) -> Any:
        if self.get_slot(var, slot_name) is None:
            with scopes.name_scope(""):
                name = get_variable_scope()._full(f"{var.name.split(':')[0]}/{op_name}")
                self._slots.setdefault(slot_name, {})[id(var.handle)] = var, Variable(val, False, name=name)
            self._resume_restore()
        return self.get_slot(var, slot_name)

    def _filled_slot(self, var: Any, value: float, slot_name: str, op_name: str) -> Any:
        def fill() -> Any:
            shape = var.shape if var.shape.is_fully_defined() else tf.shape(getattr(var, "_initial_value", var))
            return tf.fill(shape, tf.constant(value, var.dtype))

        return self._get_or_make_slot(var, fill, slot_name, op_name)

    def _zeros_slot(self, var: Any, slot_name: str, op_name: str) -> Any:
        return self._filled_slot(var, 0, slot_name, op_name)

    def _create_non_slot_variable(self, initial_value: Any, name: str, colocate_with: Any) -> Any:
        key = name, outermost(state.graph)
        if key not in self._non_slot_dict:
            full = f"{self._name}/{name}" if self._own_scope else name
            self._non_slot_dict[key] = self._track_trackable(Variable(initial_value, False, name=full), name, True)
        return self._non_slot_dict[key]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Any:
        return self._non_slot_dict.get((name, outermost(graph or state.graph)))


class _Fused(Optimizer):
    """An optimizer whose update is one op. `_settings` maps that op's inputs to the attributes that hold them."""

    _op: str
    _settings: dict[str, str]
    _slot_inputs: dict[str, tuple[str, float]]  # An input of the op -> the slot's name and its first value.
    _attrs: dict[str, bool] = {}

    def _create_slots(self, var_list: list[Any]) -> None:
        for variable in var_list:
            for slot, start in self._slot_inputs.values():
                self._filled_slot(variable, start, slot, self._slot_label(slot))

    def _slot_label(self, slot: str) -> str:
        return self._name

    def _prepare(self) -> None:
        self._values = {key: self._call_if_callable(getattr(self, field)) for key, field in self._settings.items()}
        self._typed: dict[Any, dict[str, Any]] = {}

    def _inputs(self, dtype: Any) -> dict[str, Any]:
        typed, where = self._typed, (state.graph, dtype)  # Other threads may be applying it too, in other graphs.
        if where not in typed:
            values = {key: convert_to_tensor(x, dtype_hint=dtype) for key, x in self._values.items()}
            typed[where] = {key: tf.cast(x, dtype) for key, x in values.items()}
        return typed[where]

    def _apply(self, op: Callable[..., Any], variable: Any, **gradient: Any) -> Any:
        slots = {key: self.get_slot(variable, slot).handle for key, (slot, _) in self._slot_inputs.items()}
        return op(variable.handle, **slots, **self._inputs(variable.dtype), **gradient, **self._attrs)

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._apply(getattr(raw, f"ResourceApply{self._op}"), handle, grad=grad)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._apply(getattr(raw, f"ResourceSparseApply{self._op}"), handle, grad=grad, indices=indices)


class GradientDescentOptimizer(_Fused):
    """Steps against the gradient."""

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._settings, self._slot_inputs = learning_rate, {"alpha": "_learning_rate"}, {}

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._apply(raw.ResourceApplyGradientDescent, handle, delta=grad)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        return raw.ResourceScatterAdd(handle.handle, indices, grad * -self._inputs(handle.dtype)["alpha"])


class MomentumOptimizer(_Fused):
    """Steps against a decaying sum of the gradients."""

    def __init__(
        self, learning_rate: Any, momentum: Any, use_locking: bool = False, name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(use_locking, name)
        self._learning_rate, self._momentum, self._attrs = learning_rate, momentum, {"use_nesterov": use_nesterov}
        self._op, self._slot_inputs = "Momentum", {"accum": ("momentum", 0)}
        self._settings = {"lr": "_learning_rate", "momentum": "_momentum"}


class AdamOptimizer(_Fused):
    """Steps by the gradients' decaying mean over the root of their squares' decaying mean."""

    def __init__(
        self, learning_rate: Any = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-8,
        use_locking: bool = False, name: str = "Adam", use_own_namescope_for_non_slot_vars: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(use_locking, name, use_own_namescope_for_non_slot_vars)
        self._lr, self._beta1, self._beta2, self._epsilon = learning_rate, beta1, beta2, epsilon
        self._op, self._slot_inputs = "Adam", {"m": ("m", 0), "v": ("v", 0)}
        self._settings = {key: f"_{key}" for key in ("lr", "beta1", "beta2", "epsilon")}

    def _create_slots(self, var_list: list[Any]) -> None:
        for name, beta in (("beta1_power", self._beta1), ("beta2_power", self._beta2)):
            self._create_non_slot_variable(self._call_if_callable(beta), name, var_list[0])
        super()._create_slots(var_list)

    def _get_beta_accumulators(self) -> tuple[Any, Any]:
        return self._get_non_slot_variable("beta1_power"), self._get_non_slot_variable("beta2_power")

    def _prepare(self) -> None:
        super()._prepare()
        self._values["beta1_power"], self._values["beta2_power"] = self._get_beta_accumulators()

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        """Every row's moments decay at every step, so this is the dense update."""
        rows = handle.shape[0] if handle.shape.is_fully_defined() else tf.shape(handle)[0]
        return self._resource_apply_dense(raw.UnsortedSegmentSum(grad, indices, rows), handle)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with scopes.control_dependencies(update_ops):
            pairs = zip(self._get_beta_accumulators(), ("beta1", "beta2"))
            powers = [x.assign(x * self._inputs(x.dtype)[beta], read_value=False) for x, beta in pairs]
        return group(update_ops, powers, name=name_scope)


class AdagradOptimizer(_Fused):
    """Steps by the gradient over the root of the sum of all its squares so far."""

    def __init__(
        self, learning_rate: Any, initial_accumulator_value: float = 0.1, use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:  # fmt: skip
        if initial_accumulator_value <= 0:
            raise ValueError(f"initial_accumulator_value must be positive: {initial_accumulator_value}")
        super().__init__(use_locking, name)
        self._learning_rate, self._settings = learning_rate, {"lr": "_learning_rate"}
        self._op, self._slot_inputs = "Adagrad", {"accum": ("accumulator", initial_accumulator_value)}


class AdadeltaOptimizer(_Fused):
    """Scales the gradient by the ratio of recent steps' size to recent gradients'."""

    def __init__(
        self, learning_rate: Any = 0.001, rho: Any = 0.95, epsilon: Any = 1e-8, use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:  # fmt: skip
        super().__init__(use_locking, name)
        self._lr, self._rho, self._epsilon = learning_rate, rho, epsilon
        self._op, self._slot_inputs = "Adadelta", {slot: (slot, 0) for slot in ("accum", "accum_update")}
        self._settings = {key: f"_{key}" for key in ("lr", "rho", "epsilon")}


class RMSPropOptimizer(_Fused):
    """Steps by the gradient over the root of its square's decaying mean, or if `centered` of its variance."""

    def __init__(
        self, learning_rate: Any, decay: Any = 0.9, momentum: Any = 0.0, epsilon: Any = 1e-10,
        use_locking: bool = False, centered: bool = False, name: str = "RMSProp",
    ) -> None:  # fmt: skip
        super().__init__(use_locking, name)
        self._learning_rate, self._decay, self._momentum, self._epsilon = learning_rate, decay, momentum, epsilon
        self._op = "CenteredRMSProp" if centered else "RMSProp"
        self._slot_inputs = {"ms": ("rms", 1), **({"mg": ("mg", 0)} if centered else {}), "mom": ("momentum", 0)}
        self._settings = {"lr": "_learning_rate", "rho": "_decay", "momentum": "_momentum", "epsilon": "_epsilon"}


class FtrlOptimizer(_Fused):
    """Follows the regularized leader."""

    def __init__(
        self, learning_rate: Any, learning_rate_power: float = -0.5, initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0, l2_regularization_strength: float = 0.0, use_locking: bool = False,
        name: str = "Ftrl", accum_name: str | None = None, linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0, beta: float | None = None,
    ) -> None:  # fmt: skip
        super().__init__(use_locking, name)
        self._lr, self._lr_power, self._beta = learning_rate, learning_rate_power, beta or 0.0
        self._l1, self._l2 = l1_regularization_strength, l2_regularization_strength
        self._l2_shrinkage, self._labels = l2_shrinkage_regularization_strength, (accum_name, linear_name)
        if min(initial_accumulator_value, -self._lr_power, self._l1, self._l2, self._l2_shrinkage) < 0:
            raise ValueError("Ftrl's learning_rate_power cannot be positive, nor its other settings negative.")
        self._op, self._slot_inputs = "FtrlV2", {"accum": ("accum", initial_accumulator_value), "linear": ("linear", 0)}
        self._settings = {key: f"_{key}" for key in ("lr", "l1", "l2", "l2_shrinkage", "lr_power")}

    def _slot_label(self, slot: str) -> str:
        return self._labels[slot == "linear"] or self._name

    def _prepare(self) -> None:
        super()._prepare()
        if self._beta:
            self._values["l2"] += self._beta / (2.0 * self._values["lr"])

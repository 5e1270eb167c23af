"""Wraps the few methods in which Keras 3 takes no account of replicas or workers.

Each wrapper does just what the method did unless the model has a strategy.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from headrace._src.api.distribute import ReduceOp, chiefs_turn, cluster_of, get_replica_context, get_strategy
from headrace._src.base import dtypes, nest
from headrace._src.core.registry import raw
from headrace._src.distribute.values import select


def _build(method: Callable[..., Any], model: Any, iterator: Any = None, data_batch: Any = None) -> Any:
    """Keras would average the replicas' first batches, which fails unless they are numbers of one shape."""
    if model._distribute_strategy is not None and iterator is not None:
        for *_, steps in iterator:
            return method(model, data_batch=select(0, next(steps)))
    return method(model, iterator, data_batch)


def _check_finite(method: Callable[..., Any], optimizer: Any, grads: Any) -> Any:
    """Keras would apply the sum of all the replicas' gradients if those of the first are finite."""
    finite, context = method(optimizer, grads), get_replica_context()
    if context is None or get_strategy().num_replicas_in_sync == 1:
        return finite
    return raw.Equal(context.all_reduce(ReduceOp.SUM, raw.Cast(raw.LogicalNot(finite), dtypes.int32)), 0)


def _weigh_steps(method: Callable[..., Any], model: Any, step_function: Callable[..., Any]) -> Any:
    """Keras would give each replica's mean loss the same weight, however few rows of a short batch it has."""

    def step(data: Any) -> Any:
        context = get_replica_context()
        batches = [x for x in nest.flatten(data) if hasattr(x, "dtype") and len(x.shape or ())]
        if context.num_replicas_in_sync > 1 and batches:
            rows = raw.Cast(sys.modules["keras"].ops.shape(batches[0])[0], dtypes.float32)
            context.batch_share = raw.DivNoNan(rows, context.all_reduce(ReduceOp.SUM, raw.Identity(rows)))
        return step_function(data)

    return method(model, step_function if model.distribute_strategy.num_replicas_in_sync == 1 else step)


def _by_share(op: str) -> Callable[..., Any]:
    def wrapper(method: Callable[..., Any], loss: Any) -> Any:
        share = getattr(get_replica_context(), "batch_share", None)
        return method(loss) if share is None else getattr(raw, op)(loss, raw.Cast(share, loss.dtype))

    return wrapper


def _reduce(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Keras would leave the losses of a replica's empty batch unreduced, if it can see that there are none."""
    loss, reduction = method(*args, **kwargs), kwargs.get("reduction", args[2] if args[2:] else "mean")
    unreduced = reduction not in (None, "none") and get_strategy().num_replicas_in_sync > 1 and loss.shape == (0,)
    return raw.Sum(loss, 0) if unreduced else loss


def _moments(method: Callable[..., Any], layer: Any, inputs: Any, mask: Any) -> Any:
    """Those of a replica's empty batch would be NaN, and spread through the gradients to every weight."""
    if get_strategy().num_replicas_in_sync == 1 or layer.synchronized or inputs.shape[0]:
        return method(layer, inputs, mask)
    known, has_rows = (layer.moving_mean, layer.moving_variance), raw.Size(inputs) > 0
    if mask is None:  # With a row of zeros no NaN is ever made, which would stop a program that checks numerics.
        inputs = raw.Pad(inputs, [[0, raw.Cast(~has_rows, dtypes.int32)], *[[0, 0]] * (len(inputs.shape) - 1)])
    moments = method(layer, inputs, mask)
    return tuple(raw.SelectV2(has_rows, x, raw.Cast(moving, x.dtype)) for x, moving in zip(moments, known))


def _on_the_chief(method: Callable[..., Any], callback: Any, *args: Any, **kwargs: Any) -> None:
    with chiefs_turn(cluster_of([callback.model])) as writes:
        if writes:
            method(callback, *args, **kwargs)


def _resume(method: Callable[..., Any], callback: Any, *args: Any, **kwargs: Any) -> None:
    """The chief goes first, since it may have to replace a damaged backup with the one before."""
    cluster = cluster_of([callback.model])
    if cluster is None:
        return method(callback, *args, **kwargs)
    optimizer = callback.model.optimizer
    if callback.model.built and optimizer is not None and not optimizer.built:  # Every worker must take part.
        with callback.model.distribute_strategy.scope():
            optimizer.build(callback.model.trainable_variables)
    _on_the_chief(method, callback, *args, **kwargs)
    if cluster.index:
        method(callback, *args, **kwargs)
    cluster.agree(f"resuming from its backup folder at epoch {callback.model._initial_epoch or 0}")


_pending: list[tuple[str, str, str, Any]] = [
    ("models.model", "Model", "_maybe_symbolic_build", _build),
    ("models.model", "Model", "_make_function", _weigh_steps),
    ("losses", "loss", "reduce_values", _reduce),
    ("losses", "loss", "scale_loss_for_distribution", _by_share("MulNoNan")),
    ("losses", "loss", "unscale_loss_for_distribution", _by_share("DivNoNan")),
    ("layers.normalization.batch_normalization", "BatchNormalization", "_moments", _moments),
    ("optimizers.loss_scale_optimizer", "LossScaleOptimizer", "check_finite", _check_finite),
    ("callbacks.model_checkpoint", "ModelCheckpoint", "_save_model", _on_the_chief),
    ("callbacks.backup_and_restore", "BackupAndRestore", "_save_model", _on_the_chief),
    ("callbacks.backup_and_restore", "BackupAndRestore", "on_train_end", _on_the_chief),
    ("callbacks.backup_and_restore", "BackupAndRestore", "on_train_begin", _resume),
]


def _wrapped(method: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda *args, **kwargs: wrapper(method, *args, **kwargs))


def adapt() -> None:
    """Wraps the methods of whatever Keras has been imported. A strategy calls it on entering and leaving its scope."""
    for entry in list(_pending) if "keras" in sys.modules else ():
        module, owner, name, wrapper = entry
        kind = getattr(sys.modules.get(f"keras.src.{module}"), owner, None)
        if hasattr(kind, name):
            _pending.remove(entry)
            setattr(kind, name, _wrapped(getattr(kind, name), wrapper))

"""`tf.data.Options` and the groups of options within it."""

from __future__ import annotations

import enum
from typing import Any, ClassVar


class AutoShardPolicy(enum.IntEnum):
    """How a distribution strategy divides a dataset among workers."""

    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    """What saving an iterator does about state outside the pipeline."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(enum.Enum):
    """TensorFlow's ways to tune a pipeline. headrace has one, whichever is named."""

    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Group:
    """Named, typed settings. One that was never set reads as its default, or as None."""

    _types: ClassVar[dict[str, type]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _aliases: ClassVar[dict[str, str]] = {}
    _values: dict[str, Any]
    _is_frozen: bool

    def __init__(self) -> None:
        vars(self).update(_values={}, _is_frozen=False)

    def __getattr__(self, name: str) -> Any:
        name = self._aliases.get(name, name)
        if name not in self._types:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}.")
        if name not in self._values and issubclass(self._types[name], _Group):
            self._values[name] = self._types[name]()
            vars(self._values[name])["_is_frozen"] = self._is_frozen
        return self._values.get(name, self._defaults.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._aliases.get(name, name)
        if self._is_frozen:
            raise ValueError("A dataset's options cannot be changed in place. Use `dataset.with_options(options)`.")
        if name not in self._types:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}.")
        if value is not None and not isinstance(value, self._types[name]):
            raise TypeError(f"The option {name!r} must be a {self._types[name].__name__}, but got {value!r}.")
        self._values[name] = value
        if value is None:
            del self._values[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._types, *self._aliases]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in self._types)

    def _merged(self, other: Any, frozen: bool) -> Any:
        result = type(self)()
        for name, value in {**self._values, **other._values}.items():
            is_group = isinstance(value, _Group)
            result._values[name] = getattr(self, name)._merged(value, frozen) if is_group else value
        vars(result)["_is_frozen"] = frozen
        return result


class AutotuneOptions(_Group):
    """`cpu_budget` bounds the threads of an AUTOTUNE stage, and `ram_budget` the bytes of its buffer."""

    _types = {"enabled": bool, "autotune_algorithm": AutotuneAlgorithm} | dict.fromkeys(
        ("cpu_budget", "ram_budget", "initial_parallelism", "min_parallelism"), int
    )


class DistributeOptions(_Group):
    """How a distribution strategy treats the dataset."""

    _types = {"auto_shard_policy": AutoShardPolicy, "num_devices": int}
    _defaults = {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Group):
    """Switches for TensorFlow's pipeline rewrites, none of which changes a result."""

    _types = dict.fromkeys(
        ("apply_default_optimizations", "filter_fusion", "filter_parallelization", "inject_prefetch",
         "map_and_batch_fusion", "map_and_filter_fusion", "map_fusion", "map_parallelization", "noop_elimination",
         "parallel_batch", "seq_interleave_prefetch", "shuffle_and_repeat_fusion"), bool,
    )  # fmt: skip


class ServiceOptions(_Group):
    """Settings for a tf.data service."""

    _types = {"pinned": bool}


class ThreadingOptions(_Group):
    """`private_threadpool_size` bounds the threads of an AUTOTUNE stage."""

    _types = {"max_intra_op_parallelism": int, "private_threadpool_size": int}


class Options(_Group):
    """Settings for a whole pipeline, applied with `Dataset.with_options`."""

    _types = {
        "autotune": AutotuneOptions, "dataset_name": str, "deterministic": bool, "framework_type": list,
        "experimental_distribute": DistributeOptions, "experimental_external_state_policy": ExternalStatePolicy,
        "experimental_optimization": OptimizationOptions, "experimental_service": ServiceOptions,
        "experimental_slack": bool, "experimental_symbolic_checkpoint": bool, "experimental_warm_start": bool,
        "threading": ThreadingOptions,
    }  # fmt: skip
    _aliases = {"experimental_deterministic": "deterministic", "experimental_threading": "threading"}

    def merge(self, options: Options) -> Options:
        """Returns new options with the settings of both; those of `options` win."""
        if not isinstance(options, Options):
            raise TypeError(f"Only Options can be merged, but got {options!r}.")
        return self._merged(options, False)

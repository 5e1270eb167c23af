"""tf.test.Benchmark: a base for classes of timing methods, which `tf.test.main` runs when asked."""

from __future__ import annotations

import json
import re
import statistics
import sys
import time
from typing import Any

from headrace._src.base import nest


class Benchmark:
    """Subclass it with methods named `benchmark...`, and run them with the flag `--benchmark_filter=PATTERN`."""

    @classmethod
    def is_abstract(cls) -> bool:
        """Whether the class is only a base, so that its methods are not run."""
        return cls is Benchmark

    def report_benchmark(
        self, iters: int | None = None, cpu_time: float | None = None, wall_time: float | None = None,
        throughput: float | None = None, extras: Any = None, name: str | None = None, metrics: Any = None,
    ) -> None:  # fmt: skip
        """Prints one line of JSON to standard error. The name defaults to the calling method's."""
        if extras is not None and not isinstance(extras, dict):
            raise TypeError("extras must be a dict")
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename == __file__:
            caller = caller.f_back
        entry = {
            "name": f"{type(self).__name__}.{name or caller.f_code.co_name}", "iters": iters, "cpu_time": cpu_time,
            "wall_time": wall_time, "throughput": throughput, "extras": extras, "metrics": metrics,
        }  # fmt: skip
        print(json.dumps({key: x for key, x in entry.items() if x is not None}, default=str), file=sys.stderr)

    def run_op_benchmark(
        self, sess: Any, op_or_tensor: Any, feed_dict: Any = None, burn_iters: int = 2, min_iters: int = 10,
        store_trace: bool = False, store_memory_usage: bool = True, name: str | None = None, extras: Any = None,
        mbs: float = 0,
    ) -> dict[str, Any]:  # fmt: skip
        """Reports the median time of `sess.run`, and returns what it reported. No trace or memory use is kept."""
        times = []
        for _ in range(burn_iters + min_iters):
            start = time.perf_counter()
            sess.run(op_or_tensor, feed_dict=feed_dict)
            times.append(time.perf_counter() - start)
        times = times[burn_iters:]
        spread = {"wall_time_mean": statistics.fmean(times), "wall_time_stdev": statistics.pstdev(times)}
        median = statistics.median(times)
        values: dict[str, Any] = {"iters": min_iters, "wall_time": median, "throughput": mbs / median, "name": name}
        values["extras"] = {**(extras or {}), **spread}
        self.report_benchmark(**values)
        return values

    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of eager tensors."""
        return nest.map_structure(lambda x: x.numpy(), tensors)


def run_benchmarks(pattern: str, base: type[Benchmark] = Benchmark) -> None:
    """Runs each benchmark method whose `module.Class.method` matches."""
    for kind in base.__subclasses__():
        for name in () if kind.is_abstract() else dir(kind):
            if name.startswith("benchmark") and re.search(pattern, f"{kind.__module__}.{kind.__name__}.{name}"):
                getattr(kind(), name)()
        run_benchmarks(pattern, kind)


def benchmark_config() -> Any:
    """A session's configuration for benchmarks. Nothing needs turning off here, so it is empty."""
    from headrace._src.protos import config

    return config.ConfigProto()

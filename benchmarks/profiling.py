"""Measures what looking inside costs: profiling, on and off, and checking numerics.

    python profiling.py [--workload transformer_train] [--rounds 15]

Each condition takes turns with the plain step in one process. A figure is the median, over the rounds, of a
condition's median step against the plain step of the same round. "Off" compares the best step after all
sessions with the best before any, and an eager op likewise, so it also shows the noise.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from frameworks import FRAMEWORKS
from models import WORKLOADS

import headrace as tf


def median_seconds(step: Callable[[], Any], calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    tf.profiler.experimental.start("")
    yield
    tf.profiler.experimental.stop(save=False)


@contextlib.contextmanager
def checking_numerics() -> Iterator[None]:
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


CONDITIONS: dict[str, Callable[[], Any]] = {
    "tf.profiler": profiling,
    "headrace profile": tf.tools.profile,
    "check numerics": checking_numerics,
}


def accounted_for(step: Callable[[], Any], calls: int) -> float:
    """The share of the steps' wall time that the report gives to kernels with a source line."""
    with tf.tools.profile() as report:
        start = time.perf_counter_ns()
        for _ in range(calls):
            step()
        wall = time.perf_counter_ns() - start
    return sum(row.time for row in report._results[1].kernels if row.place) / wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="transformer_train", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=3, help="steps in each condition of a round")
    args = parser.parse_args()
    step, x = FRAMEWORKS["headrace"](WORKLOADS[args.workload]()), tf.ones([8])

    def eager() -> None:
        for _ in range(1000):
            x + x

    def untouched() -> tuple[float, float]:
        return tuple(min(median_seconds(f, args.calls) for _ in range(args.rounds)) for f in (step, eager))

    median_seconds(step, 5)
    before = untouched()
    ratios: dict[str, list[float]] = {name: [] for name in CONDITIONS}
    for name, condition in CONDITIONS.items():
        with condition():
            median_seconds(step, 4)  # Whatever has to be compiled for it.
        for _ in range(args.rounds):
            step()
            plain = median_seconds(step, args.calls)
            with condition():
                step()
                ratios[name].append(median_seconds(step, args.calls) / plain)
    after = untouched()
    print(f"{args.workload}: {1e3 * before[0]:.2f} ms a step; an eager op: {1e3 * before[1]:.2f} us")
    print(f"{'off':18}{after[0] / before[0]:.3f} times; an eager op {after[1] / before[1]:.3f} times")
    for name, found in ratios.items():
        print(f"{name:18}{statistics.median(found):.3f} times")
    print(f"{'accounted for':18}{accounted_for(step, 2 * args.calls):.1%} of the step")


if __name__ == "__main__":
    main()

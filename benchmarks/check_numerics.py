"""Times each model's step with and without `tf.debugging.enable_check_numerics`, taking turns in one process.

python check_numerics.py [WORKLOAD ...]
"""

from __future__ import annotations

import statistics
import sys
import time

from frameworks import Step, tensorflow_step
from models import WORKLOADS

import headrace as tf

ROUNDS, SECONDS = 3, 0.3


def median_seconds(step: Step) -> float:
    for _ in range(3):
        step()
    times, end = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    print("| workload | plain, ms | checked, ms | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or ("transformer_train", "convnet_train", "lstm_train", "mlp_train", "eager_train"):
        step, plain, checked = tensorflow_step(WORKLOADS[name](), "headrace"), [], []
        for _ in range(ROUNDS):
            plain.append(median_seconds(step))
            tf.debugging.enable_check_numerics()
            checked.append(median_seconds(step))
            tf.debugging.disable_check_numerics()
        off, on = min(plain), min(checked)  # Noise only ever slows a round.
        print(f"| {name} | {1e3 * off:.2f} | {1e3 * on:.2f} | {on / off:.2f} |", flush=True)


if __name__ == "__main__":
    main()

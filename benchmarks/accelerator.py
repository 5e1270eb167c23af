"""Times headrace's XLA backend beside JAX and PyTorch, at sizes that fill a large GPU.

    HEADRACE_CONFIG=cuda python accelerator.py [WORKLOAD ...]
    HEADRACE_CONFIG=xla python accelerator.py --small --peers jax

The frameworks share one process and take turns, so that a change of clock speed meets them all. A cell is
the median step in milliseconds, which includes bringing the result to the host. `differs` is how far headrace's
fifth result is from JAX's, as a share of its norm; in training, then, the same for the fall in the loss.
"""

from __future__ import annotations

import argparse
import gc
import os
import statistics
import time
from collections.abc import Callable

import models
import numpy as np
from frameworks import FRAMEWORKS, Step
from run import TOLERANCES

ROUNDS, ROUND_SECONDS = 5, 0.2
LARGE: dict[str, Callable[[], models.Workload]] = {
    **models.WORKLOADS,
    "mlp_train": lambda: models.mlp("train", 16384, (4096, 4096, 4096)),
    "lstm_train": lambda: models.lstm(2048, 100, 1024),
    "pinn_train": lambda: models.pinn(1 << 20, 128),
    "stencil": lambda: models.stencil(4096, 500),
    "convnet_train": lambda: models.convnet(1024, 32, (128, 256, 512)),
    "transformer_train": lambda: models.transformer(32, 512, 1024, 4),
    "resnet50_infer": lambda: models.resnet(batch=256),
    "mobilenet_infer": lambda: models.mobilenet(batch=256),
}


def first_results(step: Step, training: bool) -> dict[str, np.ndarray]:
    results = [step() for _ in range(5)]
    return {"value": results[-1], **({"fall": results[0] - results[-1]} if training else {})}


def medians(steps: dict[str, Step]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                step()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def compare(name: str, work: models.Workload, frameworks: list[str]) -> None:
    steps = {framework: FRAMEWORKS[framework](work) for framework in frameworks}
    results = {framework: first_results(step, work.mode == "train") for framework, step in steps.items()}
    ours, theirs, times = results["headrace"], results["jax"], medians(steps)
    errors = {key: np.linalg.norm(ours[key] - theirs[key]) / np.linalg.norm(theirs[key]) for key in ours}
    verdict = "" if all(error <= TOLERANCES[key] for key, error in errors.items()) else "  WRONG"
    cells = "".join(f"{x:12.3f}" for x in (*times.values(), times["headrace"] / times["jax"]))
    print(f"{name:18}{cells}  {' '.join(f'{error:.0e}' for error in errors.values())}{verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--small", action="store_true", help="use the sizes of the CPU benchmark")
    parser.add_argument("--peers", nargs="+", default=["jax", "torch"])
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.
    frameworks, catalog = [*args.peers, "headrace"], models.WORKLOADS if args.small else LARGE
    print(f"{'':18}" + "".join(f"{title:>12}" for title in (*frameworks, "over jax")) + "  differs")
    for name in args.workloads or catalog:
        compare(name, catalog[name](), frameworks)
        gc.collect()
        if "torch" in frameworks:
            __import__("torch").cuda.empty_cache()


if __name__ == "__main__":
    main()

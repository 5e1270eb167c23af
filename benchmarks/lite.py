"""Times `invoke` of .tflite models in headrace and in LiteRT, with the same threads, and compares their outputs.

    python benchmarks/lite.py [--threads 1 2] MODEL.tflite...

The two take turns, so that a change in the machine's load falls on both. A time is the best turn's median.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import headrace as tf


def prepared(kind: type, path: Path, threads: int) -> tuple[Any, list[np.ndarray], float]:
    """An interpreter that has run once on seeded inputs, its outputs, and the seconds that all of that took."""
    start, random = time.perf_counter(), np.random.default_rng(0)
    interpreter = kind(model_path=str(path), num_threads=threads)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
        values = (
            random.uniform(-1, 1, shape)
            if dtype.kind == "f"
            else random.integers(0, 256 if detail["quantization"][0] else 2, shape)
        )
        interpreter.set_tensor(detail["index"], values.astype(dtype))
    interpreter.invoke()
    outputs = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return interpreter, outputs, time.perf_counter() - start


def turn(interpreter: Any, seconds: float) -> float:
    time.sleep(0.03)  # The other's threads stop spinning.
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of each of five turns")
    arguments = parser.parse_args()
    print("| model | threads | LiteRT, µs | headrace, µs | ratio | largest difference | first result, s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for path in arguments.models:
        for threads in arguments.threads:
            (theirs, wanted, _), (ours, got, first) = (
                prepared(kind, path, threads) for kind in (LiteRT, tf.lite.Interpreter)
            )
            turns = [(turn(theirs, arguments.seconds), turn(ours, arguments.seconds)) for _ in range(5)]
            their_time, our_time = (1e6 * min(times) for times in zip(*turns))
            gap = max(np.abs(x.astype(float) - y).max(initial=0) for x, y in zip(got, wanted))
            cells = f"{their_time:.1f} | {our_time:.1f} | {our_time / their_time:.2f} | {gap:.2g} | {first:.2f}"
            print(f"| {path.stem} | {threads} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

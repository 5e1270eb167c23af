"""Converts Keras's image models, and reports each file's size, operators and error on LiteRT.

Run it with `headrace run benchmarks/converter.py FOLDER` and then with TensorFlow's Python, to write the files of both
converters from the same weights. Then `python benchmarks/converter.py FOLDER --report` compares them.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

MODELS = {"MobileNetV2": 1, "MobileNetV3Small": 255, "EfficientNetB0": 255, "ConvNeXtTiny": 255}  # The brightest pixel.
MODES = ("float", "dynamic", "int8")


def images(name: str) -> np.ndarray:
    coarse = np.random.default_rng(0).uniform(0, MODELS[name], (8, 12, 12, 3))
    return coarse.astype(np.float32).repeat(8, 1).repeat(8, 2)


def convert(folder: Path, name: str) -> None:
    import keras
    import tensorflow as tf

    who, x = "headrace" if "headrace" in sys.modules else "tensorflow", images(name)
    keras.utils.set_random_seed(0)
    options = {"input_shape": (96, 96, 3), "weights": None, "classes": 100, "classifier_activation": None}
    model = getattr(keras.applications, name)(**options)
    if not (weights := folder / f"{name}.npz").exists():
        for layer in model.layers:  # Random weights give vanishing activations, unless the statistics are theirs.
            layer.momentum = 0.0
        model(x, training=True)
        np.savez(weights, *model.get_weights(), y=model(x, training=False))
    stored = np.load(weights)
    model.set_weights([stored[f"arr_{place}"] for place in range(len(stored) - 1)])
    for mode in MODES:
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [] if mode == "float" else [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = (lambda: ([image[None]] for image in x)) if mode == "int8" else None
        start = time.process_time()
        (folder / f"{name}_{mode}_{who}.tflite").write_bytes(converter.convert())
        (folder / f"{name}_{mode}_{who}.json").write_text(json.dumps(time.process_time() - start))


def report(folder: Path, name: str) -> None:
    from ai_edge_litert.interpreter import Interpreter

    from headrace._src.lite import model

    wanted = np.load(folder / f"{name}.npz")["y"]
    for path in sorted(folder.glob(f"{name}_*.tflite")):
        data, runner = path.read_bytes(), Interpreter(str(path)).get_signature_runner()
        (key,) = runner.get_input_details()
        found = np.concatenate([runner(**{key: image[None]})["output_0"] for image in images(name)])
        error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
        count = sum(len(graph.operators) for graph in model.read(data).subgraphs)
        seconds = json.loads(path.with_suffix(".json").read_text())
        print(f"{path.stem:36} {len(data) / 1e6:7.2f} MB {count:4} operators  error {error:.2g}  {seconds:.1f} s")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for each in MODELS:
        (report if "--report" in sys.argv else convert)(Path(sys.argv[1]), each)

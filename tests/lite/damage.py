"""Damages .tflite models at random, and checks that each one runs or is refused in the documented way.

    python -m tests.lite.damage FIRST_SEED COUNT [TIER]

Run so, it caps its own memory and each model's time, and prints the seeds that fail.
"""

import copy
import random
import resource
import signal
import sys
import time

import numpy as np

import headrace as tf
from headrace._src.lite import model, schema
from tests.compiler.tiers import pinned
from tests.lite.cases import CASES
from tests.lite.models import sample

NUMBERS = [-(2**31), -7, -1, 0, 0, 1, 1, 2, 3, 5, 64, 70000, 2**31 - 1]


def flip_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(len(data))
        if chance.random() < 0.5:
            data[at] = chance.randrange(256)
        else:
            data[at & ~3 : (at & ~3) + 4] = chance.choice(NUMBERS).to_bytes(4, "little", signed=True)
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def change_one_thing(described, chance):
    """The file stays a sound flatbuffer, so the damage reaches the operators."""
    body = chance.choice([body for body in described.subgraphs if body.operators])
    tensor, operator = chance.choice(body.tensors), chance.choice(body.operators)
    kind, numeric = chance.randrange(9), [name for name, value in operator.options.items() if type(value) is int]
    if kind < 2 and tensor.shape:
        tensor.shape[chance.randrange(len(tensor.shape))] = chance.choice([0, 1, 1, 2, 3, 7])
    elif kind == 2:
        tensor.shape = chance.choice([tensor.shape[1:], [1, *tensor.shape], tensor.shape[::-1]])
    elif kind == 3:
        tensor.type = chance.choice(schema.ENUMS["TensorType"])
    elif kind == 4 and numeric:
        operator.options[chance.choice(numeric)] = chance.choice(NUMBERS)
    elif kind == 5 and operator.inputs:
        operator.inputs[chance.randrange(len(operator.inputs))] = chance.randrange(-1, len(body.tensors))
    elif kind == 6:
        scale = chance.choice([0.0, -1.0, 1e-40, 1e30, np.nan, 0.5])
        tensor.quantization = chance.choice([None, model.Quantization([scale], [chance.choice(NUMBERS)])])
    elif kind == 7 and tensor.type == "INT32" and tensor.data:
        values = np.frombuffer(tensor.data, np.int32).copy()
        values[chance.randrange(len(values))] = chance.choice(NUMBERS)
        tensor.data = values.tobytes()
    else:
        operator.code, operator.options = chance.choice(schema.OPERATORS), {}


def damaged(seed):
    chance = random.Random(seed)
    described = copy.deepcopy(chance.choice(CASES).model)
    if seed % 3 == 0:
        return flip_bytes(model.write(described), chance)
    for _ in range(chance.choice([1, 1, 2])):
        change_one_thing(described, chance)
    return model.write(described)


def try_to_run(content):
    """Returns how far it got. Any exception that it lets out is a fault."""
    try:
        interpreter = tf.lite.Interpreter(model_content=content)
    except ValueError:
        return "unread"
    details = interpreter.get_tensor_details()
    if any(np.prod(detail["shape"], dtype=float) > 1e6 for detail in details):
        return "large"  # It may be sound, and then simply takes long.
    try:
        interpreter.allocate_tensors()
        if any(np.prod(detail["shape"], dtype=float) > 1e6 for detail in interpreter.get_tensor_details()):
            return "large"
        for detail in interpreter.get_input_details():
            if np.dtype(detail["dtype"]).kind in "fiub":
                interpreter.set_tensor(detail["index"], sample(tuple(detail["shape"]), detail["dtype"]))
        interpreter.invoke()
    except RuntimeError as error:
        assert "compiler failed" not in str(error)
        return "refused"
    return "ran"


def main(first, count, tier="interpreter"):
    def out_of_time(*_):
        raise KeyboardInterrupt

    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    signal.signal(signal.SIGVTALRM, out_of_time)
    outcomes = {}
    for seed in range(int(first), int(first) + int(count)):
        signal.setitimer(signal.ITIMER_VIRTUAL, 3)
        try:
            with pinned(tier):
                outcome = try_to_run(damaged(seed))
        except BaseException as error:
            outcome = "failed"
            print(seed, random.Random(seed).choice(CASES).name, repr(error.__cause__ or error)[:150], flush=True)
        outcomes[outcome] = outcomes.get(outcome, 0) + 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(outcomes, f"in {time.process_time():.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

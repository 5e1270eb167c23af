"""Trains a small transformer to predict the next character of a text, then lets it write.

    headrace run examples/char_transformer.py [--file notes.txt] [--steps 1000]

This is an ordinary TensorFlow program: `python examples/char_transformer.py` runs it on TensorFlow.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

WIDTH, HEADS, BLOCKS, CONTEXT, BATCH = 96, 4, 2, 32, 24
PEAK_RATE, WARMUP = 6e-3, 30


def weights(*shape, scale):
    return tf.Variable(tf.random.normal(shape, stddev=scale))


class Dense(tf.Module):
    def __init__(self, inputs, outputs, gain=1.0):
        super().__init__()
        self.kernel = weights(inputs, outputs, scale=gain / inputs**0.5)
        self.bias = tf.Variable(tf.zeros([outputs]))

    def __call__(self, x):
        return x @ self.kernel + self.bias


class LayerNorm(tf.Module):
    def __init__(self):
        super().__init__()
        self.scale = tf.Variable(tf.ones([WIDTH]))
        self.offset = tf.Variable(tf.zeros([WIDTH]))

    def __call__(self, x):
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + 1e-5) * self.scale + self.offset


class Block(tf.Module):
    """Causal self-attention, then a feed-forward layer."""

    def __init__(self):
        super().__init__()
        self.before_attention, self.before_feed = LayerNorm(), LayerNorm()
        self.projections = [Dense(WIDTH, WIDTH) for _ in range(3)]
        self.mix = Dense(WIDTH, WIDTH, gain=0.2)
        self.expand, self.contract = Dense(WIDTH, 4 * WIDTH), Dense(4 * WIDTH, WIDTH, gain=0.2)

    def attend(self, x):
        query, key, value = (
            tf.transpose(tf.reshape(project(x), [-1, CONTEXT, HEADS, WIDTH // HEADS]), [0, 2, 1, 3])
            for project in self.projections
        )
        future = np.triu(np.full([CONTEXT, CONTEXT], -1e9, np.float32), 1)
        scores = tf.matmul(query, key, transpose_b=True) * (WIDTH // HEADS) ** -0.5 + future
        heads = tf.nn.softmax(scores) @ value
        return self.mix(tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [-1, WIDTH]))

    def __call__(self, x):
        x += self.attend(self.before_attention(x))
        return x + self.contract(tf.nn.relu(self.expand(self.before_feed(x))))


class Transformer(tf.Module):
    def __init__(self, alphabet_size):
        super().__init__()
        self.characters = weights(alphabet_size, WIDTH, scale=0.3)
        self.positions = weights(CONTEXT, WIDTH, scale=0.3)
        self.blocks = [Block() for _ in range(BLOCKS)]
        self.norm, self.head = LayerNorm(), Dense(WIDTH, alphabet_size, gain=0.2)

    def __call__(self, codes):
        """Takes [batch, CONTEXT] codes, and gives a row of logits for the character after each."""
        x = tf.reshape(tf.gather(self.characters, codes) + self.positions, [-1, WIDTH])
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Adam(tf.Module):
    """Adam, with a rate that warms up and then falls to zero at the last step."""

    def __init__(self, variables, steps):
        super().__init__()
        self.steps = steps
        self.step = tf.Variable(0.0)
        self.means = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self.squares = [tf.Variable(tf.zeros_like(variable)) for variable in variables]

    def apply(self, gradients, variables):
        step = self.step.assign_add(1.0)
        rate = PEAK_RATE * tf.minimum(step / WARMUP, 1 - (step - 1) / self.steps)
        rate *= tf.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for gradient, variable, mean, square in zip(gradients, variables, self.means, self.squares):
            gradient = tf.convert_to_tensor(gradient)  # An embedding's gradient comes as IndexedSlices.
            mean.assign(0.9 * mean + 0.1 * gradient)
            square.assign(0.99 * square + 0.01 * tf.square(gradient))
            variable.assign_sub(rate * mean / (tf.sqrt(square) + 1e-8))


def train(model, codes, steps):
    variables = model.trainable_variables
    optimizer = Adam(variables, steps)

    @tf.function
    def train_step(windows):
        with tf.GradientTape() as tape:
            labels = tf.reshape(windows[:, 1:], [-1])
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(windows[:, :-1])))
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    print(f"{len(codes):,} characters, {sum(v.shape.num_elements() for v in variables):,} parameters")
    windows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)
    random, started, losses = np.random.default_rng(0), time.perf_counter(), []
    for step in range(1, steps + 1):
        losses.append(float(train_step(tf.constant(windows[random.integers(len(windows), size=BATCH)]))))
        milestone = step == 1 or step * 10 // steps > (step - 1) * 10 // steps
        if milestone or sys.stdout.isatty():
            bar = "#" * (30 * step // steps)
            seconds = time.perf_counter() - started
            line = f"[{bar:.<30}] step {step:4}/{steps}  loss {np.mean(losses[-20:]):.3f}  {seconds:4.1f} s"
            print(line, end="\n" if milestone else "\r", flush=True)


@tf.function
def write(model, window, length, temperature):
    """Continues `window`. AutoGraph turns the loop into a tf.while_loop."""
    written = tf.TensorArray(tf.int32, size=length)
    for index in tf.range(length):
        logits = model(window[tf.newaxis])[-1:] / temperature
        code = tf.random.categorical(logits, 1, dtype=tf.int32)[0]
        window = tf.concat([window[1:], code], 0)
        written = written.write(index, code[0])
    return written.stack()


def python_manual():
    from pydoc_data.topics import topics

    return re.sub(r"[^A-Za-z0-9.,:;()'\"]+", " ", " ".join(topics.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--file", type=Path, help="a UTF-8 text to learn from (default: Python's own manual)")
    parser.add_argument("--steps", type=int, default=1000, help="training steps (default: %(default)s)")
    parser.add_argument("--length", type=int, default=400, help="characters to write (default: %(default)s)")
    options = parser.parse_args()
    try:
        text = options.file.read_text(encoding="utf-8-sig") if options.file else python_manual()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file}: {error}")
    if len(text) <= CONTEXT:
        parser.error(f"the text must have more than {CONTEXT} characters")

    alphabet, codes = np.unique(list(text), return_inverse=True)
    codes = codes.astype(np.int32)
    tf.random.set_seed(0)
    model = Transformer(len(alphabet))
    train(model, codes, options.steps)
    written = write(model, tf.constant(codes[:CONTEXT]), options.length, temperature=0.6)
    print("\n" + text[:CONTEXT] + "".join(alphabet[written.numpy()]))


if __name__ == "__main__":
    main()

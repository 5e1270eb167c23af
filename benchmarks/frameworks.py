"""One adapter per framework: the ops that models.py uses, and a step function for a workload."""

from __future__ import annotations

import importlib
import os
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from models import Array, Weights, Workload

Step = Callable[[], np.ndarray]
RATE, EPSILON = 1e-4, 1e-4


_weights: weakref.WeakKeyDictionary[Workload, list[np.ndarray]] = weakref.WeakKeyDictionary()


def _initial_weights(ops: Any, convert: Callable[..., Array], work: Workload) -> list[np.ndarray]:
    """They are seeded, so frameworks in one process can share them."""
    if work not in _weights:
        weights = Weights(convert)
        work.model(ops, weights, *map(convert, work.inputs))
        _weights[work] = weights.created
    return _weights[work]


def _adam(g: Array, m: Array, v: Array, t: Array) -> tuple[Array, Array, Array]:
    """Returns the step before it is scaled by the second moment, and both new moments."""
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return RATE / (1 - 0.9**t) * m, m, v


def _lite_step(tf: Any, function: Any, work: Workload) -> Step:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    lite = tf.lite.Interpreter(model_content=converter.convert(), num_threads=os.cpu_count())
    lite.allocate_tensors()
    slots, result = lite.get_input_details(), lite.get_output_details()[0]["index"]

    def step() -> np.ndarray:
        for slot, value in zip(slots, work.inputs):
            lite.set_tensor(slot["index"], value)
        lite.invoke()
        return lite.get_tensor(result)

    return step


def tensorflow_step(work: Workload, module: str, jit_compile: bool = False, lite: bool = False) -> Step:
    tf = importlib.import_module(module)

    def padded(x: Array, k: Array, stride: int) -> dict[str, Any]:
        half = [k.shape[0] // 2] * 2
        padding = "SAME" if stride == 1 else [[0, 0], half, half, [0, 0]]
        return {"strides": [1, stride, stride, 1], "padding": padding}

    def fold(f: Callable[..., Any], state: Any, xs: Array) -> Any:
        count = xs.shape[0]
        rows = tf.TensorArray(xs.dtype, count).unstack(xs)
        body = lambda i, s: (i + 1, f(s, rows.read(i)))
        return tf.while_loop(lambda i, _: i < count, body, (0, state), maximum_iterations=count)[1]

    def derivative(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        def slope(x: Array) -> Array:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            return tape.gradient(y, x)

        return slope

    ops = SimpleNamespace(
        tanh=tf.tanh, sigmoid=tf.sigmoid, relu=tf.nn.relu, rsqrt=tf.math.rsqrt, take=tf.gather,
        softmax=tf.nn.softmax, reshape=tf.reshape, einsum=tf.einsum, fold=fold,
        derivative=derivative,
        gelu=lambda x: tf.nn.gelu(x, approximate=True),
        mean=lambda x, axes: tf.reduce_mean(x, axes, keepdims=True),
        pad=lambda x: tf.pad(x, [[1, 1], [1, 1]]),
        max_pool=lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        conv=lambda x, k, b, s: tf.nn.bias_add(tf.nn.conv2d(x, k, **padded(x, k, s)), b),
        depthwise=lambda x, k, b, s: tf.nn.bias_add(
            tf.nn.depthwise_conv2d(x, k, **padded(x, k, s)), b),
        cross_entropy=lambda z, y: tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(y, z)),
    )  # fmt: skip
    params = [tf.Variable(p) for p in _initial_weights(ops, tf.constant, work)]
    inputs = [tf.constant(x) for x in work.inputs]

    def infer(*inputs: Array) -> Array:
        return work.model(ops, Weights(tf.constant, params), *inputs)

    def train(*inputs: Array) -> Array:
        with tf.GradientTape() as tape:
            loss = infer(*inputs)
        t = count.assign_add(1.0)
        for p, g, m, v in zip(params, tape.gradient(loss, params), *moments):
            delta, new_m, new_v = _adam(tf.convert_to_tensor(g), m, v, t)
            p.assign_sub(delta / (tf.sqrt(new_v / (1 - 0.999**t)) + EPSILON))
            m.assign(new_m)
            v.assign(new_v)
        return loss

    step = infer
    if work.mode == "train":
        count = tf.Variable(0.0)
        moments = [[tf.Variable(tf.zeros_like(p)) for p in params] for _ in "mv"]
        step = train
    if work.compiled:
        step = tf.function(step, jit_compile=jit_compile or None, autograph=False)
    if lite:
        return _lite_step(tf, step.get_concrete_function(*inputs), work)
    return lambda: step(*inputs).numpy()


def jax_step(work: Workload) -> Step:
    import jax
    import jax.numpy as jnp

    def conv(x: Array, k: Array, b: Array, stride: int, groups: int = 1) -> Array:
        padding = [(k.shape[0] // 2,) * 2] * 2
        layout = ("NHWC", "HWIO", "NHWC")
        return b + jax.lax.conv_general_dilated(
            x, k, (stride, stride), padding, None, None, layout, groups)  # fmt: skip

    window = (1, 2, 2, 1)
    ops = SimpleNamespace(
        tanh=jnp.tanh, sigmoid=jax.nn.sigmoid, relu=jax.nn.relu, rsqrt=jax.lax.rsqrt, conv=conv,
        softmax=jax.nn.softmax, reshape=jnp.reshape, einsum=jnp.einsum, gelu=jax.nn.gelu,
        take=lambda table, rows: table[rows],
        mean=lambda x, axes: x.mean(axes, keepdims=True),
        pad=lambda x: jnp.pad(x, 1),
        max_pool=lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window, "VALID"),
        depthwise=lambda x, k, b, s: conv(x, k.swapaxes(2, 3), b, s, x.shape[-1]),
        cross_entropy=lambda z, y: -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1).mean(),
        fold=lambda f, state, xs: jax.lax.scan(lambda s, x: (f(s, x), None), state, xs)[0],
        derivative=lambda f: jax.grad(lambda x: f(x).sum()),
    )  # fmt: skip
    jax.eval_shape(lambda: _initial_weights(ops, jnp.asarray, work) and None)  # It finds them without computing.
    params = [jnp.array(p) for p in _weights[work]]
    inputs = [jnp.asarray(x) for x in work.inputs]

    def infer(params: list[Array], *inputs: Array) -> Array:
        return work.model(ops, Weights(jnp.asarray, params), *inputs)

    if work.mode == "infer":
        forward = jax.jit(infer) if work.compiled else infer
        return lambda: np.asarray(forward(params, *inputs))

    def train(state: Any, *inputs: Array) -> tuple[Array, Any]:
        params, ms, vs, t = state
        loss, grads = jax.value_and_grad(infer)(params, *inputs)
        t = t + 1
        deltas, ms, vs = map(list, zip(*(_adam(*gmv, t) for gmv in zip(grads, ms, vs))))
        scales = [jnp.sqrt(v / (1 - 0.999**t)) + EPSILON for v in vs]
        return loss, ([p - d / s for p, d, s in zip(params, deltas, scales)], ms, vs, t)

    update = jax.jit(train, donate_argnums=0) if work.compiled else train
    state = (params, *([jnp.zeros_like(p) for p in params] for _ in "mv"), jnp.float32(0))

    def step() -> np.ndarray:
        nonlocal state
        loss, state = update(state, *inputs)
        return np.asarray(loss)

    return step


def torch_step(work: Workload, compile: bool = False) -> Step:
    import torch
    import torch.nn.functional as F

    def conv(x: Array, k: Array, b: Array, stride: int) -> Array:
        if not native:
            k = to_native(k)
        groups = x.shape[-1] // k.shape[1]
        y = F.conv2d(x.permute(0, 3, 1, 2), k, b, stride, k.shape[-1] // 2, 1, groups)
        return y.permute(0, 2, 3, 1)

    def to_native(p: Array) -> Array:
        """Stores a filter as PyTorch's own layers would: OIHW, channels last."""
        if p.ndim != 4:
            return p
        order = (2, 3, 0, 1) if p.shape[3] == 1 else (3, 2, 0, 1)
        return p.permute(order).contiguous(memory_format=torch.channels_last)

    def fold(f: Callable[..., Any], state: Any, xs: Array) -> Any:
        for x in xs.unbind():
            state = f(state, x)
        return state

    def derivative(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return torch.func.grad(lambda x: f(x).sum())

    ops = SimpleNamespace(
        tanh=torch.tanh, sigmoid=torch.sigmoid, relu=F.relu, rsqrt=torch.rsqrt, conv=conv,
        depthwise=conv, reshape=torch.reshape, einsum=torch.einsum, fold=fold,
        derivative=derivative,
        softmax=lambda x: x.softmax(-1),
        gelu=lambda x: F.gelu(x, approximate="tanh"),
        take=lambda table, rows: F.embedding(rows, table),
        mean=lambda x, axes: x.mean(axes, keepdim=True),
        pad=lambda x: F.pad(x, (1, 1, 1, 1)),
        max_pool=lambda x: F.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
        cross_entropy=lambda z, y: F.cross_entropy(z, y.long()),
    )  # fmt: skip
    native, device = False, "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = True  # As TensorFlow and JAX do unless told otherwise.
    training = work.mode == "train"
    initial = _initial_weights(ops, torch.from_numpy, work)
    params = [to_native(torch.tensor(p, device=device)).requires_grad_(training) for p in initial]
    inputs = [torch.from_numpy(x).to(device) for x in work.inputs]
    native = True

    def forward(*inputs: Array) -> Array:
        replay = iter(params)
        return work.model(ops, lambda *shape, **options: next(replay), *inputs)

    if compile and work.compiled:
        forward = torch.compile(forward, options={"freezing": not training})
    torch.set_grad_enabled(training)
    if not training:
        return lambda: forward(*inputs).cpu().numpy()
    optimizer = torch.optim.Adam(params, RATE, eps=EPSILON, fused=True)

    def step() -> np.ndarray:
        optimizer.zero_grad()
        loss = forward(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach().cpu().numpy()

    return step


FRAMEWORKS: dict[str, Callable[[Workload], Step]] = {
    "headrace": lambda work: tensorflow_step(work, "headrace"),
    "headrace-xla": lambda work: os.environ.update(HEADRACE_CONFIG="xla") or tensorflow_step(work, "headrace"),
    "tf": lambda work: tensorflow_step(work, "tensorflow"),
    "tf-xla": lambda work: tensorflow_step(work, "tensorflow", jit_compile=True),
    "tflite": lambda work: tensorflow_step(work, "tensorflow", lite=True),
    "jax": jax_step,
    "torch": torch_step,
    "torch-compile": lambda work: torch_step(work, compile=True),
}

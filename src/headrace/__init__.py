"""TensorFlow rebuilt in Python. Use it as `import headrace as tf`, or start a program with `headrace run`.

    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(x * x)
    tape.gradient(loss, x)  # [2, 4]

Ops run at once, and `tf.function` traces a function into a graph, which is compiled when it runs often.
Names and arguments are TensorFlow's. `tf.tools` holds what is headrace's alone: profiling, debugging and
custom ops. `tf.keras` is Keras 3, from the `keras` extra.
"""

from headrace._src.base.namespace import from_stub as _from_stub

__getattr__, __dir__ = _from_stub(__name__)  # The names are listed in `__init__.pyi`, and load at first use.

"""Random programs over every dtype that compiles. Floats hold small whole numbers, so the tiers must agree exactly."""

import math
import random

import numpy as np

import headrace as tf

INTEGERS = [tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64]
FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
SIZES = [1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 70]


class MixedProgram:
    """Calling it with `inputs` builds the ops. `shown` then says which steps led to each result."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        shape = [self.random.choice(SIZES[: 11 - 2 * axis]) for axis in range(self.random.randint(1, 3))][::-1]
        self.inputs = [self.fresh(shape, self.dtype()) for _ in range(3)]

    def dtype(self):
        return self.random.choice([*INTEGERS, *FLOATS, tf.bool])

    def fresh(self, shape, dtype):
        numbers = np.random.default_rng(self.random.getrandbits(32))
        values = numbers.integers(-4, 5, shape)
        if dtype.is_integer:
            ends = numbers.choice(np.array([dtype.min, dtype.max, dtype.max // 3], dtype.as_numpy_dtype), shape)
            values = np.where(numbers.random(shape) < 0.2, ends, values.astype(ends.dtype))
        return tf.constant((values > 0 if dtype.is_bool else values).astype(dtype.as_numpy_dtype))

    def __call__(self, *inputs):
        self.random, self.values, steps = random.Random(self.seed), list(inputs), []
        for _ in range(self.random.randint(4, 16)):
            x = self.random.choice(self.values[-2:] if self.random.random() < 0.7 else self.values)
            x = x if x.shape.rank else x[None]
            moves = self.random.choice([self.elementwise, self.elementwise, self.movement, self.reduction])(x)
            name = self.random.choice(list(moves))
            try:
                y = moves[name]()
            except TypeError:  # The op does not take this dtype.
                continue
            if 0 < y.shape.num_elements() < 50_000 and y.shape.rank < 5:
                steps.append(f"{name}({x.dtype.name}{x.shape.as_list()})")
                self.values.append(y - 8 * tf.round(y / 8) if y.dtype.is_floating and name in "+*" else y)
        kept = [at for at in range(len(steps)) if at == len(steps) - 1 or self.random.random() < 0.3]
        self.shown = [" ".join(steps[at::-1][:5]) for at in kept]
        return [self.values[len(inputs) + at] for at in kept]

    def cast(self, x, dtype):
        if dtype.is_floating and x.dtype.is_integer:
            x = tf.cast(x, tf.int32) % 9 - 4
        return tf.cast(tf.abs(x) if x.dtype.is_floating and dtype.is_unsigned else x, dtype)

    def like(self, shape, dtype):
        found = [x for x in self.values if x.shape.num_elements() == math.prod(shape)]
        return self.cast(tf.reshape(self.random.choice(found), shape), dtype) if found else self.fresh(shape, dtype)

    def places(self, shape, limit):
        return self.cast(self.like(shape, tf.int32), self.random.choice([tf.int32, tf.int64])) % limit

    def elementwise(self, x):
        choose, bits = self.random.choice, tf.bitwise
        y = self.like(choose([x.shape, x.shape, x.shape[-1:], [*x.shape[:-1], 1], []]), x.dtype)
        comparisons = [tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater, tf.greater_equal]
        moves = {
            "cast": lambda: self.cast(x, self.dtype()),
            "where": lambda: tf.where(self.like(x.shape, tf.bool), x, y),
            "compare": lambda: choose(comparisons)(x, y),
        }
        if x.dtype.is_bool:
            return moves | {"logic": lambda: choose([tf.logical_and, tf.logical_or, tf.math.logical_xor])(~x, y)}

        def divide(function):
            divisor = y if self.random.random() < 0.6 else tf.constant(choose([1, 2, 3, 8]), x.dtype)
            return function(x, tf.where(divisor == 0, tf.ones_like(divisor), divisor))

        moves |= {
            "+": lambda: choose([tf.add, tf.subtract])(x, y),
            "*": lambda: choose([tf.multiply, tf.math.squared_difference])(x, y),
            "bound": lambda: choose([tf.maximum, tf.minimum, lambda x, y: tf.clip_by_value(x, y, y)])(x, y),
            "unary": lambda: choose([tf.negative, tf.abs, tf.sign, tf.nn.relu, tf.nn.relu6])(x),
            "divide": lambda: divide(choose([tf.math.floordiv, tf.math.floormod, tf.truncatemod])),
        }
        if x.dtype.is_floating:
            return moves | {"round": lambda: choose([tf.floor, tf.math.ceil, tf.round, tf.math.rint])(x / 2)}
        return moves | {
            "bits": lambda: choose([bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor])(bits.invert(x), y),
            "shift": lambda: choose([bits.left_shift, bits.right_shift])(x, y),
            "truncate": lambda: divide(tf.truncatediv),
            "saturate": lambda: tf.saturate_cast(x, choose(INTEGERS)),
            "bitcast": lambda: tf.bitcast(x, choose([t for t in INTEGERS if t.size <= x.dtype.size])),
            "count": lambda: tf.raw_ops.PopulationCount(x=x),
            "power": lambda: tf.pow(x, tf.cast(self.places(x.shape, 5), x.dtype)),
        }

    def movement(self, x):
        choose, rank = self.random.choice, x.shape.rank
        axis, count, last = self.random.randrange(rank), choose(SIZES), x.shape[-1]
        widths = [[self.random.randrange(min(size, 3)) for _ in range(2)] for size in x.shape]
        return {
            "transpose": lambda: tf.transpose(x, self.random.sample(range(rank), rank)),
            "flatten": lambda: tf.reshape(x, [-1, x.shape[0]]),
            "reverse": lambda: tf.reverse(x, [axis]),
            "stride": lambda: x[..., :: choose([2, 3, -2])],
            "roll": lambda: tf.roll(x, choose([count, self.places([], 9) - 4]), axis),
            "tile": lambda: tf.tile(x, [choose([1, 2, 3]) for _ in range(rank)]),
            "repeat": lambda: tf.repeat(x, 2, axis),
            "pad": lambda: tf.pad(x, widths, choose(["CONSTANT", "REFLECT", "SYMMETRIC"])),
            "stack": lambda: tf.stack([x, self.like(x.shape, x.dtype)], axis),
            "concat": lambda: tf.concat([x, self.like(x.shape, x.dtype)], axis),
            "gather": lambda: tf.gather(x, self.places([count], x.shape[axis]), axis=axis),
            "take": lambda: tf.gather(x, self.places([*x.shape[:-1], 2], last), batch_dims=rank - 1),
            "gather_nd": lambda: tf.gather_nd(x, self.places([count, 1], x.shape[0])),
            "update": lambda: tf.tensor_scatter_nd_update(x, self.places([1, 1], x.shape[0]), x[-1:]),
            "band": lambda: tf.linalg.band_part(tf.reshape(x, [-1, last]), choose([-1, 0, 2]), choose([-1, 0, 1])),
            "diagonal": lambda: tf.linalg.diag_part(x) if rank > 1 else tf.linalg.diag(x[:70]),
            "one_hot": lambda: tf.cast(tf.one_hot(self.places(x.shape, 5) - 1, 3, axis=axis), x.dtype),
            "sequences": lambda: tf.reverse_sequence(x[None], self.places([1], x.shape[0] + 1), 1, 0),
        }

    def reduction(self, x):
        choose, axis, keep = self.random.choice, self.random.randrange(x.shape.rank), self.random.random() < 0.5
        if x.dtype.is_bool:
            return {
                "any": lambda: choose([tf.reduce_any, tf.reduce_all])(x, choose([axis, None]), keep),
                "nonzero": lambda: tf.math.count_nonzero(x, axis),
            }
        wide = tf.cast(x, tf.float32) if x.dtype.is_floating else x  # Its sums are exact in any order.
        segments = [tf.math.unsorted_segment_sum, tf.math.unsorted_segment_max, tf.math.unsorted_segment_min]
        ids = (
            tf.concat([[0], tf.cast(self.places([x.shape[0] - 1], 3), tf.int32) % 2 - 1], 0) if x.shape[0] > 1 else [0]
        )

        def small(y):
            return tf.cast(y % 5, x.dtype) if x.dtype.is_floating else y

        moves = {
            "sum": lambda: small(tf.reduce_sum(wide, choose([axis, None]), keep)),
            "cumsum": lambda: small(tf.cumsum(wide, axis, keep, choose([False, True]))),
            "matmul": lambda: small(
                tf.tensordot(wide, self.like([x.shape[axis], choose(SIZES)], wide.dtype), [axis, 0])
            ),
            "segments": lambda: small(choose(segments)(wide, ids, 1)),
            "extreme": lambda: choose([tf.reduce_max, tf.reduce_min])(x, choose([axis, None]), keep),
            "arg": lambda: choose([tf.argmax, tf.argmin])(x, axis),
            "sort": lambda: choose([tf.sort, tf.argsort])(x, axis, choose(["ASCENDING", "DESCENDING"])),
            "top_k": lambda: choose(tf.math.top_k(x, min(2, x.shape[-1]))),
            "search": lambda: tf.searchsorted(tf.sort(x), self.like(x.shape, x.dtype), choose(["left", "right"])),
        }
        if x.dtype.is_integer:
            moves["product"] = lambda: choose([tf.reduce_prod, tf.math.cumprod, tf.reduce_mean])(x, axis)
        return moves

"""Trains and saves the model that standalone_model.c runs: is a point inside the unit circle?

python examples/standalone_model.py FOLDER
"""

import sys

import headrace as tf


class Circle(tf.Module):
    def __init__(self):
        self.hidden, self.bias = tf.Variable(tf.random.normal([2, 16])), tf.Variable(tf.random.normal([16]))
        self.last, self.offset = tf.Variable(tf.zeros([16])), tf.Variable(0.0)

    def logits(self, points):
        return tf.linalg.matvec(tf.tanh(points @ self.hidden + self.bias), self.last) + self.offset

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="points")])
    def serve(self, points):
        points = tf.debugging.check_numerics(points, "points")
        return {"inside": tf.sigmoid(self.logits(points))}

    @tf.function
    def train(self):
        points = tf.random.uniform([256, 2], -2, 2)
        labels = tf.cast(tf.norm(points, axis=1) < 1, tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, self.logits(points)))
        for variable, gradient in zip(self.variables, tape.gradient(loss, self.variables)):
            variable.assign_sub(0.5 * gradient)


if __name__ == "__main__":
    tf.random.set_seed(0)
    model = Circle()
    for _ in range(1500):
        model.train()
    tf.saved_model.save(model, sys.argv[1], signatures=model.serve)

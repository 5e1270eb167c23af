"""NumPy's interface on tensors: `tf.experimental.numpy`."""

"""The functions of `tf.random`."""

"""The functions and operators of `tf.linalg`."""

"""Variables, gradients, control flow, tf.function and AutoGraph."""

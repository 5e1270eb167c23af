"""tf.summary: values written to event files for TensorBoard."""

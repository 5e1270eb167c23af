"""`tf.compat.v1`: what TensorFlow 1 has that TensorFlow 2 lacks, or has in another form."""

"""TensorFlow Lite files: running them and writing them."""

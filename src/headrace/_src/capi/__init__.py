"""TensorFlow's C API, and ops written against its C kernel interface."""

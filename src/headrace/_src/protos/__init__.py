"""TensorFlow's protocol buffer messages."""

"""The stages of a pipeline. Each is one of TensorFlow's dataset ops, and a small iterator class."""

"""Public functions: TensorFlow's signatures and argument handling, over the ops."""

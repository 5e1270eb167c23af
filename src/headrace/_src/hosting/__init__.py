"""Runs code that was written against TensorFlow, Keras above all, by standing in for its modules."""

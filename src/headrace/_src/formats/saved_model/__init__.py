"""SavedModel, as TensorFlow 1 and 2 write it."""

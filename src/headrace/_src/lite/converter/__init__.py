"""Writes .tflite files: ops become builtin operators, which are then fused and quantised."""

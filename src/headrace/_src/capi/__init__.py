"""TensorFlow's C interface: the shared library, what its functions do, and custom ops written against it.

The headers in `include/` declare each function once. `native/` defines those that need no Python. For each of the
rest, `building.py` generates a stub that hands its declaration and arguments to `calls.py`, which runs the function
exported under that name, or sets TF_UNIMPLEMENTED.
"""

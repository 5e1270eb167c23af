"""Dumps in the format of TensorBoard's Debugger V2: making them, and reading them."""

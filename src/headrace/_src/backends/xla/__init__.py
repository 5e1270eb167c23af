"""Runs primitives through XLA, on whatever device JAX has a client for."""

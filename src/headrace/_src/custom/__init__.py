"""Ops that users define in Python, and generated wrappers for ops."""

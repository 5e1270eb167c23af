"""Ragged tensors and the functions on them."""

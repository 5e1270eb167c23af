"""Checkpoints of objects, and the folders that hold them."""

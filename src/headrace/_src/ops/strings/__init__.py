"""Ops on strings. A string tensor is an array of `bytes` objects, so all of these run on the host."""

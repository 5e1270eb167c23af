"""Strategies that spread training over devices and processes."""

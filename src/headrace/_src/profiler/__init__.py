"""Finds out where a program's time and memory go."""

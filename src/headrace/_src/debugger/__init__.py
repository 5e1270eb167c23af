"""Finds out why a program does what it does."""

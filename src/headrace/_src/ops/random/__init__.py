"""The ops that draw random numbers."""

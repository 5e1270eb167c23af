"""Runs graphs: interprets them, and hands the regions that recur to the compiler."""

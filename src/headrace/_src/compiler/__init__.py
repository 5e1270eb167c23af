"""Turns a program of primitives into a schedule of fused kernels over planned memory."""

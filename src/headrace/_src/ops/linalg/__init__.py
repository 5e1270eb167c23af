"""Linear algebra ops, computed by LAPACK through NumPy and SciPy."""

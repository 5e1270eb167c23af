"""AutoGraph: Python control flow on symbolic tensors becomes tf.cond and tf.while_loop.

conversion.py finds a function's source, jumps.py and rewrite.py rewrite it, and the result calls
runtime.py. That does what Python would, unless a condition is a tensor: then it calls staging.py.
"""

from headrace._src.tracing.autograph.conversion import convert

__all__ = ["convert"]

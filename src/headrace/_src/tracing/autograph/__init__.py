"""AutoGraph: Python control flow on symbolic tensors becomes tf.cond and tf.while_loop.

conversion.py finds a function's source, jumps.py and rewrite.py rewrite it, and the result calls
runtime.py. That does what Python would, unless a condition is a tensor: then it calls staging.py.
"""

from headrace._src.tracing.autograph.conversion import convert, converting, inherited
from headrace._src.tracing.autograph.public import options_for

__all__ = ["convert", "converting", "inherited", "options_for"]

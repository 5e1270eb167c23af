"""What headrace has and TensorFlow does not.

`profile` reports where time goes. `why_retraced`, `why_recompiled` and `why_interpreted` explain a slow
function, and `why_none` a missing gradient. `Stepper` runs a function op by op, `draw_graph` draws it, and
`stages` shows each form of it down to assembly. `op` defines a new op in Python.
"""

from headrace._src.base.namespace import from_stub as _from_stub

__getattr__, __dir__ = _from_stub(__name__)  # The names are listed in `__init__.pyi`, and load at first use.

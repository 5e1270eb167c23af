"""TensorFlow rebuilt in Python. Use it as `import headrace as tf`.

The public names are listed in `__init__.pyi`, and each is loaded when first used.
"""

from headrace._src.base.namespace import from_stub as _from_stub

__getattr__, __dir__, __all__ = _from_stub(__name__)

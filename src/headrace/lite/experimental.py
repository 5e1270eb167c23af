"""Describes `.tflite` files, and chooses how they run."""

from headrace._src.base.namespace import public as _public
from headrace._src.lite.analyzer import Analyzer as Analyzer
from headrace._src.lite.interpreter import OpResolverType as OpResolverType, load_delegate as load_delegate

__getattr__, __dir__ = _public(__name__)

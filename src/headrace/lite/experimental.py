"""The public names of `tf.lite.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.lite.analyzer import Analyzer as Analyzer
from headrace._src.lite.interpreter import OpResolverType as OpResolverType, load_delegate as load_delegate

__getattr__ = _children(__name__)

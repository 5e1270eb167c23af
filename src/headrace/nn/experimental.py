"""The public names of `tf.nn.experimental`."""

from headrace._src.api.nn.dropout import general_dropout as general_dropout, stateless_dropout as stateless_dropout
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)

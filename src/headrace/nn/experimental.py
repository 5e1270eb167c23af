"""Dropout that is given its source of randomness."""

from headrace._src.api.nn.dropout import general_dropout as general_dropout, stateless_dropout as stateless_dropout
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)

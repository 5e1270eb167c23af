"""The public names of `tf.random.experimental`."""

from headrace._src.api.random.stateless import (
    Algorithm as Algorithm,
    fold_in as stateless_fold_in,
    split as stateless_split,
    stateless_shuffle as stateless_shuffle,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)

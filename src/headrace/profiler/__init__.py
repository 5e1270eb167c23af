"""Records where a program's time goes, for XProf and TensorBoard. See also `tf.tools.profile`."""

from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)

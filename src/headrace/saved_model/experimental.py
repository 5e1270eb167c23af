"""The public names of `tf.saved_model.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.formats.saved_model.saving import VariablePolicy as VariablePolicy
from headrace._src.tracing.resources import TrackableResource as TrackableResource

__getattr__ = _children(__name__)

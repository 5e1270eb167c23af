"""Fingerprints of saved models, and further parts of saving."""

from headrace._src.base.namespace import public as _public
from headrace._src.formats.saved_model.saving import VariablePolicy as VariablePolicy
from headrace._src.tracing.resources import TrackableResource as TrackableResource

__getattr__, __dir__ = _public(__name__)

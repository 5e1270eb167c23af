"""The public names of `tf.lite`."""

from headrace._src.base.namespace import children as _children
from headrace._src.lite.converter.public import (
    OpsSet as OpsSet,
    Optimize as Optimize,
    RepresentativeDataset as RepresentativeDataset,
    TargetSpec as TargetSpec,
    TFLiteConverter as TFLiteConverter,
)
from headrace._src.lite.interpreter import Interpreter as Interpreter

__getattr__ = _children(__name__)

"""Converts models to `.tflite` files, and runs such files."""

from headrace._src.base.namespace import public as _public
from headrace._src.lite.converter.public import (
    OpsSet as OpsSet,
    Optimize as Optimize,
    RepresentativeDataset as RepresentativeDataset,
    TargetSpec as TargetSpec,
    TFLiteConverter as TFLiteConverter,
)
from headrace._src.lite.interpreter import Interpreter as Interpreter

__getattr__, __dir__ = _public(__name__)

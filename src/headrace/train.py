"""The public names of `tf.train`."""

from headrace._src.api.moving_average import ExponentialMovingAverage as ExponentialMovingAverage
from headrace._src.base.namespace import children as _children
from headrace._src.protos.example import (
    BytesList as BytesList,
    Example as Example,
    Feature as Feature,
    FeatureList as FeatureList,
    FeatureLists as FeatureLists,
    Features as Features,
    FloatList as FloatList,
    Int64List as Int64List,
    SequenceExample as SequenceExample,
)

__getattr__ = _children(__name__)

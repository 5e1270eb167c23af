"""The records that TFRecord files usually hold."""

from headrace._src.protos.schema import define, lookup

_TYPES = define(
    __name__,
    {
        "BytesList": "value=1:bytes*",
        "FloatList": "value=1:float*",
        "Int64List": "value=1:int64*",
        "Feature": "kind.bytes_list=1:BytesList kind.float_list=2:FloatList kind.int64_list=3:Int64List",
        "Features": "feature=1:string>Feature",
        "FeatureList": "feature=1:Feature*",
        "FeatureLists": "feature_list=1:string>FeatureList",
        "Example": "features=1:Features",
        "SequenceExample": "context=1:Features feature_lists=2:FeatureLists",
        # The same records with their floats left encoded, for the parsing ops, which hand those to NumPy.
        "RawFeature": "kind.bytes_list=1:BytesList kind.float_list=2:bytes kind.int64_list=3:Int64List",
        "RawFeatures": "feature=1:string>RawFeature",
        "RawExample": "features=1:RawFeatures",
    },
)
__getattr__ = lookup(__name__, _TYPES)
BytesList, FloatList, Int64List = _TYPES["BytesList"], _TYPES["FloatList"], _TYPES["Int64List"]
Feature, Features = _TYPES["Feature"], _TYPES["Features"]
FeatureList, FeatureLists = _TYPES["FeatureList"], _TYPES["FeatureLists"]
Example, SequenceExample = _TYPES["Example"], _TYPES["SequenceExample"]

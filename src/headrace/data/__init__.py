"""Input pipelines: make a `Dataset` from arrays or files, transform it, and iterate over it."""

from headrace._src.base.namespace import public as _public
from headrace._src.data.dataset import Dataset as Dataset, DatasetSpec as DatasetSpec
from headrace._src.data.iterator import (
    Iterator as Iterator,
    IteratorSpec as IteratorSpec,
    NumpyIterator as NumpyIterator,
)
from headrace._src.data.options import Options as Options, ThreadingOptions as ThreadingOptions
from headrace._src.data.plan import (
    AUTOTUNE as AUTOTUNE,
    INFINITE as INFINITE_CARDINALITY,
    UNKNOWN as UNKNOWN_CARDINALITY,
)
from headrace._src.data.readers import (
    FixedLengthRecordDataset as FixedLengthRecordDataset,
    TextLineDataset as TextLineDataset,
    TFRecordDataset as TFRecordDataset,
)

__getattr__, __dir__ = _public(__name__)

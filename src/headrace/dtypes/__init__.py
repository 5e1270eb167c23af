"""The element types of tensors, and casts between them."""

from headrace._src.api.arrays import cast as cast, saturate_cast as saturate_cast
from headrace._src.api.elementwise import complex as complex
from headrace._src.base.dtypes import (
    QUANTIZED as QUANTIZED_DTYPES,
    DType as DType,
    as_dtype as as_dtype,
    bfloat16 as bfloat16,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float16 as half,
    float32 as float32,
    float64 as double,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    qint8 as qint8,
    qint16 as qint16,
    qint32 as qint32,
    quint8 as quint8,
    quint16 as quint16,
    resource as resource,
    string as string,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    variant as variant,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)

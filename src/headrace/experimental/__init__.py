"""Extension types, dispatch on them, narrow element types and the NumPy interface."""

from headrace._src.api.config import async_clear_error as async_clear_error, async_scope as async_scope
from headrace._src.api.extension_type import (
    BatchableExtensionType as BatchableExtensionType,
    ExtensionType as ExtensionType,
    ExtensionTypeBatchEncoder as ExtensionTypeBatchEncoder,
    ExtensionTypeSpec as ExtensionTypeSpec,
)
from headrace._src.api.ragged.partition import RowPartition as RowPartition
from headrace._src.api.ragged.shape import DynamicRaggedShape as DynamicRaggedShape
from headrace._src.api.type_dispatch import (
    dispatch_for_api as dispatch_for_api,
    dispatch_for_binary_elementwise_apis as dispatch_for_binary_elementwise_apis,
    dispatch_for_binary_elementwise_assert_apis as dispatch_for_binary_elementwise_assert_apis,
    dispatch_for_unary_elementwise_apis as dispatch_for_unary_elementwise_apis,
    unregister_dispatch_for as unregister_dispatch_for,
)
from headrace._src.base.dtypes import (
    float4_e2m1fn as float4_e2m1fn,
    float8_e4m3b11fnuz as float8_e4m3b11fnuz,
    float8_e4m3fn as float8_e4m3fn,
    float8_e4m3fnuz as float8_e4m3fnuz,
    float8_e5m2 as float8_e5m2,
    float8_e5m2fnuz as float8_e5m2fnuz,
    int2 as int2,
    int4 as int4,
    uint2 as uint2,
    uint4 as uint4,
)
from headrace._src.base.namespace import public as _public
from headrace._src.data.optional import Optional as Optional

__getattr__, __dir__ = _public(__name__)

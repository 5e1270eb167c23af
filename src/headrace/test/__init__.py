"""A `TestCase` with assertions on tensors, gradient checks and benchmarks."""

from headrace._src.api.benchmark import Benchmark as Benchmark, benchmark_config as benchmark_config
from headrace._src.api.devices import (
    gpu_device_name as gpu_device_name,
    is_built_with_cuda as is_built_with_cuda,
    is_built_with_gpu_support as is_built_with_gpu_support,
    is_built_with_rocm as is_built_with_rocm,
    is_built_with_xla as is_built_with_xla,
    is_gpu_available as is_gpu_available,
)
from headrace._src.api.gradient_check import compute_gradient as compute_gradient
from headrace._src.api.proto_assertions import assert_equal_graph_def as assert_equal_graph_def
from headrace._src.api.testing import (
    TestCase as TestCase,
    disable_with_predicate as disable_with_predicate,
    main as main,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)

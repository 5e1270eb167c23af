"""Each .tflite operator, interpreted and compiled, against LiteRT."""

import copy

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT, OpResolverType

import headrace as tf
from headrace._src.lite import model
from tests.compiler.tiers import pinned
from tests.lite.cases import CASES
from tests.lite.models import run

CALLS = 3  # So that state carries over.


def with_output_shapes(described):
    """The table leaves them out, but XNNPACK reads them before LiteRT has worked them out."""
    described = copy.deepcopy(described)
    interpreter = tf.lite.Interpreter(model_content=model.write(described))
    interpreter.allocate_tensors()
    for detail in interpreter.get_output_details():
        described.subgraphs[0].tensors[detail["index"]].shape = detail["shape"].tolist()
    return model.write(described)


@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_operator(case):
    content = with_output_shapes(case.model)
    # XNNPACK cannot run a model with no inputs.
    kernels = (
        OpResolverType.AUTO if case.model.subgraphs[0].inputs else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    expected = run(LiteRT(model_content=content, experimental_op_resolver_type=kernels), CALLS)
    for tier in ("interpreter", "native"):
        with pinned(tier):
            results = run(tf.lite.Interpreter(model_content=content), CALLS)
        for got, wanted in zip(results, expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if got.dtype.kind in "fc":
                np.testing.assert_allclose(got, wanted, rtol=case.tolerance, atol=case.tolerance)
            elif case.steps:
                assert np.abs(got.astype(int) - wanted).max() <= case.steps
            else:
                np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", ["CONV_2D-int8-int32-0", "FULLY_CONNECTED-float32-0", "vocabulary"])
def test_details(name):
    (content,) = (with_output_shapes(case.model) for case in CASES if case.name == name)
    ours, theirs = tf.lite.Interpreter(model_content=content), LiteRT(model_content=content)
    for method in ("get_input_details", "get_output_details", "get_tensor_details"):
        np.testing.assert_equal(getattr(ours, method)(), getattr(theirs, method)())

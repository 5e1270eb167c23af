"""Every case of the op table, here and in TensorFlow: values, dtypes, gradients, static shapes and errors."""

import numpy as np
import pytest

import headrace
from tests.against_tensorflow.observe import Failure, observe
from tests.ops.table import TOLERANCE, all_cases

CASES = all_cases()
GRADIENT_TOLERANCE = 1e-5  # Some of TensorFlow's float64 gradients pass through float32 constants.


def compare_values(ours, theirs, least=1e-9):
    if [dtype for dtype, _ in ours] != [dtype for dtype, _ in theirs]:
        yield f"dtypes {[dtype for dtype, _ in ours]}, not {[dtype for dtype, _ in theirs]}"
        return
    for (dtype, got), (_, wanted) in zip(ours, theirs):
        tolerance = max(2 * TOLERANCE.get(dtype, 0), least)  # Each side may be a tolerance from the truth.
        if got.shape != wanted.shape:
            yield f"shape {got.shape}, not {wanted.shape}"
        elif "float" in dtype or "complex" in dtype:
            if not np.allclose(got.astype(complex), wanted.astype(complex), tolerance, tolerance, equal_nan=True):
                yield f"{got.ravel()[:12]}, not {wanted.ravel()[:12]}"
        elif not np.array_equal(got, wanted):
            yield f"{got.ravel()[:12]}, not {wanted.ravel()[:12]}"


def compare_shapes(ours, theirs):
    """We may know more than TensorFlow does, but never less or otherwise."""
    if [dtype for dtype, _ in ours] != [dtype for dtype, _ in theirs]:
        yield f"{ours}, not {theirs}"
    for (_, got), (_, wanted) in zip(ours, theirs):
        if not headrace.TensorShape(got).is_subtype_of(headrace.TensorShape(wanted)):
            yield f"{got}, not {wanted}"


def compare(what, ours, theirs, same, optional=False):
    """Yields each disagreement. With `optional`, it is none that we can do what TensorFlow cannot."""
    if isinstance(theirs, Failure):
        if not optional and not (isinstance(ours, Failure) and theirs.kinds[0] in ours.kinds):
            yield f"{what}: {ours if isinstance(ours, Failure) else 'no error'}, not {theirs}"
    elif isinstance(ours, Failure):
        yield f"{what}: {ours}, where TensorFlow raises nothing"
    else:
        yield from (f"{what}: {problem}" for problem in same(ours, theirs))


def disagreements(case, ours, theirs):
    yield from compare("values", ours["values"], theirs["values"], compare_values)
    if case.raises:
        # Either may notice while tracing what the other notices only when it runs.
        got, wanted = ours["shapes"]["nothing"], theirs["shapes"]["nothing"]
        if isinstance(got, Failure) and isinstance(wanted, Failure):
            yield from compare("tracing", got, wanted, None)
        return
    for order, (got, wanted) in enumerate(zip(ours["gradients"], theirs["gradients"]), 1):
        close = lambda a, b: compare_values(a, b, GRADIENT_TOLERANCE)
        yield from compare(f"gradient {order}", got, wanted, close, optional=True)
    for got, wanted in zip(ours["gradient kinds"] or (), theirs["gradient kinds"] or ()):
        if got != wanted and (got, wanted) != ("Tensor", "IndexedSlices"):  # A dense gradient serves every use.
            yield f"a gradient is {got}, not {wanted}"
    for erased, wanted in theirs["shapes"].items():
        yield from compare(f"shapes without {erased}", ours["shapes"][erased], wanted, compare_shapes, optional=True)


@pytest.mark.parametrize("case_name", CASES)
def test_case(case_name, observed):
    case = CASES[case_name]
    found = list(disagreements(case, observe(headrace, case), observed["cases"][case_name]))
    if found and case.differs:
        pytest.xfail(case.differs)
    if found:
        pytest.fail("\n".join(found), pytrace=False)

"""tf.test: a TestCase that compares tensors, and the function that runs tests."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import random
import re
import shutil
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._src.api.benchmark import run_benchmarks
from headrace._src.api.compat import GRAPH_DEF_VERSION
from headrace._src.api.devices import DeviceSpec, device, gpu_device_name
from headrace._src.api.proto_assertions import assert_protos_equal
from headrace._src.api.session import Session, get_default_session
from headrace._src.base import dtypes, errors, nest
from headrace._src.core.conversion import convert_to_tensor, to_array
from headrace._src.core.graph import building
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor

_SEED = 87654321


def _array(value: Any) -> np.ndarray:
    """Text is compared as bytes, which is what a string tensor holds."""
    if hasattr(type(value), "__tf_tensor__"):
        return np.asarray(convert_to_tensor(value))
    if isinstance(value, (list, tuple)):
        value = nest.map_structure(lambda x: _array(x) if hasattr(type(x), "__tf_tensor__") else x, value)
    array = np.asarray(value)
    return to_array(array)[0] if array.dtype.kind in "SU" else array


def _wide(value: Any) -> np.ndarray:
    array = _array(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _pairs(a: Any, b: Any, path: str = "") -> Iterator[tuple[np.ndarray, np.ndarray, str]]:
    """The matching arrays of two values that may be mappings, ragged tensors or uneven lists."""
    a, b = (x._asdict() if nest.is_namedtuple(x) else x.to_list() if hasattr(x, "row_splits") else x for x in (a, b))
    if isinstance(a, Mapping) or isinstance(b, Mapping):
        if not (isinstance(a, Mapping) and isinstance(b, Mapping) and set(a) == set(b)):
            raise AssertionError(f"Mismatched keys at {path or 'the top'}: {a!r} vs {b!r}")
        for key in a:
            yield from _pairs(a[key], b[key], f"{path}[{key!r}]")
        return
    try:
        x, y = _wide(a), _wide(b)
        even = not any(z.dtype == object and z.size and not isinstance(z.flat[0], bytes) and z.ndim for z in (x, y))
    except ValueError:
        even = False
    if even:
        yield x, y, path
        return
    if len(a) != len(b):
        raise AssertionError(f"Mismatched lengths at {path or 'the top'}: {len(a)} vs {len(b)}")
    for place, (first, second) in enumerate(zip(a, b)):
        yield from _pairs(first, second, f"{path}[{place}]")


def _placed(use_gpu: bool, force_gpu: bool) -> contextlib.AbstractContextManager[None]:
    """Where a test's session puts the ops that are made in it."""
    if force_gpu:
        return device(gpu_device_name() or "/device:GPU:0")
    return contextlib.nullcontext() if use_gpu else device("/device:CPU:0")


class TestCase(unittest.TestCase):
    """unittest's TestCase, with seeded randomness and assertions on tensors and nests of them."""

    def setUp(self) -> None:
        super().setUp()
        import headrace

        random.seed(_SEED)
        np.random.seed(_SEED)
        headrace.random.set_seed(_SEED)

    def get_temp_dir(self) -> str:
        """A folder for this test, removed when it ends."""
        if "_temp_dir" not in vars(self):
            self._temp_dir = tempfile.mkdtemp()
            self.addCleanup(shutil.rmtree, self._temp_dir, ignore_errors=True)
        return self._temp_dir

    def create_tempdir(self, name: str | None = None, cleanup: Any = None) -> Any:
        """A new folder, as a path that also has `full_path`. It is always removed when the test ends."""
        path = os.path.join(self.get_temp_dir(), name) if name else tempfile.mkdtemp(dir=self.get_temp_dir())
        os.makedirs(path, exist_ok=True)
        return _Path(path)

    def create_tempfile(
        self, file_path: str | None = None, content: str | bytes | None = None, mode: str = "w",
        encoding: str = "utf8", errors: str = "strict", cleanup: Any = None,
    ) -> Any:  # fmt: skip
        """A new file, as a path that also has `full_path`."""
        path = os.path.join(self.get_temp_dir() if file_path else self.create_tempdir(), file_path or "file")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, mode[0] + "b") as file:
            file.write(content.encode(encoding, errors) if isinstance(content, str) else content or b"")
        return _Path(path)

    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of tensors and variables. A composite keeps its class."""
        if callable(tensors):
            return self.evaluate(tensors())
        if state.graph is not None:
            return (get_default_session() or self._cached()).run(tensors)
        return nest.map_structure(lambda x: x.numpy() if hasattr(type(x), "__tf_tensor__") else x, tensors)

    @contextlib.contextmanager
    def session(self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False) -> Any:
        """A new session, as the default one. In eager code it only evaluates."""
        eager = state.graph is None and graph is None
        if eager:
            yield _EagerSession(self)
            return
        with Session(graph=graph, config=config) as session, _placed(use_gpu, force_gpu):
            yield session

    @contextlib.contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Any:
        """Like `session`, but each call in a test gives the same one for a graph."""
        if state.graph is None and graph is None:
            yield _EagerSession(self)
            return
        with building(graph or state.graph), self._cached().as_default() as session, _placed(use_gpu, force_gpu):
            yield session

    def _cached(self) -> Session:
        sessions = vars(self).setdefault("_sessions", {})
        if state.graph not in sessions:
            sessions[state.graph] = Session()
            self.addCleanup(sessions[state.graph].close)
        return sessions[state.graph]

    def _compare(self, a: Any, b: Any, same: Callable[[Any, Any], Any], what: str, msg: Any) -> None:
        for x, y, path in _pairs(a, b):
            if x.shape != y.shape:
                self.fail(f"Shape mismatch{path}: expected {x.shape}, got {y.shape}. {msg or ''}")
            wrong = ~np.asarray(same(x, y), bool)
            if wrong.any():
                self.fail(
                    f"{what}{path}: {wrong.sum()} of {wrong.size} elements differ, first at "
                    f"{np.argwhere(wrong)[:5].tolist()}\n lhs = {x[wrong][:5]}\n rhs = {y[wrong][:5]}\n{msg or ''}"
                )

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self._compare(a, b, lambda x, y: (x == y) | (x != x) & (y != y), "Arrays are not equal", msg)

    def assertAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        def close(x: Any, y: Any) -> Any:
            return x == y if x.dtype == object else np.isclose(x, y, rtol, atol, equal_nan=True)

        self._compare(a, b, close, f"Not equal to tolerance rtol={rtol}, atol={atol}", msg)

    def assertAllCloseAccordingToType(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, float_rtol: float = 1e-6,
        float_atol: float = 1e-6, half_rtol: float = 1e-3, half_atol: float = 1e-3, bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2, msg: Any = None,
    ) -> None:  # fmt: skip
        by_type = {
            "float32": (float_rtol, float_atol), "complex64": (float_rtol, float_atol),
            "float16": (half_rtol, half_atol), "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }  # fmt: skip
        limits = [(rtol, atol), *(by_type.get(_array(x).dtype.name, (0, 0)) for x in (a, b))]
        self.assertAllClose(a, b, max(r for r, _ in limits), max(t for _, t in limits), msg)

    def _refute(self, check: Callable[[], None], message: str) -> None:
        try:
            check()
        except AssertionError:
            return
        self.fail(message)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self._refute(lambda: self.assertAllEqual(a, b), f"The two values are equal at all elements. {msg or ''}")

    def assertNotAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        message = f"The two values are close at all elements. {msg or ''}"
        self._refute(lambda: self.assertAllClose(a, b, rtol, atol), message)

    def _all(self, flags: Any, values: np.ndarray, wanted: str) -> None:
        if not np.all(flags):
            self.fail(f"{np.sum(~flags)} element(s) are not {wanted}: {values[~flags][:10]}")

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        self._all(_wide(a) > _wide(comparison_target), _wide(a), f"greater than {comparison_target}")

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        self._all(_wide(a) >= _wide(comparison_target), _wide(a), f"at least {comparison_target}")

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        self._all(_wide(a) < _wide(comparison_target), _wide(a), f"less than {comparison_target}")

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        self._all(_wide(a) <= _wide(comparison_target), _wide(a), f"at most {comparison_target}")

    def assertAllInRange(
        self, target: Any, lower_bound: Any, upper_bound: Any, open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:  # fmt: skip
        (self.assertAllGreater if open_lower_bound else self.assertAllGreaterEqual)(target, lower_bound)
        (self.assertAllLess if open_upper_bound else self.assertAllLessEqual)(target, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        self._all(np.isin(_array(target), _array(list(expected_set))), _array(target), f"in {expected_set}")

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        self.assertTrue(f1 == f2 or abs(f1 - f2) <= err, f"{f1} != {f2} +/- {err} {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        self.assertAllClose(farray1, farray2, 0, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        self.assertLess(np.linalg.norm(_wide(ndarray1) - _wide(ndarray2)), err, msg)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        self.assertEqual(dtypes.as_dtype(_array(target).dtype), dtypes.as_dtype(expected_dtype))

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        if not all(isinstance(x, (np.ndarray, np.generic, Tensor)) for x in (input_a, input_b)):
            raise TypeError(f"Both inputs must be arrays or tensors, but are {type(input_a)} and {type(input_b)}.")
        self.assertEqual(tuple(input_a.shape), tuple(input_b.shape), msg)

    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:  # type: ignore[override]
        self.assertCountEqual(a.keys(), b.keys(), msg)
        for key in a:
            arrays = any(hasattr(x[key], "__array__") for x in (a, b))
            (self.assertAllEqual if arrays else self.assertEqual)(a[key], b[key], msg)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(self, exception_type: Any, expected_err_re_or_predicate: Any) -> Iterator[None]:
        with self.assertRaises(exception_type) as caught:
            yield
        wanted, error = expected_err_re_or_predicate, caught.exception
        self.assertTrue(wanted(error) if callable(wanted) else re.search(wanted, str(error)), f"Unexpected: {error}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        return self.assertRaisesWithPredicateMatch(errors.OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(self, exception_type: Any = errors.InvalidArgumentError) -> Any:
        return self.assertRaisesWithPredicateMatch(exception_type, "Incompatible shapes|Dimensions must be equal")

    def assertRaisesWithLiteralMatch(self, expected_exception: Any, expected_exception_message: str, *call: Any) -> Any:
        return self.assertRaisesRegex(expected_exception, rf"\A{re.escape(expected_exception_message)}\Z", *call)

    def assertProtoEquals(
        self, expected_message_maybe_ascii: Any, validate_message: Any, msg: Any = None,
        relative_tolerance: float | None = None,
    ) -> None:  # fmt: skip
        assert_protos_equal(expected_message_maybe_ascii, validate_message, msg, relative_tolerance)

    def assertProtoEqualsVersion(
        self, expected: str, actual: Any, producer: int = GRAPH_DEF_VERSION, min_consumer: int = 0, msg: Any = None
    ) -> None:
        versions = f"versions {{ producer: {producer} min_consumer: {min_consumer} }}"
        self.assertProtoEquals(f"{versions} {expected}", actual, msg)

    def assertDeviceEqual(self, device1: Any, device2: Any, msg: Any = None) -> None:
        first, second = (x if hasattr(x, "job") else DeviceSpec.from_string(x or "") for x in (device1, device2))
        self.assertEqual(first.to_string(), second.to_string(), msg)

    def assertRegexMatch(self, actual_str: Any, regexes: Sequence[Any], message: Any = None) -> None:
        self.assertTrue(any(re.search(each, actual_str, re.MULTILINE) for each in regexes), message or actual_str)

    def assertContainsInOrder(self, strings: Any, target: str, msg: Any = None) -> None:
        pieces = [strings] if isinstance(strings, str) else strings
        self.assertRegex(target, "(?s)" + ".*".join(re.escape(str(piece)) for piece in pieces), msg)

    def assertContainsSubsequence(self, container: Any, subsequence: Any, msg: Any = None) -> None:
        rest = iter(container)
        self.assertTrue(all(item in rest for item in subsequence), msg or f"{subsequence} is not in {container}")

    def assertNoCommonElements(self, expected_seq: Any, actual_seq: Any, msg: Any = None) -> None:
        self.assertEqual(set(expected_seq) & set(actual_seq), set(), msg)

    def assertJsonEqual(self, first: str, second: str, msg: Any = None) -> None:
        self.assertEqual(json.loads(first), json.loads(second), msg)

    def assertLen(self, container: Any, expected_len: int, msg: Any = None) -> None:
        self.assertEqual(len(container), expected_len, msg)

    def assertEmpty(self, container: Any, msg: Any = None) -> None:
        self.assertLen(container, 0, msg)

    def assertNotEmpty(self, container: Any, msg: Any = None) -> None:
        self.assertGreater(len(container), 0, msg)

    def assertBetween(self, value: Any, minv: Any, maxv: Any, msg: Any = None) -> None:
        self.assertTrue(minv <= value <= maxv, msg or f"{value!r} is not between {minv!r} and {maxv!r}")

    def assertStartsWith(self, actual: str, expected_start: str, msg: Any = None) -> None:
        self.assertEqual(actual[: len(expected_start)], expected_start, msg)

    def assertEndsWith(self, actual: str, expected_end: str, msg: Any = None) -> None:
        self.assertEqual(actual[len(actual) - len(expected_end) :], expected_end, msg)

    def assertSameElements(self, expected_seq: Any, actual_seq: Any, msg: Any = None) -> None:
        self.assertEqual(set(expected_seq), set(actual_seq), msg)

    def assertContainsSubset(self, expected_subset: Any, actual_set: Any, msg: Any = None) -> None:
        self.assertEqual(set(expected_subset) - set(actual_set), set(), msg)

    def assertSequenceAlmostEqual(
        self, expected_seq: Any, actual_seq: Any, places: Any = None, msg: Any = None, delta: Any = None
    ) -> None:
        self.assertLen(actual_seq, len(expected_seq), msg)
        for first, second in zip(expected_seq, actual_seq):
            self.assertAlmostEqual(first, second, places, msg, delta)

    assertItemsEqual = unittest.TestCase.assertCountEqual


class _Path(str):
    @property
    def full_path(self) -> str:
        return str(self)


class _EagerSession:
    def __init__(self, case: TestCase) -> None:
        self._case = case

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        if feed_dict:
            raise RuntimeError("feed_dict is not supported when eager execution is enabled.")
        return self._case.evaluate(fetches)


def main(argv: list[str] | None = None) -> Any:
    """Runs the tests of the main module, or with `--benchmark_filter=PATTERN` its benchmarks."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--benchmark_filter", "--benchmarks")
    if (pattern := parser.parse_known_args((argv or sys.argv)[1:])[0].benchmark_filter) is not None:
        return run_benchmarks(pattern)
    return unittest.main(argv=argv)


def disable_with_predicate(pred: Callable[[], bool], skip_message: str) -> Callable[..., Any]:
    """Decorates a test method that is skipped if `pred()` is true when it runs."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def guarded(self: unittest.TestCase, *args: Any, **kwargs: Any) -> Any:
            return self.skipTest(skip_message) if pred() else method(self, *args, **kwargs)

        return guarded

    return decorate

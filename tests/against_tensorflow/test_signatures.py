"""Our ops against TensorFlow's OpDefs, and our public functions against its signatures."""

from itertools import takewhile

import numpy as np
import pytest

import headrace
from headrace._src.base import dtypes
from headrace._src.core import registry
from tools import public_api

KINDS = {
    "bool": "bool", "int": "int", "float": "float", "str": "string", "bytes": "string", "DType": "type",
    "Shape": "shape", "Ints": "list(int)", "Floats": "list(float)", "Strings": "list(string)",
    "ByteStrings": "list(string)", "DTypes": "list(type)", "Shapes": "list(shape)",
}  # fmt: skip
EVERYDAY = {dtype.name for dtype in (*dtypes.NUMBERS, dtypes.bool, dtypes.string)}
FEWER_DTYPES = ("ClipByValue", "ResourceScatterNdAdd", "ResourceScatterNdSub")  # No complex clipping or boolean sums.
UNLIKE_METHODS = (
    "RowPartition.__init__",  # Private in both.
    "Graph.as_graph_def",  # Its last argument picks among TensorFlow's own bindings.
    "TraceType.cast",  # Takes `casting_context`, as TensorFlow's specs do.
    "TestCase.fail",  # unittest's own, where TensorFlow has absl's.
    "Identity.add_to_tensor",  # These operators take `x`, like the rest, where TensorFlow's call it `mat`.
    "Zeros.add_to_tensor",
    "TensorArraySpec.is_compatible_with",  # Takes `spec_or_value`, like every other spec.
)


def plain(attr):
    """An attr's default, in the form in which TensorFlow's are observed."""
    if attr.default is registry.REQUIRED:
        return None
    forms = {"type": lambda x: x.name, "shape": lambda x: str(headrace.TensorShape(x)), "float": np.float32}
    kind, value = KINDS[attr.kind], attr.normalize(attr.default)
    form = forms.get(kind.removeprefix("list(").removesuffix(")"), lambda x: x.decode() if type(x) is bytes else x)
    if value is None and kind != "shape":
        return None
    return list(map(form, value)) if kind.startswith("list") else form(value)


def op_problems(ours, theirs):
    if theirs is None:
        yield "TensorFlow has no such op"
        return
    for side in ("inputs", "outputs"):
        if (got := [(arg.name, arg.type, arg.count) for arg in getattr(ours, side)]) != theirs[side]:
            yield f"{side} {got}, not {theirs[side]}"
    inferred = {name for arg in ours.inputs for name in (arg.type, arg.count)}
    if missing := set(theirs["attrs"]) - inferred - {attr.name for attr in ours.attrs}:
        yield f"lacks the attrs {sorted(missing)}"
    for name, allowed in ours.allowed.items() if ours.name not in FEWER_DTYPES else ():
        if refused := (theirs["dtypes"][name] & EVERYDAY) - {dtype.name for dtype in allowed}:
            yield f"{name} cannot be {sorted(refused)}, which TensorFlow has kernels for"
    for attr in ours.attrs:
        if attr.name not in theirs["attrs"]:
            yield f"TensorFlow has no attr {attr.name}"
        elif theirs["attrs"][attr.name] == ("shape", None) and attr.kind == "Shape":
            continue  # None is both an unknown shape and a missing attr, so an op that takes one must default to it.
        elif attr.kind in KINDS and (got := (KINDS[attr.kind], plain(attr))) != theirs["attrs"][attr.name]:
            yield f"{attr.name} is {got}, not {theirs['attrs'][attr.name]}"


def report(problems):
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_ops_match_their_opdefs(observed):
    report([f"{op.name}: {text}" for op in registry.all_ops() for text in op_problems(op, observed["ops"][op.name])])


def test_only_tensorflows_names_are_public(observed):
    extra = public_api.describe(headrace).keys() - observed["api"].keys()
    extra = {path for path in extra if not path.startswith("tf.tools.")}  # The one namespace that is ours alone.
    report(sorted(path for path in extra if ".raw_ops." not in path or not observed["ops"][path.rpartition(".")[2]]))


def test_functions_have_tensorflows_signatures(observed):
    def text(parameters):
        return ", ".join(name if default == "<required>" else f"{name}={default!r}" for name, default in parameters)

    problems = []
    for path, ours in public_api.describe(headrace).items():
        theirs = observed["api"].get(path)
        if ours is None or theirs is None:
            continue
        if path.startswith("tf.raw_ops."):  # Keywords only; the OpDefs hold the defaults.
            ours, theirs = (sorted([name, "<required>"] for name, _ in each) for each in (ours, theirs))
        if ours != theirs and theirs[-1:] != [["**", "<required>"]]:  # We may spell out the keywords it takes.
            problems.append(f"{path}({text(ours)}), not ({text(theirs)})")
    report(problems)


def unlike_arguments(described, observed):
    """Yields each function that does not take TensorFlow's arguments by their names and in their order."""
    for path, ours in described.items():
        if ours is not None and observed.get(path) is not None:
            got, wanted = (list(takewhile(str.isidentifier, dict(each))) for each in (ours, observed[path]))
            if got[: len(wanted)] != (wanted[: len(got)] if len(got) < len(ours) else wanted):
                yield f"{path}({', '.join(got)}), not ({', '.join(wanted)})"


def test_methods_take_tensorflows_arguments(observed):
    members = public_api.describe_members(headrace)
    methods = {path: listed for path, listed in members.items() if not path.endswith(UNLIKE_METHODS)}
    report(list(unlike_arguments(methods, observed["members"])))


def test_old_functions_take_tensorflows_arguments(observed):
    paths = [path for path in observed["api"] if path.startswith("tf.compat.v1.") and ".raw_ops." not in path]
    found = {path: public_api.resolve(headrace, path) for path in paths if public_api.has(headrace, path)}
    report(list(unlike_arguments({path: public_api.parameters(x) for path, x in found.items()}, observed["api"])))

"""Our ops against TensorFlow's OpDefs, and our public functions against its signatures."""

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
    for name, allowed in ours.allowed.items():
        if refused := (theirs["dtypes"][name] & EVERYDAY) - {dtype.name for dtype in allowed}:
            yield f"{name} cannot be {sorted(refused)}, which TensorFlow has kernels for"
    for attr in ours.attrs:
        if attr.name not in theirs["attrs"]:
            yield f"TensorFlow has no attr {attr.name}"
        elif attr.kind in KINDS and (got := (KINDS[attr.kind], plain(attr))) != theirs["attrs"][attr.name]:
            yield f"{attr.name} is {got}, not {theirs['attrs'][attr.name]}"


def report(problems):
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_ops_match_their_opdefs(observed):
    report([f"{op.name}: {text}" for op in registry.all_ops() for text in op_problems(op, observed["ops"][op.name])])


def test_only_tensorflows_names_are_public(observed):
    extra = public_api.describe(headrace).keys() - observed["api"].keys()
    report(sorted(path for path in extra if ".raw_ops." not in path or not observed["ops"][path.rpartition(".")[2]]))


@pytest.mark.parametrize(("describe", "part"), [(public_api.describe, "api"), (public_api.describe_members, "members")])
def test_functions_have_tensorflows_signatures(describe, part, observed):
    def text(parameters):
        return ", ".join(name if default == "<required>" else f"{name}={default!r}" for name, default in parameters)

    problems = []
    for path, ours in describe(headrace).items():
        theirs = observed[part].get(path)
        if ours is None or theirs is None:
            continue
        if path.startswith(("tf.raw_ops.", "tf.compat.v1.raw_ops.")):  # Keywords only; the OpDefs hold the defaults.
            ours, theirs = (sorted([name, "<required>"] for name, _ in each) for each in (ours, theirs))
        if ours != theirs and theirs[-1:] != [["**", "<required>"]]:  # We may spell out the keywords it takes.
            problems.append(f"{path}({text(ours)}), not ({text(theirs)})")
    report(problems)

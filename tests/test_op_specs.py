"""The text that defines a custom op, and the attrs that follow from a node's inputs."""

import pytest

import headrace as tf
from headrace._src.capi import calls, catalog, declarations, signatures, specs
from headrace._src.capi.libraries import function_name
from headrace._src.protos.graph import NodeDef

FLOAT, INT = int(tf.float32), int(tf.int32)


def test_specs_give_an_op_def():
    attrs = [
        "N: int",
        "T: {realnumbertype, bool} = DT_INT32",
        "modes: list({'a', \"b\"}) >= 1 = ['b']",
        "s: shape = {}",
    ]
    op = specs.parse("Joined", ["xs: N*T", "axis : int32"], ["y: Ref( T )"], attrs)
    assert [(x.number_attr, x.type_attr, x.type) for x in op.input_arg] == [("N", "T", 0), ("", "", INT)]
    assert op.output_arg[0].is_ref
    assert [(x.type, x.minimum) for x in op.attr] == [("int", 1), ("type", 0), ("list(string)", 1), ("shape", 0)]
    assert {FLOAT, int(tf.bool)} < set(op.attr[1].allowed_values.list.type)
    assert op.attr[2].default_value.list.s == [b"b"]
    node = NodeDef()
    assert signatures.complete(node, op, [FLOAT, FLOAT, FLOAT, INT]) == [FLOAT + signatures.REFERENCE]
    assert (node.attr["N"].i, node.attr["modes"].list.s) == (3, [b"b"])
    with pytest.raises(ValueError, match="Input 1 was passed int32, incompatible with expected float"):
        signatures.complete(NodeDef(), op, [FLOAT, INT, INT])


@pytest.mark.parametrize(
    "inputs, attrs, words",
    [
        (["X: float"], [], "lower-case"),
        (["x: T"], [], "neither a type nor a type attr"),
        (["x: N * float"], ["N: float"], "not an int attr"),
        ([], ["a: integer"], "not a type or a kind"),
        ([], ["a: int >= 2 = 1"], "at least 2"),
        ([], ["a: {'x'} = 'y'"], "not an allowed value"),
        ([], ["a: int = many"], "a: int = many"),
        (["a: float"], ["a: int"], "Duplicate name 'a'"),
    ],
)
def test_a_bad_spec_is_named(inputs, attrs, words):
    with pytest.raises(ValueError, match=words):
        specs.parse("Bad", inputs, [], attrs)


def test_function_names():
    names = "ZeroOut", "Conv2DBackprop", "XMLToText", "AddV2", "Project>Op", "If"
    assert list(map(function_name, names)) == [
        "zero_out",
        "conv2d_backprop",
        "xml_to_text",
        "add_v2",
        "project_op",
        "_if",
    ]


def test_every_op_has_a_signature_and_every_implementation_fits_its_declaration():
    assert all(signatures.find(name).name == name for name in catalog._op_names())
    built = [x for x in declarations.declared() if calls.implementation(x.name)]
    assert len(built) > 350 and all(map(calls._prepare, built))

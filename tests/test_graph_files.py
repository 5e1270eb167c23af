"""GraphDefs and meta graphs, in and out."""

import codecs
import random

import numpy as np
import pytest
from google.protobuf import text_format

import headrace as tf
from headrace._src.formats.graphs.rewriting import convert_variables_to_constants_v2

v1 = tf.compat.v1


def attr(value):
    if isinstance(value, tf.DType):
        return {"type": int(value)}
    if isinstance(value, tf.TensorShape):
        return {"shape": {"dim": [{"size": size} for size in value]}}
    if isinstance(value, str):
        return {"s": value.encode()}
    return value if isinstance(value, dict) else {"b": value}


def node(name, op, *inputs, **attrs):
    return v1.NodeDef(name=name, op=op, input=inputs, attr={key: attr(value) for key, value in attrs.items()})


def const(name, value, *controls):
    proto = tf.make_tensor_proto(value)
    return node(name, "Const", *controls, dtype=tf.as_dtype(proto.dtype), value={"tensor": proto})


def fed(name, dtype=tf.float32):
    return node(name, "Placeholder", dtype=dtype)


def variable(name, value):
    shape = tf.TensorShape(np.shape(value))
    return [
        node(name, "VariableV2", dtype=tf.float32, shape=shape),
        const(f"{name}/start", value),
        node(f"{name}/Assign", "Assign", name, f"{name}/start"),
    ]


def frame(name, starts, invariants, test, results):
    """A TensorFlow 1 loop. `test` sees `name/v/merge`, the body `name/v`, and the rest of the graph `name/v/exit`."""
    nodes = [node(f"{name}/{x}", "Enter", x, frame_name=name, is_constant=True) for x in invariants]
    nodes.append(node(f"{name}/cond", "LoopCond", test))
    for (key, start), result in zip(starts.items(), results):
        at = f"{name}/{key}"
        nodes += [
            node(f"{at}/enter", "Enter", start, frame_name=name),
            node(f"{at}/merge", "Merge", f"{at}/enter", f"{at}/next"),
            node(f"{at}/switch", "Switch", f"{at}/merge", f"{name}/cond"),
            node(at, "Identity", f"{at}/switch:1"),
            node(f"{at}/next", "NextIteration", result),
            node(f"{at}/exit", "Exit", f"{at}/switch"),
        ]
    return nodes


def session_of(*nodes, **fields):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef(node=nodes, **fields), name="")
    return v1.Session(graph=graph)


def looping_graph():
    """Collects `x`, doubling it on even steps and adding one on odd ones."""
    body = [
        node("w/test", "Less", "w/i/merge", "w/n"),
        const("w/one", 1, "^w/i"),
        const("w/two", 2, "^w/i"),
        node("w/more", "AddV2", "w/i", "w/one"),
        node("w/odd", "FloorMod", "w/i", "w/two"),
        node("w/pred", "Cast", "w/odd", DstT=tf.bool),
        node("w/pick", "Switch", "w/x", "w/pred"),
        node("w/doubled", "AddV2", "w/pick", "w/pick"),
        node("w/pivot", "Identity", "w/pick:1"),
        const("w/unit", 1.0, "^w/pivot"),
        node("w/raised", "AddV2", "w/pick:1", "w/unit"),
        node("w/either", "Merge", "w/doubled", "w/raised"),
        node("w/written", "TensorArrayWriteV3", "w/array", "w/i", "w/either", "w/flow"),
    ]
    starts = {"i": "zero", "x": "x", "flow": "array:1"}
    return [
        node("all", "TensorArrayGatherV3", "array", "range", "w/flow/exit", dtype=tf.float32),
        *frame("w", starts, ["n", "array"], "w/test", ["w/more", "w/either", "w/written"]),
        *body,
        *(fed("x"), fed("n", tf.int32), const("zero", 0), const("one", 1), node("range", "Range", "zero", "n", "one")),
        node("array", "TensorArrayV3", "n", dtype=tf.float32),
    ]


@pytest.mark.parametrize("with_gradient_array", [False, True])
def test_frames_and_switches_are_raised(with_gradient_array):
    extra = [node("unused", "TensorArrayGradV3", "array", "w/flow/exit", source="g")] * with_gradient_array
    session = session_of(*looping_graph(), *extra)
    for _ in range(4):
        np.testing.assert_array_equal(session.run("all:0", {"x:0": 1.0, "n:0": 4}), [2, 3, 6, 7])
    types = {op.type for op in session.graph.get_operations()}
    assert ("TensorArrayV3" in types) == with_gradient_array and not types & {"Merge", "Switch", "Enter"}
    again = session_of(*(exported := session.graph.as_graph_def()).node, library=exported.library)
    assert again.run("w/x/exit:0", {"x:0": 2.0, "n:0": 3}) == 10


def test_a_raised_loop_has_a_gradient():
    with session_of(*looping_graph()) as session:
        (slope,) = tf.gradients(session.graph.get_tensor_by_name("all:0"), session.graph.get_tensor_by_name("x:0"))
        assert session.run(slope, {"x:0": 1.0, "n:0": 4}) == 12


def test_tensor_array_resources_and_stacks():
    float_array = {"dtype": tf.float32}
    session = session_of(
        *(const("two", 2), const("zero", 0), const("both", [0, 1]), const("rows", [[1.0], [2.0]]), const("row", [5.0])),
        node("a", "TensorArrayV3", "two", **float_array),
        node("filled", "TensorArrayScatterV3", "a", "both", "rows", "a:1"),
        node("g", "TensorArrayGradV3", "a", "filled", source="g"),
        node("once", "TensorArrayWriteV3", "g", "zero", "row", "g:1"),
        node("twice", "TensorArrayWriteV3", "g", "zero", "row", "once"),
        node("summed", "TensorArrayConcatV3", "g", "twice", **float_array),
        node("again", "TensorArrayWriteV3", "a", "zero", "row", "filled"),
        const("lengths", np.array([0, 2])),
        node("cut", "TensorArraySplitV3", "a", "rows", "lengths", "a:1"),
        node("first", "TensorArrayReadV3", "a", "zero", "cut", **float_array),
        node("size", "TensorArraySizeV3", "a", "cut"),
        node("closed", "TensorArrayCloseV3", "a", "^first"),
        node("stack", "StackV2", "two", elem_type=tf.float32),
        node("push", "StackPushV2", "stack", "row"),
        node("pop", "StackPopV2", "stack", "^push", elem_type=tf.float32),
        node("empty", "StackPopV2", "stack", "^pop", elem_type=tf.float32),
    )
    assert [x.tolist() for x in session.run(["summed:0", "pop:0"])] == [[10, 0], [5]]
    first, size, _ = session.run(["first:0", "size:0", "closed"])
    assert first.shape == (0, 1) and size == 2
    for name, message in (("again", "already been written"), ("empty", "empty")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            session.run(name)


def test_a_fetch_runs_only_its_own_part_of_a_branch():
    session = session_of(
        *variable("v", 0.0),
        *(fed("p", tf.bool), const("one", 1.0), node("s", "Switch", "one", "p"), node("r", "RefSwitch", "v", "p")),
        node("shared", "Exp", "s:1"),
        node("bump", "AssignAdd", "r:1", "shared"),
        node("pure", "Merge", "s", "shared"),
        node("effect", "Merge", "bump", "s"),
    )
    session.run("v/Assign")
    assert session.run(["pure:0", "pure:1"], {"p:0": True}) == [pytest.approx(np.e), 1]
    assert session.run(["effect:0", "effect:1"], {"p:0": False}) == [1, 1] and session.run("v:0") == 0
    assert session.run("effect:0", {"p:0": True}) == session.run("v:0") == pytest.approx(np.e)


def test_reference_variables():
    session = session_of(
        *variable("v", [1.0, 2.0]),
        *(const("at", [1]), const("ten", [10.0]), const("rate", 0.5), node("ready", "IsVariableInitialized", "v")),
        node("scatter", "ScatterAdd", "v", "at", "ten"),
        node("descend", "ApplyGradientDescent", "v", "rate", "v/start", use_locking=True),
        node("after", "Identity", "v", "^scatter"),
    )
    assert not session.run("ready:0")
    with pytest.raises(tf.errors.FailedPreconditionError, match="v"):
        session.run("v:0")
    session.run("v/Assign")
    assert [session.run(name).tolist() for name in ("after:0", "descend:0")] == [[1, 12], [0.5, 11]]


def test_older_ops(capsys):
    table = node("table", "HashTable", key_dtype=tf.string, value_dtype=tf.int32)
    session = session_of(
        *(
            table,
            const("keys", ["a"]),
            const("values", [3]),
            const("none", -1),
            const("x", [[[[4.0]]]]),
            const("s", [4.0]),
        ),
        node("fill", "InitializeTable", "table", "keys", "values"),
        node("find", "LookupTableFind", "table", "keys", "none", "^fill"),
        node("print", "Print", "find", "keys", message="seen "),
        node(
            "norm",
            "BatchNormWithGlobalNormalization",
            "x",
            *"ssss",
            variance_epsilon={"f": 0},
            scale_after_normalization=True,
        ),
    )
    assert [x.item() for x in session.run(["print:0", "norm:0"])] == [3, 4]
    assert capsys.readouterr().err == "seen [a]\n"


def test_an_op_that_we_lack_fails_only_if_it_runs():
    nodes = fed("x"), node("odd", "Levitate", "x", height="high"), node("y", "Neg", "odd:1", T=tf.int32)
    session = session_of(*nodes, node("z", "Neg", "x"))
    assert session.run(["z:0", "y:0"], {"x:0": 1.0, "odd:1": 5}) == [-1, -5]
    with pytest.raises(tf.errors.UnimplementedError, match="Levitate"):
        session.run("y:0", {"x:0": 1.0})
    assert session.graph.get_operation_by_name("odd").node_def == nodes[1]
    with pytest.raises(tf.errors.UnimplementedError, match="sideways"):
        session_of(const("x", 1.0), node("y", "Neg", "x", sideways=True)).run("y:0")


def test_fused_cells_are_built_from_plain_ops():
    x, h, w = (np.sin(np.arange(np.prod(shape), dtype="f")).reshape(shape) for shape in ((2, 1, 1), (1, 1), (2, 4)))
    session = session_of(
        *(const("x", x), const("h", h + 1), const("w", w), const("none", [0.0]), const("b", [0.0] * 4)),
        const("length", np.int64(1)),
        node("lstm", "BlockLSTM", "length", "x", "h", "h", "w", "none", "none", "none", "b"),
    )
    i, candidate, f, o = w[1]
    sigmoid = lambda x: 1 / (1 + np.exp(-x))
    expected = sigmoid(o) * np.tanh(sigmoid(i) * np.tanh(candidate) + sigmoid(f + 1))
    np.testing.assert_allclose(session.run("lstm:6").ravel(), [expected, 0], rtol=1e-5)


def test_names_input_map_and_return_elements():
    graph_def = v1.GraphDef(node=[fed("x"), node("y", "Square", "x")])
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def)
        y, op = tf.graph_util.import_graph_def(graph_def, {"x": 3.0}, ["y:0", "y"])
        assert (y.name, op, session.run(y)) == ("import_1/y:0", y.op, 9)
        for bad in ({"input_map": {"q:0": y}}, {"input_map": {"x:0": 1}}, {"return_elements": ["y:1"]}):
            with pytest.raises(ValueError):
                tf.import_graph_def(graph_def, **bad)
        with pytest.raises(TypeError, match="GraphDef"):
            tf.import_graph_def(b"")
    assert tf.function(lambda x: tf.import_graph_def(graph_def, {"x:0": x}, ["y:0"])[0])(tf.constant(4.0)) == 16


@pytest.mark.parametrize(
    "nodes, message",
    [
        ([fed("x"), fed("x")], "not unique"),
        ([node("y", "Neg", "x")], "Unknown input node 'x'"),
        ([node("a", "Neg", "b"), node("b", "Neg", "a")], "cycle"),
        ([fed("x"), node("y", "Neg", "x:1")], "x:1"),
        ([fed("x"), node("y", "Neg", "x", "x")], "takes 1 inputs"),
        ([fed("x"), node("y", "Neg", "x", T=tf.int32)], "incompatible with expected int32"),
        (
            [
                node(
                    "c",
                    "Const",
                    dtype=tf.float32,
                    value={"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 1 << 50}]}}},
                )
            ],
            "limit",
        ),
    ],
)
def test_bad_graphs(nodes, message):
    with pytest.raises(ValueError, match=message):
        session_of(*nodes)


def calling(name, callee, count=1):
    calls = [node(f"call{i}", callee, f"call{i - 1}:y:0" if i else "x") for i in range(count)]
    signature = {"name": name, "input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
    return {"signature": signature, "node_def": calls, "ret": {"y": f"call{count - 1}:y:0"}}


def test_calls_are_inlined_within_limits():
    def run(*functions):
        return session_of(const("x", 2.0), node("y", "f0", "x"), library={"function": functions}).run("y:0")

    assert run(calling("f0", "f1", 2), calling("f1", "Square")) == 16
    with pytest.raises(tf.errors.UnimplementedError, match="recursive"):
        run(calling("f0", "f0"))
    for depth, count in ((100, 1), (40, 2)):
        with pytest.raises(ValueError, match="over the limits"):
            run(*(calling(f"f{i}", f"f{i + 1}", count) for i in range(depth)))
    with pytest.raises(ValueError, match="min consumer"):
        session_of(versions={"min_consumer": 1 << 20})


def test_a_long_chain_in_any_order():
    chain = [node(f"n{i + 1}", "Neg", f"n{i}") for i in reversed(range(3001))]
    graph = session_of(*chain, fed("n0")).graph
    assert [op.name for op in graph.get_operations()] == [f"n{i}" for i in range(3002)]


def test_export_keeps_the_order_of_effects():
    v = tf.Variable(1.0)

    @tf.function
    def step():
        before = v.read_value()
        v.assign(2.0)
        return before + tf.cond(v > 0, lambda: v + 1, lambda: v - 1)

    graph = step.get_concrete_function().graph
    graph_def = graph.as_graph_def(add_shapes=True)
    first, assign, second = (x for x in graph_def.node if "Variable" in x.op)
    assert f"^{first.name}" in assign.input and f"^{assign.name}" in second.input
    assert {name for x in graph_def.node for name in x.attr if name[0] == "_"} == {"_output_shapes"}
    names = [f.signature.name for each in (graph_def, graph.as_graph_def()) for f in each.library.function]
    assert len(set(names)) == 4
    op = graph.get_operation_by_name(assign.name)
    assert op.node_def.attr["dtype"].type == 1 and [x.name for x in op.op_def.input_arg] == ["resource", "value"]


def test_freezing_and_cutting():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [], "x"), tf.Variable([2.0, 3.0], name="w")
        y = tf.while_loop(lambda y: y < 50, lambda y: [y * w[0] + tf.gather(w, 1)], [x])[0]
        tf.identity(tf.debugging.check_numerics(y, "bad"), "y")
        session.run(w.initializer)
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    bare = v1.graph_util.remove_training_nodes(frozen)
    assert "Variable" not in str([x.op for x in frozen.node]) and "CheckNumerics" not in [x.op for x in bare.node]
    assert session_of(*bare.node, library=bare.library).run("y:0", {"x:0": 1.0}) == 61
    assert [x.name for x in v1.graph_util.extract_sub_graph(frozen, ["x"]).node] == ["x"]
    assert v1.graph_util.tensor_shape_from_node_def_name(graph, "x") == ()
    v = tf.Variable(2.0)
    fixed = convert_variables_to_constants_v2(tf.function(lambda x: x * v).get_concrete_function(tf.TensorSpec([])))
    v.assign(5.0)
    assert fixed(tf.constant(3.0)) == [6] and not fixed.captured_inputs


def test_meta_graph_round_trip(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, name="x"), v1.get_variable("w", initializer=[3.0, 4.0])
        v1.add_to_collection("out", tf.reshape(x * w, [2], name="y"))
        v1.add_to_collection("note", 5)
        session.run(w.initializer)
        saver = v1.train.Saver()
        path = saver.save(session, str(tmp_path / "model"))
        saver.export_meta_graph(tmp_path / "text", as_text=True, save_debug_info=True, strip_default_attrs=True)
    text = (tmp_path / "text").read_bytes()
    (tmp_path / "windows").write_bytes(codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"))
    for name in ("model.meta", "text", "windows"):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.train.import_meta_graph(str(tmp_path / name), import_scope="a").restore(session, path)
            assert session.run(v1.get_collection("out")[0], {"a/x:0": 2.0}).tolist() == [6, 8]
            assert [x.name for x in v1.trainable_variables()] == ["a/w:0"] and v1.get_collection("note") == [5]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"tf.reshape\(x \* w"), tf.Graph().as_default():
        v1.train.import_meta_graph(str(tmp_path / "text"))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            session.run("y:0", {"x:0": [[1.0], [2.0]]})
    (tmp_path / "wrong").write_text("not a graph")
    with pytest.raises(OSError, match="wrong"), tf.Graph().as_default():
        v1.train.import_meta_graph(str(tmp_path / "wrong"))


def test_reference_variables_in_collections(tmp_path):
    from headrace._src.protos.saved_model import VariableDef

    listed = VariableDef(variable_name="v:0", initializer_name="v/Assign", snapshot_name="v:0").SerializeToString()
    collections = {key: {"bytes_list": {"value": [listed]}} for key in ("variables", "trainable_variables")}
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(
            v1.MetaGraphDef(graph_def={"node": variable("v", 3.0)}, collection_def=collections)
        )
        (v,) = v1.trainable_variables()
        session.run(v1.global_variables_initializer())
        session.run(
            v1.train.GradientDescentOptimizer(0.25).minimize(tf.square(session.graph.get_tensor_by_name("v:0")))
        )
        assert (v.name, v.op.name, v.eval()) == ("v:0", "v", 1.5)
        assert tf.train.load_variable(saver.save(session, str(tmp_path / "model")), "v") == 1.5


def test_write_graph(tmp_path):
    graph_def = v1.GraphDef(node=looping_graph())
    text = tf.io.write_graph(graph_def, tmp_path / "new", "graph.pbtxt")
    binary = v1.train.write_graph(graph_def, str(tmp_path), "graph.pb", as_text=False)
    assert text_format.Parse(tf.io.gfile.GFile(text).read(), v1.GraphDef()) == graph_def
    assert v1.GraphDef.FromString(tf.io.gfile.GFile(binary, "rb").read()) == graph_def


def test_rewired_graphs_import_or_say_why():
    rng, names, outcomes = random.Random(0), [x.name for x in looping_graph()], set()
    whole = v1.GraphDef(node=looping_graph()).SerializeToString()
    for _ in range(150):
        graph_def = v1.GraphDef.FromString(whole)
        victim = rng.choice([x for x in graph_def.node if x.input])
        change = rng.randrange(3)
        if change == 0:
            victim.input[rng.randrange(len(victim.input))] = f"{rng.choice(names)}:{rng.randrange(2)}"
        elif change == 1:
            victim.op = rng.choice(graph_def.node).op
        else:
            victim.input.pop()
        try:
            outcomes.add(type(session_of(*graph_def.node)))
        except ValueError:
            outcomes.add(ValueError)
    assert outcomes == {v1.Session, ValueError}

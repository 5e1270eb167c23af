"""A function's text at each stage, and its picture."""

import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import headrace as tf
from headrace._src import prims as p
from headrace._src.compiler.text import list_block
from headrace._src.prims.ir import Trace
from tests.compiler.test_debug_builds import configured

SVG = "{http://www.w3.org/2000/svg}"


def layer(x, w):
    h = tf.nn.relu(tf.matmul(x, w))
    y = tf.sqrt(h) * 1.0
    tf.exp(y)
    return tf.reduce_sum(y, 1)


def place(offset):
    return f"test_stages.py:{layer.__code__.co_firstlineno + offset}"


def lines_with(text, word):
    return [line for line in text.splitlines() if word in re.split(r"[#;] \S+\.py:", line)[0]]


def test_each_stage_ties_its_lines_to_the_users():
    stages = tf.tools.stages(layer, tf.ones([8, 3]), tf.TensorSpec([3, 40]))
    assert " ".join(stages) == "graph primitives simplify expand prune inline group plan llvm assembly"
    for stage in set(stages) - {"plan"}:
        roots = [x for x in lines_with(stages[stage], "Sqrt(" if stage == "graph" else "sqrt") if x[0] == " "]
        assert roots and all(line.endswith(f"{place(2)} Sqrt") for line in roots), stage
    assert place(1) in stages["plan"] and place(4) in stages["plan"]
    assert all(".py:" in line for line in stages["llvm"].splitlines() if line.startswith("  "))
    assert "multiply" in stages["primitives"] and "multiply" not in stages["simplify"]
    with pytest.raises(KeyError, match="one of graph"):
        stages["mlir"]


def test_the_passes_show_their_work():
    def f(x, kernel):
        y = tf.nn.conv2d(x, kernel, 2, "SAME")
        return tf.nn.relu(y), tf.nn.top_k(x).indices

    stages = tf.tools.stages(f, tf.ones([1, 9, 9, 8]), tf.ones([3, 3, 8, 16]))
    assert "windows(" in stages["expand"] and "windows(" not in stages["simplify"]
    assert len(stages["prune"].splitlines()) < len(stages["expand"].splitlines())
    assert stages["group"].count("kernel over") < stages["inline"].count("kernel over")


def test_no_effect_happens_and_parts_that_run_in_python_are_named(capfd):
    total = tf.Variable(0.0)

    @tf.function
    def f(x):
        total.assign_add(1.0)
        kept = tf.boolean_mask(x, x > 0)
        for _ in tf.range(3):
            tf.print("pass")
            kept = tf.tanh(kept)
        return tf.exp(kept)

    stages = dict(tf.tools.stages(f, tf.constant([1.0, -1.0, 2.0])))
    assert "Where is interpreted: Where runs in Python" in stages["prune"]
    assert re.search(r"float32\[2\] = tanh", stages["prune"]) and "Tanh(" in stages["graph"]
    assert "is left out" in stages["prune"]
    assert total.numpy() == 0 and capfd.readouterr() == ("", "")


def test_a_concrete_function_needs_arguments_only_for_unknown_sizes():
    known = tf.function(tf.exp).get_concrete_function(tf.TensorSpec([5]))
    assert "float32[5] = exp" in tf.tools.stages(known)["prune"]
    unknown = tf.function(tf.exp).get_concrete_function(tf.TensorSpec([None]))
    assert "float32[?]" in tf.tools.stages(unknown)["graph"]
    assert "float32[7] = exp" in tf.tools.stages(unknown, np.ones(7, np.float32))["prune"]
    with pytest.raises(ValueError, match=r"x is float32\[\?\]"):
        tf.tools.stages(unknown)["prune"]


def test_a_loaded_function_and_a_debug_build_have_stages(tmp_path):
    module = tf.Module()
    module.w = tf.Variable([2.0])
    module.f = tf.function(lambda x: tf.sqrt(x * module.w), [tf.TensorSpec([4])])
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for function in (loaded.f, loaded.signatures["serving_default"]):
        assert "sqrt" in tf.tools.stages(function, x=tf.ones([4]))["assembly"]
    with configured("dbg"):
        stages = dict(tf.tools.stages(module.f))
    assert "pin(" in stages["prune"] and "DISubprogram" in stages["llvm"] and "overrun" in stages["assembly"]


def test_a_block_prints_one_node_a_line():
    with Trace() as trace:
        trace.root.results = [p.exp(trace.param((2,), np.dtype("f4")))]
    lines = [re.sub(r"%\d+", "%", line) for line, _ in list_block(trace.root)]
    assert lines == ["(%:float32[2]):", "  %:float32[2] = exp(%)", "  return %"]


def boxes(picture):
    """Each box's edges and lines of text."""
    found = []
    for panel in ElementTree.fromstring(picture.svg).findall(f"{SVG}g"):
        for node in panel.findall(f"{SVG}g"):
            x, y = sum(np.array(re.findall(r"[\d.]+", g.get("transform")), float) for g in (panel, node))
            width, height = (float(node.find(f"{SVG}rect").get(key)) for key in ("width", "height"))
            found.append((x - width / 2, x + width / 2, y, y + height, [t.text for t in node.findall(f"{SVG}text")]))
    return found


def test_the_picture_has_every_op_apart_from_the_others_and_below_its_inputs():
    @tf.function
    def f(x, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            loss = layer(x, w)
        return tf.cond(loss[0] > 0, lambda: -w, lambda: tf.tanh(w)), tape.gradient(loss, w)

    concrete = f.get_concrete_function(tf.TensorSpec([None, 3]), tf.TensorSpec([3, 4]))
    picture = tf.tools.draw_graph(concrete)
    found, ops, size = boxes(picture), concrete.graph.operations, ElementTree.fromstring(picture._repr_svg_()).attrib
    assert ["Sqrt", "Sqrt float32[?, 4]", place(2)] in [box[4] for box in found]
    assert any(box[4][0].endswith("Tanh") for box in found[len(ops) :])
    for at, (left, right, top, bottom, _) in enumerate(found):
        assert 0 < left < right < float(size["width"]) and 0 < top < bottom < float(size["height"])
        assert all(right < x[0] or x[1] < left or bottom < x[2] or x[3] < top for x in found[:at])
    assert all(found[ops.index(x.op)][3] < found[at][2] for at, op in enumerate(ops) for x in op.inputs)


def test_the_users_text_stays_text_in_a_saved_picture(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.strings.length(tf.constant('<script>"\\&\x01'))
    picture = tf.tools.draw_graph(graph)
    for name in ("graph.svg", "graph.dot"):
        picture.save(tmp_path / name)
    assert "<script>" in boxes(picture)[0][4][0] and "<script>" not in (tmp_path / "graph.svg").read_text("utf-8")
    assert '<script>\\"' in (tmp_path / "graph.dot").read_text("utf-8") and "n0_0 -> n0_1" in picture.dot
    with pytest.raises(ValueError, match="saved as .svg"):
        picture.save(tmp_path / "graph.png")


def test_an_entity_in_a_picture_stays_text():
    with tf.Graph().as_default() as graph:
        tf.constant("&lt;")
    picture = tf.tools.draw_graph(graph)
    assert "&amp;lt;" in picture.dot and "&amp;lt;" in picture.svg

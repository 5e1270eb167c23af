"""Targets for files that hold programs. Reading one must be quick and small; running one need not be."""

import copy
import functools
from pathlib import Path

import numpy as np

import headrace as tf
from headrace._src.protos.saved_model import SavedModel
from tests.compiler.tiers import pinned
from tests.fuzz.mutation import NUMBERS, WORDS, mutate_bytes, mutate_message, some
from tests.fuzz.running import Refused, may_take_long, refusing

v1, OpError = tf.compat.v1, tf.errors.OpError
ATTRS = [
    *({"i": number} for number in NUMBERS), *({"list": {"i": [number] * 4}} for number in NUMBERS),
    *({"s": word.encode()} for word in WORDS[:4]), *({"type": number} for number in (0, 1, 3, 7, 10, 20, 21)),
    {}, {"b": True}, {"f": float("nan")}, {"list": {}}, {"shape": {"unknown_rank": True}}, {"func": {"name": "x"}},
    {"shape": {"dim": [{"size": 2**40}] * 2}}, {"placeholder": "T"},
]  # fmt: skip


def mutate_nodes(nodes, chance):
    """Changes that keep each node well formed: its wiring, its op, an attr's kind, a constant's numbers."""
    node, other, kind = chance.choice(nodes), chance.choice(nodes), chance.randrange(7)
    constants = [x.attr["value"].tensor for x in nodes if "value" in x.attr and x.attr["value"].tensor.dtype in (3, 9)]
    if kind < 2 and node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice([*other.input, other.name])
    elif kind == 2:
        node.op = other.op
    elif kind < 5 and constants:
        tensor = chance.choice(constants)
        values = tf.make_ndarray(tensor)
        if values.size:
            values.flat[chance.randrange(values.size)] = np.array(chance.choice(NUMBERS)).astype(values.dtype)
        tensor.CopyFrom(tf.make_tensor_proto(chance.choice([values, values, values, values[None], values.ravel()[1:]])))
    elif keys := sorted(set(node.attr) - {"value"}):
        node.attr[chance.choice(keys)].CopyFrom(v1.AttrValue(**chance.choice(ATTRS)))


def mutate_graph(graph_def, chance):
    if chance.random() < 0.4:
        return mutate_message(graph_def, chance)
    graph_def = copy.deepcopy(graph_def)
    for _ in some(chance):
        bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
        mutate_nodes(chance.choice([nodes for nodes in bodies if nodes]), chance)
    return graph_def


def import_and_run(graph_def, feeds, fetches, tier):
    with tf.Graph().as_default() as graph, refusing(ValueError):
        tf.import_graph_def(graph_def, name="")
    with refusing(KeyError, ValueError):
        feeds = {graph.get_tensor_by_name(name): value for name, value in feeds.items()}
        fetches = list(map(graph.get_tensor_by_name, fetches))
    if not all(x.shape.is_compatible_with(np.shape(y)) and x.dtype == y.dtype for x, y in feeds.items()):
        raise Refused
    with refusing(OpError, may_exhaust=True), may_take_long(), pinned(tier):
        v1.Session(graph=graph).run(fetches, feeds)


def exported(function, inputs):
    """Returns a GraphDef, what to feed it and what to fetch."""
    with tf.Graph().as_default() as graph:
        given = [v1.placeholder(x.dtype, x.shape) for x in map(tf.convert_to_tensor, inputs)]
        outputs = [tf.identity(y) for y in tf.nest.flatten(function(*given), expand_composites=True)]
    return graph.as_graph_def(), {x.name: np.asarray(y) for x, y in zip(given, inputs)}, [y.name for y in outputs]


def graphs():
    from tests.test_graph_files import calling, const, looping_graph, node, variable

    def structured(x, n):
        rows = tf.map_fn(lambda row: tf.cond(row > 1, lambda: row, lambda: -row), x)
        picked = tf.switch_case(n, [lambda: rows, lambda: rows * 2])
        return picked, tf.data.Dataset.range(4).map(lambda i: i * 2).batch(2).reduce(0, lambda count, _: count + 1)

    calls = {"function": [calling("f0", "f1", 2), calling("f1", "f2", 2), calling("f2", "Square")]}
    seeds = [
        (v1.GraphDef(node=looping_graph()), {"x:0": np.float32(1), "n:0": np.int32(3)}, ["all:0"]),
        (v1.GraphDef(node=[const("x", 1.0), node("y", "f0", "x")], library=calls), {}, ["y:0"]),
        (v1.GraphDef(node=[*variable("w", [1.0]), node("y", "AssignAdd", "w/Assign", "w/start")]), {}, ["y:0"]),
        *[exported(structured, [np.float32([1, 2]), np.int32(1)])] * 2,
    ]

    def attempt(chance):
        graph_def, feeds, fetches = chance.choice(seeds)
        import_and_run(mutate_graph(graph_def, chance), feeds, fetches, "interpreter")

    attempt.runs_programs = True
    return attempt


def nodes():
    """The graph of each record in the op table, so that every op meets wrong attrs and inputs."""
    from tests.ops.table import all_cases

    cases = {name: case for name, case in all_cases().items() if not case.raises}

    @functools.cache
    def seed(name):
        return exported(functools.partial(cases[name].function, tf), cases[name].inputs)

    def attempt(chance):
        name = chance.choice(list(cases))
        try:
            graph_def, feeds, fetches = seed(name)
            import_and_run(mutate_graph(graph_def, chance), feeds, fetches, chance.choice(["interpreter", "native"]))
        except Exception as error:
            error.case = name
            raise

    attempt.runs_programs = True
    return attempt


def models():
    from tests.test_saved_models import Model, save

    Path("words.txt").write_text("b\na\n")
    save(Model("words.txt"), "stored-objects")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        y = x * v1.get_variable("w", initializer=2.0)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "stored-session", {"x": x}, {"y": y}, v1.tables_initializer())
    paths = [Path(folder, "saved_model.pb") for folder in ("stored-objects", "stored-objects", "stored-session")]
    seeds = [(path, SavedModel.FromString(path.read_bytes())) for path in paths]
    given = {"x": tf.constant([1.0, 2.0]), "steps": tf.constant(2), "keys": tf.constant(["a"])}

    def attempt(chance):
        (path, message), kind = chance.choice(seeds), chance.randrange(8)
        message = mutate_message(message, chance) if kind > 3 else copy.deepcopy(message)
        if kind in (1, 2):
            message.meta_graphs[0].graph_def.CopyFrom(mutate_graph(message.meta_graphs[0].graph_def, chance))
        elif kind == 3:
            objects = message.meta_graphs[0].object_graph_def
            objects.CopyFrom(mutate_message(objects, chance))
        data = message.SerializeToString(deterministic=True)
        path.write_bytes(data if kind else mutate_bytes(data, chance))
        with refusing(OSError, ValueError, OpError):
            signatures = getattr(tf.saved_model.load(path.parent), "signatures", {})
        with refusing(OpError):
            found = [x for x in getattr(signatures, "values", tuple)() if hasattr(x, "graph") and x.graph is not None]
        for function in found:  # TypeError says that these are no longer its arguments.
            with refusing(OpError, TypeError, may_exhaust=True), may_take_long():
                function(**{key: given.get(key) for key in function.structured_input_signature[1]})

    attempt.runs_programs = True
    return attempt


def tflite():
    from tests.lite.damage import damaged, try_to_run

    def attempt(chance):
        with pinned(chance.choice(["interpreter", "interpreter", "native"])):
            if try_to_run(damaged(chance.getrandbits(32))) != "ran":
                raise Refused

    attempt.runs_programs = True
    return attempt

"""An iterator's stored position names stages and their attributes, and must open in every later release."""

import itertools
import json

import pytest

import headrace as tf
from headrace._src.data import plan

Dataset, experimental = tf.data.Dataset, tf.data.experimental
TAKEN = 3

# Saved after TAKEN elements of `everything`, with each list of unused random words cut to its next eight.
# Never change these: give a new stage or layout a position of its own.
OUTLINE = b"""
{"version":1,"plans":["Zip","Csv","FixedRecords","Directed","Repeat","Range","TFRecords","TextLines","GroupByReducer",
"Range","GroupByWindow","Range","FlatMap","Window","ParallelInterleave","Interleave","Prefetch","ParallelMap","Scan",
"TakeWhile","Filter","Map","SparseBatch","Batch","Rebatch","PaddedBatch","Unbatch","Batch","Generator","IgnoreErrors",
"WithOptions","Shard","Take","Skip","Random","AssertCardinality","Unique","Listed","Shuffle","Repeat","Cache",
"Concatenate","Slices","Single"],"position":["stage",["plan",0],{"input":null,"inputs":["list",["stage",["plan",38],
{"input":["stage",["plan",39],{"input":["stage",["plan",40],{"position":1,"elements":["list",["tuple",["array",0]],
["tuple",["array",1]],["list",["array",2]]],"input":null}],"left":3,"is_empty":false}],"words":["words",2870909127,
3455438759,64,[1959961869,1732277130,1763009469,4118526346,3891272935,799854142,3476965993,2807209733]],
"buffer":["list",null,["tuple",["array",3]]],"head":1,"held":1,"capacity":2}],["stage",["plan",35],{"input":["stage",
["plan",36],{"input":["stage",["plan",37],{"input":null,"position":4,"length":10}],"seen":["set",["tuple",["tuple"],
1],["tuple",["tuple"],2],["tuple",["tuple"],3]]}],"position":3}],["stage",["plan",29],{"input":["stage",["plan",31],
{"input":["stage",["plan",32],{"input":["stage",["plan",33],{"input":["stage",["plan",34],{"input":null,
"words":["words",87654321,1,64,[3811045499,2187623552,777939678,3873597779,2402972633,2768979786,3296944994,
15397477]]}],"left":0}],"left":4}],"position":2}]}],["stage",["plan",28],{"input":null,"position":3}],["stage",
["plan",24],{"input":["stage",["plan",25],{"input":["stage",["plan",26],{"input":["stage",["plan",27],
{"input":["stage",["plan",11],{"input":null,"position":6,"length":40}],"is_dense":true}],"batch":["list",["array",4]],
"position":2,"length":2}],"is_dense":false}],"batch":["list",["array",5]],"position":3,"length":3,"turn":3}],["stage",
["plan",21],{"input":["stage",["plan",22],{"input":["stage",["plan",23],{"input":["stage",["plan",11],{"input":null,
"position":12,"length":40}],"is_dense":true}],"is_dense":false}],"ready":["deque"],"position":3,"has_errors":false}],
["stage",["plan",18],{"input":["stage",["plan",19],{"input":["stage",["plan",20],{"input":["stage",["plan",11],
{"input":null,"position":4,"length":40}]}]}],"state":["list",["array",6]]}],["ahead",1,["stage",["plan",17],
{"input":["stage",["plan",11],{"input":null,"position":7,"length":40}],"ready":["deque"],"position":4,
"has_errors":false,"pending":["deque",["future",["tuple",["list",["array",7]],1.5534000340267085e-05]],["future",
["tuple",["list",["array",8]],2.7832000341732055e-05]],["future",["tuple",["list",["array",9]],
9.2502999905264e-05]]]}],["list",["tuple",["list",["array",10]],8]]],["stage",["plan",14],{"input":["stage",["plan",
15],{"input":["stage",["plan",11],{"input":null,"position":2,"length":40}],"cycle":["list",["stage",["made",["plan",
15],"call",["tuple",["array",11]],0,0],{"input":null,"position":1,"length":2}],["stage",["made",["plan",15],"call",
["tuple",["array",12]],0,0],{"input":null,"position":1,"length":2}]],"turn":1,"taken":1}],"cycle":["list",["ahead",2,
["finished"],["list",["tuple",["error","StopIteration",""],0]]],["ahead",2,["finished"],["list",["tuple",["tuple",
["array",13]],8],["tuple",["error","StopIteration",""],0]]]],"turn":0,"taken":1,"is_open":true}],["stage",["plan",12],
{"input":["stage",["plan",13],{"input":["stage",["plan",11],{"input":null,"position":4,"length":40}],
"buffer":["deque"],"to_skip":0}],"inner":["stage",["listed",13,["list",["tuple",["array",14]],["tuple",["array",
15]]]],{"input":null,"position":1,"length":2}]}],["stage",["plan",10],{"input":["stage",["plan",11],{"input":null,
"position":4,"length":40}],"groups":["dict"],"sizes":["dict",["tuple",0,2],["tuple",1,2]],"inner":["stage",["listed",
11,["list",["tuple",["array",16]],["tuple",["array",17]]]],{"input":null,"position":1,"length":2}]}],["stage",["plan",
8],{"input":["stage",["plan",9],{"input":null,"position":6,"length":6}],"states":["dict",["tuple",3,["list",["array",
18]]],["tuple",4,["list",["array",19]]],["tuple",5,["list",["array",20]]]],"keys":["list",5,4,3]}],["stage",["plan",
3],{"input":["stage",["plan",4],{"input":["stage",["plan",5],{"input":null,"position":1,"length":2}],"left":-2,
"is_empty":false}],"inputs":["list",["stage",["plan",7],{"input":null,"opened":1,"number":2,"path":"lines"}],["stage",
["plan",6],{"input":null,"opened":1,"number":1,"path":"records"}]]}],["stage",["plan",2],{"input":null,"opened":1,
"number":3,"path":"lines"}],["stage",["plan",1],{"input":null,"opened":1,"number":3,"path":"lines"}]]}],
"seeds":{"34":["words",87654321,1,0,[]],"38":["words",87654321,1,64,[777939678,3873597779,2402972633,2768979786,
3296944994,15397477,1279227022,4052121393]]}}
"""
ARRAYS = """
08031200220401000000 08031200220402000000 08031200220403000000 08031200220402000000
0809120412020802221004000000000000000500000000000000
08091204120208032218030000000000000004000000000000000500000000000000 08031200220403000000 0809120022080800000000000000
0809120022080a00000000000000 0809120022080c00000000000000 0809120022080600000000000000 0809120022080000000000000000
0809120022080100000000000000 0809120022080200000000000000 0809120022080200000000000000 0809120022080300000000000000
0809120022080100000000000000 0809120022080300000000000000 0809120022080600000000000000 0809120022080800000000000000
0809120022080a00000000000000
"""


def pair(x):
    return Dataset.range(x, x + 2)


def everything():
    numbers = Dataset.range(40)
    counter = experimental.Reducer(lambda key: key, lambda total, x: total + x, lambda total: total)
    text = tf.data.TextLineDataset("lines")
    return Dataset.zip(
        Dataset.from_tensor_slices([1, 2]).concatenate(Dataset.from_tensors(3)).cache().repeat(4).shuffle(2, seed=1),
        experimental.from_list([1, 2, 1, 3, 1, 4, 2, 5, 6, 7]).unique().apply(experimental.assert_cardinality(7)),
        Dataset.random(seed=1).skip(1).take(7).shard(1, 0).with_options(tf.data.Options()).ignore_errors(),
        Dataset.from_generator(lambda: range(9), output_signature=tf.TensorSpec((), tf.int32)),
        numbers.batch(2).unbatch().padded_batch(3).rebatch(2),
        numbers.batch(2).sparse_batch(2, [2]).map(tf.sparse.to_dense),
        numbers.filter(lambda x: x != 1).take_while(lambda x: x < 30).scan(0, lambda n, x: (n + 1, n)),
        numbers.map(lambda x: x * 2, num_parallel_calls=2).prefetch(1),
        numbers.interleave(pair, 2).interleave(pair, 2, num_parallel_calls=2),
        numbers.window(2).flat_map(lambda window: window),
        numbers.group_by_window(lambda x: x % 2, lambda _, rows: rows, 2),
        Dataset.range(6).apply(experimental.group_by_reducer(lambda x: x, counter)),
        Dataset.choose_from_datasets([text, tf.data.TFRecordDataset("records")], Dataset.range(2).repeat()),
        tf.data.FixedLengthRecordDataset("lines", 2),
        experimental.CsvDataset("lines", [0]),
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines").write_bytes(b"".join(b"%d\n" % number for number in range(9)))
    with tf.io.TFRecordWriter("records") as writer:
        for number in range(9):
            writer.write(b"record %d" % number)


def restored(outline):
    iterator = everything().as_numpy_iterator()
    iterator._restore_from_tensors({"_STATE": tf.constant([outline, *map(bytes.fromhex, ARRAYS.split())])})
    return iterator


def attribute_names(outline):
    found = set()
    json.loads(outline, object_hook=lambda fields: found.add(frozenset(fields) - {"dtypes"}))  # That one is optional.
    return found


def test_version_1_resumes():
    tf.random.set_seed(None)  # The position was saved with no global seed.
    expected = list(itertools.islice(everything().as_numpy_iterator(), TAKEN, None))
    assert len(expected) == 3 and repr(list(restored(OUTLINE))) == repr(expected)


def test_version_1_sets_every_attribute_that_a_stage_has():
    again = restored(OUTLINE)._serialize_to_tensors()["_STATE"].numpy()[0]
    assert attribute_names(again) == attribute_names(OUTLINE)


def test_every_stage_has_a_frozen_position():
    kinds = [plan.Stage]
    for kind in kinds:
        kinds += kind.__subclasses__()
    kinds = [kind for kind in kinds if ".distribute." not in kind.__module__]  # Their iterators are never saved.
    assert {kind.__name__ for kind in kinds if "definition" in vars(kind)} <= set(json.loads(OUTLINE)["plans"])


def test_a_newer_version_is_refused():
    with pytest.raises(tf.errors.UnimplementedError, match="version 2 of its layout"):
        restored(OUTLINE.replace(b'"version":1', b'"version":2'))

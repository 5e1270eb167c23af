import pickle

import numpy as np
import pytest

import headrace as tf

s, ragged = tf.strings, tf.ragged.constant


def listed(x):
    if isinstance(x, (list, tuple)):
        return list(map(listed, x))
    return x.to_list() if isinstance(x, tf.RaggedTensor) else np.asarray(x).tolist()


RESULTS = [
    (lambda: s.as_string([1.5, -2], precision=1, width=5, fill="0"), [b"001.5", b"-02.0"]),
    (lambda: s.as_string(ragged([[True], []])), [[b"true"], []]),
    (lambda: [s.to_number([" 1.5", "-inf"]), s.to_number("+7", tf.int64)], [[1.5, -np.inf], 7]),
    (lambda: [s.length("é"), s.length("é", "UTF8_CHAR")], [2, 1]),
    (lambda: [s.lower("ÉA"), s.upper("éa", "utf-8"), s.strip(" a\n")], ["Éa".encode(), "ÉA".encode(), b"a"]),
    (lambda: [s.substr("abc", [0, -2], 2), s.substr("aéb", 1, 1, "UTF8_CHAR")], [[b"ab", b"bc"], "é".encode()]),
    (lambda: s.join([ragged([["a"], []]), "b"], "-"), [[b"a-b"], []]),
    (
        lambda: [s.reduce_join([["a", "b"], ["c", "d"]], axis) for axis in (None, [0, 1], 0)],
        [b"abcd", b"acbd", [b"ac", b"bd"]],
    ),
    (lambda: s.reduce_join(ragged([["a", "b"], []]), -1, separator=" "), [b"a b", b""]),
    (lambda: s.unsorted_segment_join(["a", "b", "c"], [1, 0, 1], 3), [b"b", b"ac", b""]),
    (lambda: [s.split([" a  b", ""]), s.split("a,,b,c", ",", 2)], [[[b"a", b"b"], []], [b"a", b"", b"b,c"]]),
    (lambda: s.bytes_split([["a\n"], [""]]), [[[b"a", b"\n"]], [[]]]),
    (lambda: s.ngrams(["a", "b"], [1, 2], pad_values=("<", ">")), [b"a", b"b", b"< a", b"a b", b"b >"]),
    (lambda: s.ngrams(ragged([["a"], []]), 2, preserve_short_sequences=True), [[b"a"], []]),
    (lambda: s.regex_full_match(["a1", "a1\n", "é1"], tf.constant(r"\w[[:digit:]]$")), [True, False, False]),
    (
        lambda: [s.regex_replace("abc", "b*", "-"), s.regex_replace("é1", r"(\p{L})", r"\1\\")],
        [b"-a-c-", "é\\1".encode()],
    ),
    (lambda: s.regex_replace(b"\xffa[a", tf.constant("[[a]"), "", replace_global=False), b"\xff[a"),
    (lambda: s.format("{} {}", [tf.range(9), [["a"], ["b"]]], summarize=1), b'[0 ... 8] [["a"]\n ["b"]]'),
    (lambda: s.format("{} {}", [ragged([[1, 2, 3], []]), 0.1], summarize=1), b"[[1, ..., 3], []] 0.1"),
    (lambda: s.unicode_decode_with_offsets(b"\xc3\xa9\xffa", "UTF-8"), [[233, 65533, 97], [0, 2, 3]]),
    (lambda: s.unicode_decode([b"\xffa"], "UTF-8", "ignore"), [[97]]),
    (lambda: s.unicode_encode([[233, -1]], "UTF-8", replacement_char=63), ["é?".encode()]),
    (
        lambda: [s.unicode_split("éa", "UTF-8"), s.unicode_split_with_offsets("éa", "UTF-8")[1]],
        [[b"\xc3\xa9", b"a"], [0, 2]],
    ),
    (lambda: s.unicode_transcode(b"\xff\xfea\0", "UTF-16", "UTF-8"), b"a"),
    (lambda: tf.io.decode_raw([b"\1\2"], tf.int16, little_endian=False), [[258]]),
    (lambda: tf.io.decode_raw([b"\1", b"\1\2\3"], tf.uint8, fixed_length=2), [[1, 0], [1, 2]]),
    (lambda: [tf.io.encode_base64(b"\xff"), tf.io.decode_base64(["_w", "_w=="])], [b"_w", [b"\xff", b"\xff"]]),
    # What TensorFlow gives.
    (lambda: s.to_hash_bucket(["", "hello world, longer"], 2**62), [105434511174508091, 698905618114659575]),
    (
        lambda: s.to_hash_bucket_strong(["", "hello world, longer"], 2**62, [1, 2]),
        [443797209252341627, 425124487088173551],
    ),
    (lambda: tf.fingerprint([["a", "b"]]), [[122, 64, 59, 169, 136, 60, 55, 83]]),
]


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("Hello hello", "o (?i)HELLO", "Hellx"),
        ("aB ab Ab C", "(a(?i)b)|c", "x x Ab C"),
        ("aB C", "a(?i)b|c", "x x"),
        ("AB Ab", "(?i)a(?-i)b", "AB x"),
        ("a\na", "(?m:)a$", "a\nx"),
        ("aaa", "(?U)a+", "xxx"),
        ("ab", "|a", "xaxbx"),
        ("aaa", "(?U:a+?)", "x"),
        ("aa{,2}", "a{,2}", "ax"),
        ("a-b.c_", r"[\w-.]+", "x"),
        ("a-b.c 1", r"[\s-\d]", "axb.cxx"),
        ("]a-d", r"[]b-\x{64}]", "xa-x"),
        ("é\n", r"\p{Any}", "xx"),
    ],
)
def test_patterns_mean_what_they_do_in_re2(text, pattern, expected):
    assert s.regex_replace(text, pattern, "x").numpy().decode() == expected


@pytest.mark.parametrize(("call", "expected"), RESULTS)
def test_results(call, expected):
    assert listed(call()) == expected
    assert listed(tf.function(call, autograph=False)()) == expected


def test_fingerprint_of_every_length_class():
    expected = {
        0: 1936946117179621455, 3: 50737162503519588, 7: 1148148772684605860, 16: 4528948699509268840,
        32: 2684005117763720424, 64: 389040666157116578, 65: 4026365912879116516, 200: 3274404668230217687,
    }  # fmt: skip
    texts = [bytes((7 * i + 3) % 256 for i in range(size)) for size in expected]
    assert listed(s.to_hash_bucket_fast(texts, 2**62)) == list(expected.values())


@pytest.mark.parametrize(
    "call",
    [
        lambda: s.to_number("1_0"),
        lambda: s.to_number("3000000000", tf.int32),
        lambda: s.substr("a", 2, 1),
        lambda: s.regex_full_match("a", "("),
        lambda: s.regex_replace("a", "a", r"\1"),
        lambda: s.join([["a"], ["b", "c"]]),
        lambda: s.unicode_decode(b"\xff", "UTF-8", "strict"),
        lambda: s.unicode_decode("a", "no such encoding"),
        lambda: tf.io.decode_raw(["a", "bc"], tf.uint8),
        lambda: tf.io.decode_base64("+/"),
        lambda: tf.io.parse_tensor(b"junk", tf.float32),
        lambda: tf.io.parse_tensor(tf.io.serialize_tensor(1), tf.float32),
    ],
)
def test_bad_input(call):
    with pytest.raises(tf.errors.InvalidArgumentError, match="test_strings.py"):
        call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint64", "bool", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tensor_protos(dtype, shape):
    x = tf.cast(np.arange(np.prod(shape)).reshape(shape) + 1, dtype)
    for copy in (
        tf.make_ndarray(tf.make_tensor_proto(x)),
        tf.io.parse_tensor(tf.io.serialize_tensor(x), dtype).numpy(),
    ):
        assert (copy.dtype, copy.shape, copy.tolist()) == (x.numpy().dtype, shape, x.numpy().tolist())


def test_last_value_of_a_proto_repeats():
    assert tf.make_ndarray(tf.make_tensor_proto(["a", "b"], shape=[3])).tolist() == [b"a", b"b", b"b"]


def test_messages():
    feature = tf.train.Feature(int64_list=tf.train.Int64List(value=[1, 2]))
    assert feature.SerializeToString() == b"\x1a\x04\x0a\x02\x01\x02"
    assert feature.WhichOneof("kind") == "int64_list"
    example = tf.train.Example(features=tf.train.Features(feature={"a": feature}))
    assert example.DESCRIPTOR.full_name == "tensorflow.Example"
    for message in (example, tf.make_tensor_proto([1, 2]).tensor_shape.dim[0]):
        assert pickle.loads(pickle.dumps(message)) == message


def test_split_takes_an_unknown_rank_for_a_vector():
    split = tf.function(lambda x: s.split(x), input_signature=[tf.TensorSpec(None, tf.string)], autograph=False)
    assert split(["a b"]).to_list() == [[b"a", b"b"]]

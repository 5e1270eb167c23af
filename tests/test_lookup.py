import pytest

import headrace as tf

lookup, Index = tf.lookup, tf.lookup.TextFileIndex


def vocabulary(path, **options):
    return lookup.TextFileInitializer(path, tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER, **options)


def listed(x):
    return x.numpy().tolist()


def test_static_table():
    table = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    assert listed(table[tf.constant([["b", "z"]])]) == [[2, -1]]
    assert tf.function(table.lookup)(tf.ragged.constant([["a"], []])).to_list() == [[1], []]
    assert (int(table.size()), *map(listed, table.export())) == (2, [b"a", b"b"], [1, 2])
    with pytest.raises(TypeError):
        table.lookup(tf.constant(1))
    with pytest.raises(tf.errors.FailedPreconditionError):
        lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "a"], [1, 2]), -1)


def test_table_made_while_tracing():
    @tf.function
    def find(x):
        return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(tf.constant(["a"]), tf.range(1)), -1)[x]

    assert listed(find(tf.constant(["z", "a"]))) == [-1, 0]


@pytest.mark.parametrize("content", [b"a\nb\n", b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r", b"a\nb\n\n\n"])
def test_vocabulary_file(tmp_path, content):
    (tmp_path / "words").write_bytes(content)
    table = lookup.StaticVocabularyTable(vocabulary(tmp_path / "words"), 5)
    assert listed(table.lookup(["a", "b", "z"])) == [0, 1, 2 + int(tf.strings.to_hash_bucket_fast("z", 5))]
    assert int(table.size()) == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a\n\nb\n", "words at line 2.*blank"), ("a\nb".encode("utf-16"), "UTF-16"), (b"a", "vocab_size")],
)
def test_bad_vocabulary_file(tmp_path, content, cause):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        lookup.StaticHashTable(vocabulary(tmp_path / "words", vocab_size=2), -1)


def test_columns(tmp_path):
    (tmp_path / "words").write_text("7,a,0.5\n")
    initializer = lookup.TextFileInitializer(str(tmp_path / "words"), tf.int64, 0, tf.float32, 2, delimiter=",")
    assert listed(lookup.StaticHashTable(initializer, 0.0).lookup([7, 8])) == [0.5, 0]


def test_mutable_table_keeps_the_order_of_effects():
    table = lookup.experimental.MutableHashTable(tf.string, tf.int32, [0, 0])

    @tf.function
    def visit(keys):
        table.insert(keys, table.lookup(keys) + 1)
        table.remove("b")
        return table.lookup(keys, dynamic_default_values=[[8, 8], [9, 9]])

    assert [listed(visit(tf.constant(["a", "b"]))) for _ in range(2)] == [[[1, 1], [9, 9]], [[2, 2], [9, 9]]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        table.insert(["a"], [1])


def test_dense_table_with_vector_keys():
    table = lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, empty_key=[0, 0], deleted_key=[0, 1])
    table.insert_or_assign([[1, 2], [3, 4]], [0.5, 1.5])
    table.erase([[3, 4]])
    assert listed(table[[[1, 2], [3, 4]]]) == [0.5, -1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty_key"):
        table.insert([[0, 0]], [1.0])

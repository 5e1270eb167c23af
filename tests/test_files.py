import sys

import pytest

import headrace as tf

gfile, errors = tf.io.gfile, tf.errors


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    if request.param == "local":
        return str(tmp_path)
    return f"memory://{tmp_path.name}"


def test_reading_and_writing(root):
    path = gfile.join(root, "new", "file")
    tf.io.write_file(path, "é\r\nb")
    with gfile.GFile(path, "a") as file:
        file.write(b"c\n")
    assert tf.io.read_file(path).numpy() == b"\xc3\xa9\r\nbc\n"
    with gfile.GFile(path) as file:
        assert (list(file), file.tell(), file.size()) == (["é\n", "bc\n"], 7, 7)
        file.seek(-3, 2)
        assert file.read(2) == "bc"
        with pytest.raises(errors.PermissionDeniedError):
            file.write("x")


def test_directories(root):
    a, b, folder = (gfile.join(root, name) for name in ("a.txt", "in/b.txt", "in"))
    gfile.makedirs(folder)
    gfile.mkdir(folder)
    tf.io.write_file(a, "one")
    gfile.copy(a, b)
    assert list(gfile.walk(root)) == [(root, ["in"], ["a.txt"]), (folder, [], ["b.txt"])]
    assert gfile.glob(gfile.join(root, "*.txt")) == [a]
    assert tf.io.matching_files(gfile.join(root, "*/*")).numpy().tolist() == [b.encode()]
    with pytest.raises(errors.AlreadyExistsError):
        gfile.rename(a, b)
    gfile.rename(a, b, overwrite=True)
    gfile.copy(b, b, overwrite=True)
    assert (gfile.stat(b).length, gfile.stat(folder).is_directory, gfile.exists(a)) == (3, True, False)
    gfile.rmtree(folder)
    assert not gfile.isdir(folder)


@pytest.mark.parametrize("call", [gfile.remove, gfile.rmtree, gfile.stat, gfile.listdir, tf.io.read_file])
def test_missing_file_is_named(root, call):
    with pytest.raises(errors.NotFoundError, match="absent"):
        call(gfile.join(root, "absent"))


def test_other_schemes_need_fsspec(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(errors.UnimplementedError, match="fsspec"):
        gfile.exists("memory://file")

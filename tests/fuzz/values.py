"""Targets for the ops that parse a string, and for CSV files."""

import csv as standard_csv
import io
import struct
import zlib
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

import headrace as tf
from tests.fuzz.mutation import mutate_bytes, mutate_message
from tests.fuzz.running import refusing

Invalid = tf.errors.InvalidArgumentError


def damaged(message, chance):
    if chance.random() < 0.5:
        return mutate_message(message, chance).SerializeToString(deterministic=True)
    return mutate_bytes(message.SerializeToString(deterministic=True), chance)


def examples():
    features = {
        "f": {"float_list": {"value": [1.5, 2.5]}},
        "i": {"int64_list": {"value": [1, 0]}},
        "s": {"bytes_list": {"value": [b"a", b"bc"]}},
    }
    example = tf.train.Example(features={"feature": features})
    steps = {key: {"feature": [feature] * 2} for key, feature in features.items()}
    sequence = tf.train.SequenceExample(context={"feature": features}, feature_lists={"feature_list": steps})
    types = {"f": tf.float32, "i": tf.int64, "s": tf.string}
    lists = [tf.io.VarLenFeature, tf.io.RaggedFeature, lambda x: tf.io.FixedLenSequenceFeature([2], x, True)]
    plain = [*lists[:2], lambda dtype: tf.io.FixedLenFeature([2], dtype)]
    others = [
        lambda dtype: tf.io.SparseFeature("i", "f", tf.float32, 2),
        lambda dtype: tf.io.RaggedFeature(tf.float32, "f", [tf.io.RaggedFeature.RowLengths("i")]),
        lambda dtype: tf.io.RaggedFeature(tf.float32, "f", [tf.io.RaggedFeature.RowStarts("i")]),
    ]

    def attempt(chance):
        def choose(kinds):
            return {key: chance.choice(kinds)(dtype) for key, dtype in types.items()}

        if chance.random() < 0.4:
            batch = [damaged(sequence, chance), sequence.SerializeToString()]
            with refusing(Invalid, naming="[Op:"):
                tf.io.parse_sequence_example(batch, choose(plain), choose(lists))
                tf.io.parse_single_sequence_example(batch[0], choose(plain), choose(lists))
            return
        data, wanted = damaged(example, chance), choose(plain + lists)
        wanted |= {"other": chance.choice(others)(None)} if chance.random() < 0.1 else {}
        with refusing(Invalid):
            tf.io.parse_example([example.SerializeToString(), data], wanted)
            floats = tf.io.parse_single_example(data, {"f": tf.io.FixedLenFeature([2], tf.float32)})["f"]
        with refusing(DecodeError):  # The ops skip what they are not asked for.
            np.testing.assert_array_equal(
                floats, tf.train.Example.FromString(data).features.feature["f"].float_list.value
            )

    return attempt


def tensors():
    kinds = [tf.float32, tf.float16, tf.bfloat16, tf.complex64, tf.int8, tf.uint64, tf.bool]
    values = [tf.cast(tf.reshape(tf.range(6), (2, 3)), dtype) for dtype in kinds] + [tf.constant([[b"a", b""]])]
    protos = [tf.make_tensor_proto(x) for x in values]
    protos += [tf.make_tensor_proto(x.numpy()[0, -1], x.dtype, (2, 3)) for x in values]
    protos.append(type(protos[0])(dtype=7, tensor_shape={"dim": [{"size": 2}]}, tensor_content=b"\1\2abc"))

    def attempt(chance):
        proto = chance.choice(protos)
        data = damaged(proto, chance)
        if chance.random() < 0.5:
            with refusing(Invalid, naming="ParseTensor"):
                assert tf.io.parse_tensor(data, proto.dtype).dtype == proto.dtype
        else:
            with refusing(DecodeError, ValueError, TypeError):
                tf.make_ndarray(type(proto).FromString(data))

    attempt.runs_programs = True  # A tensor whose last value repeats may rightly be large.
    return attempt


def csv():
    text = b'n,real,text\n1,2.5,"a,""b"""\r\n,-1e3,"two\nlines"\n3,,c\n'
    pieces = [b'"', b'""', b",", b"\n", b"\r", b"\r\n", b"\xef\xbb\xbf", b"\0", b" ", b"9" * 5000, b"nan", b"e99", b";"]

    def attempt(chance):
        data, kind = mutate_bytes(text, chance, pieces), chance.randrange(4)
        Path("table.csv").write_bytes(data)
        if kind == 0:
            with refusing(Invalid, naming="DecodeCSV"):
                tf.io.decode_csv(chance.choice(data.split(b"\n")), [0, 0.0, ""])
        elif kind == 1:
            with refusing(Invalid, ValueError, naming="table.csv"):
                list(tf.data.experimental.make_csv_dataset("table.csv", 2, num_epochs=1, shuffle=False))
        else:
            with refusing(Invalid, naming="table.csv"):
                rows = list(tf.data.experimental.CsvDataset("table.csv", [""] * 3).as_numpy_iterator())
            lines = io.StringIO(data.removeprefix(b"\xef\xbb\xbf").decode("latin-1"), newline="")
            standard_csv.field_size_limit(len(data))
            expected = [tuple(x.encode("latin-1") for x in row) for row in standard_csv.reader(lines) if len(row) == 3]
            assert rows == expected

    return attempt


def wav():
    sound = tf.audio.encode_wav(np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2), 8000).numpy()

    def attempt(chance):
        data = mutate_bytes(sound, chance, [b"LIST\2\0\0\0ab", b"fmt ", b"data"])
        with refusing(Invalid, naming="DecodeWav"):
            tf.audio.decode_wav(data, chance.choice([-1, 1, 3]), chance.choice([-1, 4, 9]))

    return attempt


def with_png_checksums(data):
    data, at = bytearray(data), 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4], "big")) + 4 <= len(data):
        data[end : end + 4], at = struct.pack(">I", zlib.crc32(data[at + 4 : end])), end + 4
    return bytes(data)


def images():
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = 1 << 20  # So that what is within the limit is quick.
    pixels = np.random.default_rng(0).integers(0, 256, (9, 8, 4), np.uint8)
    image, pictures = Image.fromarray(pixels), [tf.io.encode_png(pixels.astype(np.uint16)).numpy()]
    moving = {"save_all": True, "append_images": [image.rotate(90)]}
    for name, modes, options in [
        ("PNG", "RGBA P L", {}), ("JPEG", "RGB L CMYK", {}), ("JPEG", "RGB", {"progressive": True}),
        ("BMP", "RGB P", {}), ("GIF", "RGB", moving), ("WEBP", "RGBA", moving), ("WEBP", "RGB", {}),
    ]:  # fmt: skip
        for mode in modes.split():
            image.convert(mode).save(file := io.BytesIO(), name, **options)
            pictures.append(file.getvalue())
    decoders = [tf.io.decode_image, tf.io.decode_gif, tf.io.decode_png, tf.image.extract_jpeg_shape]
    decoders += [lambda data: tf.io.decode_jpeg(data, 1, ratio=2), lambda data: tf.io.decode_image(data, 3)]

    def attempt(chance):
        data = mutate_bytes(chance.choice(pictures), chance)
        with refusing(Invalid, naming="[Op:"):
            chance.choice(decoders)(with_png_checksums(data) if data.startswith(b"\x89PNG") else data)

    return attempt

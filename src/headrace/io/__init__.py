"""Reads and writes files, TFRecords and `Example` messages, and decodes CSV, images and raw bytes."""

from headrace._src.api.image.codecs import (
    decode_and_crop_jpeg as decode_and_crop_jpeg,
    decode_bmp as decode_bmp,
    decode_gif as decode_gif,
    decode_image as decode_image,
    decode_jpeg as decode_jpeg,
    decode_png as decode_png,
    decode_webp as decode_webp,
    encode_jpeg as encode_jpeg,
    encode_png as encode_png,
    extract_jpeg_shape as extract_jpeg_shape,
    is_jpeg as is_jpeg,
)
from headrace._src.api.parsing import (
    FixedLenFeature as FixedLenFeature,
    FixedLenSequenceFeature as FixedLenSequenceFeature,
    RaggedFeature as RaggedFeature,
    SparseFeature as SparseFeature,
    VarLenFeature as VarLenFeature,
    decode_csv as decode_csv,
    parse_example as parse_example,
    parse_sequence_example as parse_sequence_example,
    parse_single_example as parse_single_example,
    parse_single_sequence_example as parse_single_sequence_example,
)
from headrace._src.api.strings.serialization import (
    decode_base64 as decode_base64,
    decode_compressed as decode_compressed,
    decode_json_example as decode_json_example,
    decode_proto as decode_proto,
    decode_raw as decode_raw,
    deserialize_many_sparse as deserialize_many_sparse,
    encode_base64 as encode_base64,
    encode_proto as encode_proto,
    matching_files as matching_files,
    parse_tensor as parse_tensor,
    read_file as read_file,
    serialize_many_sparse as serialize_many_sparse,
    serialize_sparse as serialize_sparse,
    serialize_tensor as serialize_tensor,
    write_file as write_file,
)
from headrace._src.base.namespace import public as _public
from headrace._src.formats.graphs.message_files import write_graph as write_graph
from headrace._src.storage.tfrecord import TFRecordOptions as TFRecordOptions, TFRecordWriter as TFRecordWriter

__getattr__, __dir__ = _public(__name__)

"""Image files to pixels and back, through Pillow and simplejpeg. As in TensorFlow, each decoder takes any format."""

from __future__ import annotations

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_MOST_PLAIN_PIXELS = 1 << 26  # Past this, Pillow decides whether the size is believable.
_GRAY = np.array([9797, 19234, 3737], np.uint32)  # In 32768ths, as libpng weighs red, green and blue.


@contextlib.contextmanager
def _opened(contents: bytes) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(contents), formats=_FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise ValueError("Unknown image file format. One of JPEG, PNG, GIF, BMP, WebP required.") from None
    except (OSError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"Invalid image data, size {len(contents)}: {error}") from None


def _wide_png(contents: bytes) -> np.ndarray:
    """Pillow keeps one byte of each 16-bit colour sample, so read the file once for each byte."""

    def read(layout: str) -> np.ndarray:
        with _opened(contents) as image:
            image.tile = [image.tile[0]._replace(args=layout)]
            return np.asarray(image)

    layout = {2: "RGB", 4: "LA", 6: "RGBA"}[contents[25]]
    if layout == "LA":
        return read("RGBA").view(">u2").astype(np.uint16)
    return read(layout + ";16B").astype(np.uint16) << 8 | read(layout + ";16L")


def _still(image: Any, contents: bytes) -> np.ndarray:
    """The file's own channels, as uint8 or uint16."""
    if image.format == "PNG" and contents[24] == 16:
        return _wide_png(contents) if contents[25] else np.asarray(image, np.uint16)[..., None]
    gray = image.mode in ("1", "L", "LA") or image.format == "BMP" and contents[28] == 8 and image.mode != "P"
    mode = ("L" if gray else "RGB") + ("A" if image.has_transparency_data else "")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    present = pixels.shape[-1]
    if channels in (0, present):
        return pixels
    color = pixels[..., : 1 if present < 3 else 3]
    if channels < 3 <= present:
        color = ((color @ _GRAY + (16384 if pixels.itemsize == 2 else 0)) >> 15).astype(pixels.dtype)[..., None]
    elif present < 3 <= channels:
        color = color.repeat(3, -1)
    if channels % 2:
        return color
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([color, opaque if present % 2 else pixels[..., -1:]], -1)


def _plain_jpeg(contents: bytes, channels: int, ratio: int, fancy: bool, accurate: bool) -> np.ndarray | None:
    """A flawless gray or colour JPEG; None for any other file.

    Pillow cannot pair the quick transform with smooth colour, as TensorFlow does by default. This also
    takes half of its time, and lets other threads run throughout.
    """
    if not contents.startswith(b"\xff\xd8") or channels == 4:
        return None
    import simplejpeg

    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(contents)
        if space in ("CMYK", "YCCK") or height * width > _MOST_PLAIN_PIXELS:
            return None
        return simplejpeg.decode_jpeg(
            contents, "GRAY" if channels == 1 or not channels and space == "Gray" else "RGB", not accurate, not fancy,
            *((-(-height // ratio), -(-width // ratio)) if ratio > 1 else ()),
        )  # fmt: skip
    except ValueError:  # Pillow reads past small flaws, and explains the others.
        return None


def _any_format(contents: bytes, channels: int, frames: bool, ratio: int, fancy: bool) -> np.ndarray:
    from PIL import Image, ImageSequence

    with _opened(contents) as image:
        if image.format in ("JPEG", "MPO"):
            if channels == 4:
                raise ValueError("JPEG does not support 4 channels")
            size = tuple(-(-side // ratio) for side in image.size)
            image.draft("L" if channels == 1 else None, tuple(max(1, side // ratio) for side in image.size))
            image.decoderconfig = (image.decoderconfig[0], int(not fancy))
            pixels = _still(image if image.size == size else image.resize(size), contents)
        elif image.format in ("GIF", "WEBP"):
            mode = "RGBA" if image.format == "WEBP" and image.has_transparency_data else "RGB"
            if frames:
                count, most = image.n_frames, 2 * (Image.MAX_IMAGE_PIXELS or np.inf)  # Pillow limits only each frame.
                if count * image.width * image.height > most:
                    raise ValueError(f"{count} frames of size {image.size} are over the limit of {most} pixels")
                pixels = np.stack([np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(image)])
            else:
                pixels = np.asarray(image.convert(mode))
        else:
            pixels = _still(image, contents)
        return _with_channels(pixels, channels)


def _decode(
    contents: bytes, channels: int, dtype: DType = dtypes.uint8, frames: bool = False, ratio: int = 1,
    fancy: bool = True, accurate: bool = False,
) -> np.ndarray:  # fmt: skip
    """With `frames`, a format that can be animated gets a leading axis."""
    pixels = _plain_jpeg(contents, channels, ratio, fancy, accurate)
    if pixels is None:
        pixels = _any_format(contents, channels, frames, ratio, fancy)
    widening = 257 if contents.startswith(b"\x89PNG") else 256
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    if pixels.dtype == dtype.numpy:
        return pixels
    return (pixels >> 8).astype(np.uint8) if dtype is dtypes.uint8 else pixels * np.uint16(widening)


def _decoded_shape(contents: Operand, *_: Any, channels: int = 3, ratio: int = 1, **attrs: Any) -> Any:
    shapes.with_rank(contents, 0, "contents")
    if channels not in (0, 1, 3, 4):
        raise ValueError(f"`channels` must be 0, 1, 3 or 4, but is {channels}")
    if ratio not in (1, 2, 4, 8):
        raise ValueError(f"`ratio` must be 1, 2, 4 or 8, but is {ratio}")
    if attrs.get("dct_method", "") not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise ValueError(f"`dct_method` must be '', 'INTEGER_FAST' or 'INTEGER_ACCURATE', not {attrs['dct_method']!r}")
    return None if attrs.get("expand_animations") else (None, None, channels or None)


def _animation_shape(contents: Operand, **attrs: Any) -> Shape:
    return None, *_decoded_shape(contents, **attrs)


def _codec(signature: str, shape: Any = _decoded_shape, **allowed: Any) -> Any:
    return op(signature, shape=shape, host=True, gradient=False, **allowed)


@_codec("DecodeImage(contents: string) -> image: dtype", dtype=(dtypes.uint8, dtypes.uint16, dtypes.float32))
def decode_image(
    contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8, expand_animations: bool = True
) -> Array:
    return _decode(contents.item(), channels, dtype, expand_animations)


@_codec("DecodePng(contents: string) -> image: dtype", dtype=(dtypes.uint8, dtypes.uint16))
def decode_png(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    return _decode(contents.item(), channels, dtype)


@_codec("DecodeBmp(contents: string) -> image: uint8")
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    return _decode(contents.item(), channels)


@_codec("DecodeGif(contents: string) -> image: uint8", _animation_shape)
def decode_gif(contents: Array) -> Array:
    return np.array(_decode(contents.item(), 3, frames=True), ndmin=4, copy=None)


@_codec("DecodeWebP(contents: string) -> image: dtype", _animation_shape, dtype=(dtypes.uint8,))
def decode_webp(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    return np.array(_decode(contents.item(), channels, frames=True), ndmin=4, copy=None)


def _decode_jpeg(
    contents: Array, *crop_window: Array, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True,
    try_recover_truncated: bool = False, acceptable_fraction: float = 1.0, dct_method: str = "",
) -> Array:  # fmt: skip
    data = contents.item()
    if try_recover_truncated and acceptable_fraction < 1 and data.startswith(b"\xff\xd8"):
        data += b"\xff\xd9"  # With an end marker, the decoder fills in what is missing.
    pixels = _decode(data, channels, ratio=ratio, fancy=fancy_upscaling, accurate=dct_method == "INTEGER_ACCURATE")
    for window in crop_window:
        top, left, height, width = window.tolist()
        pixels = pixels[top : top + height, left : left + width]
        if min(top, left) < 0 or min(height, width) < 1 or pixels.shape[:2] != (height, width):
            raise ValueError(f"Invalid JPEG data or crop window: {window.tolist()} is not inside the image")
    return pixels


_codec("DecodeJpeg(contents: string) -> image: uint8")(_decode_jpeg)
_codec("DecodeAndCropJpeg(contents: string, crop_window: int32) -> image: uint8")(_decode_jpeg)


@_codec("ExtractJpegShape(contents: string) -> image_shape: output_type", lambda *_, **__: (3,), output_type=INDEX)
def jpeg_shape(contents: Array, *, output_type: DType = dtypes.int32) -> Array:
    with _opened(contents.item()) as image:
        if image.format not in ("JPEG", "MPO"):
            raise ValueError(f"Invalid JPEG data: this is a {image.format} file")
        return np.array([image.height, image.width, len(image.getbands())], output_type.numpy)


def _jpeg_shape(image: Operand, *_: Any, **__: Any) -> Shape:
    if shapes.with_rank(image, 3, "image")[2] not in (None, 1, 3) or 0 in (image.shape or ()):
        raise ValueError("A JPEG image must have 1 or 3 channels, and must not be empty")
    return ()


@_codec("EncodeJpeg(image: uint8) -> contents: string", _jpeg_shape)
def encode_jpeg(
    image: Array, *, format: str = "", quality: int = 95, progressive: bool = False, optimize_size: bool = False,
    chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300, y_density: int = 300,
    xmp_metadata: bytes = b"",
) -> bytes:  # fmt: skip
    from PIL import Image

    gray, file = image.shape[2] == 1, io.BytesIO()
    if format not in ("", "grayscale" if gray else "rgb"):
        raise ValueError(f"The format {format!r} does not suit an image of {image.shape[2]} channels")
    if not 0 <= quality <= 100 or density_unit not in ("in", "cm"):
        raise ValueError(f"`quality` must be in [0, 100] and the unit 'in' or 'cm': got {quality}, {density_unit!r}")
    Image.fromarray(image[..., 0] if gray else image).save(
        file, "JPEG", quality=quality, progressive=progressive, optimize=optimize_size, xmp=xmp_metadata,
        subsampling=2 if chroma_downsampling and not gray else 0, dpi=(x_density, y_density),
    )  # fmt: skip
    if density_unit == "cm":
        file.getbuffer()[13] = 2  # The unit's place in the JFIF header; Pillow writes only inches.
    return file.getvalue()


@_codec("EncodeJpegVariableQuality(images: uint8, quality: int32) -> contents: string", _jpeg_shape)
def encode_jpeg_at(images: Array, quality: Array) -> bytes:
    return encode_jpeg.body(images, quality=quality.item())


def _png(image: np.ndarray, compression: int) -> bytes:
    """Pillow cannot write 16-bit colour, and the format is short. Rows are stored as changes from the one above."""
    height, width, channels = image.shape
    rows = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    rows = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 8 * image.itemsize, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), compression), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _png_shape(image: Operand, compression: int) -> Shape:
    dims = shapes.with_min_rank(image, 3, "image")
    if dims and (dims[-1] not in (None, 1, 2, 3, 4) or 0 in dims[-3:]) or not -1 <= compression <= 9:
        raise ValueError("A PNG image must have pixels, 1 to 4 channels and a `compression` in [-1, 9]")
    return dims and dims[:-3]


@_codec("EncodePng(image: T) -> contents: string", _png_shape, T=(dtypes.uint8, dtypes.uint16))
def encode_png(image: Array, *, compression: int = -1) -> Array:
    files = [_png(each, compression) for each in image.reshape(-1, *image.shape[-3:])]
    return np.array(files, object).reshape(image.shape[:-3])

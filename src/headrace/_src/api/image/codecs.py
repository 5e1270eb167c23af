"""Decodes and encodes image files."""

from __future__ import annotations

from typing import Any

from headrace._src.api.image.color import convert_image_dtype
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def decode_image(
    contents: Any, channels: int | None = None, dtype: Any = dtypes.uint8, name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:  # fmt: skip
    """Decodes a JPEG, PNG, BMP, GIF or WebP file. With `expand_animations` the last two get an axis of frames."""
    dtype = dtypes.as_dtype(dtype)
    direct = dtype if dtype in (dtypes.uint8, dtypes.float32) else dtypes.uint16
    image = raw.DecodeImage(contents, channels, direct, expand_animations, name)
    return image if direct is dtype else convert_image_dtype(image, dtype)


def decode_jpeg(
    contents: Any, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True, try_recover_truncated: bool = False,
    acceptable_fraction: float = 1, dct_method: str = "", name: str | None = None,
) -> Tensor:  # fmt: skip
    """Decodes a JPEG file to uint8, `ratio` times smaller. Zero `channels` means as many as it has."""
    options = channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    return raw.DecodeJpeg(contents, *options, name)


def decode_and_crop_jpeg(
    contents: Any, crop_window: Any, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True,
    try_recover_truncated: bool = False, acceptable_fraction: float = 1, dct_method: str = "", name: str | None = None,
) -> Tensor:  # fmt: skip
    """`decode_jpeg` for the window [top, left, height, width]."""
    options = channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    return raw.DecodeAndCropJpeg(contents, crop_window, *options, name)


def decode_png(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Tensor:
    """Decodes a PNG file to uint8 or uint16."""
    return raw.DecodePng(contents, channels, dtype, name)


def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Tensor:
    """Decodes a BMP file to uint8."""
    return raw.DecodeBmp(contents, channels, name)


def decode_gif(contents: Any, name: str | None = None) -> Tensor:
    """Decodes a GIF file to [frames, height, width, 3]."""
    return raw.DecodeGif(contents, name)


def decode_webp(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Tensor:
    """Decodes a WebP file to [frames, height, width, channels]."""
    return raw.DecodeWebP(contents, channels, dtype, name)


def encode_jpeg(
    image: Any, format: str = "", quality: int = 95, progressive: bool = False, optimize_size: bool = False,
    chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300, y_density: int = 300,
    xmp_metadata: str = "", name: str | None = None,
) -> Tensor:  # fmt: skip
    """Encodes a uint8 image of one or three channels as a JPEG file."""
    options = format, quality, progressive, optimize_size, chroma_downsampling, density_unit, x_density, y_density
    return raw.EncodeJpeg(image, *options, xmp_metadata, name)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """Encodes a uint8 or uint16 image, or each of a batch, as a PNG file."""
    return raw.EncodePng(convert_to_tensor(image), compression, name)


def extract_jpeg_shape(contents: Any, output_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The height, width and channels in a JPEG file's header."""
    return raw.ExtractJpegShape(contents, output_type, name)


def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    """Whether the bytes start as a JPEG file's do."""
    return raw.Equal(raw.Substr(contents, 0, 3), b"\xff\xd8\xff", name=name)


def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None) -> Tensor:
    """Gives an image the artifacts of being saved as a JPEG file of this quality."""
    image = convert_to_tensor(image)
    contents = raw.EncodeJpegVariableQuality(convert_image_dtype(image, dtypes.uint8, True), jpeg_quality)
    channels = image._dims[-1] if image._dims else None
    return convert_image_dtype(raw.DecodeJpeg(contents, channels, dct_method=dct_method), image.dtype, True, name)

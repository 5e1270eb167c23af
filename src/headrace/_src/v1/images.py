"""TensorFlow 1's image functions. Its resizes treat a pixel as its corner rather than its centre."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.v1.mirror import tf


class ResizeMethod:
    """The ways that `resize_images` can interpolate."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _resizer(op: str) -> Any:
    def resize(
        images: Any, size: Any, align_corners: bool = False, name: Any = None, half_pixel_centers: bool = False
    ) -> Any:
        """Resizes a batch of images by the method that this function is named for."""
        return getattr(raw, op)(images, size, align_corners, half_pixel_centers, name=name)

    return resize


resize_bilinear, resize_bicubic = _resizer("ResizeBilinear"), _resizer("ResizeBicubic")
resize_nearest_neighbor = _resizer("ResizeNearestNeighbor")


def resize_area(images: Any, size: Any, align_corners: bool = False, name: Any = None) -> Any:
    """Resizes a batch of images by averaging over areas."""
    return raw.ResizeArea(images, size, align_corners, name=name)


def resize_images(
    images: Any, size: Any, method: Any = ResizeMethod.BILINEAR, align_corners: bool = False,
    preserve_aspect_ratio: bool = False, name: Any = None,
) -> Any:  # fmt: skip
    """Resizes an image or a batch. An image that already has the size is returned as it is."""
    methods = {"bilinear": resize_bilinear, "nearest": resize_nearest_neighbor, "bicubic": resize_bicubic}
    methods["area"] = resize_area
    resize = (methods | dict(enumerate(methods.values()))).get(method)
    images, size = convert_to_tensor(images), convert_to_tensor(size, dtypes.int32)
    if resize is None or images.ndim not in (3, 4) or not size.shape.is_compatible_with([2]):
        raise ValueError("Resizing needs a known `method`, `images` with 3 or 4 dimensions, and a `size` of two items.")
    if preserve_aspect_ratio:
        present = tf.cast(tf.shape(images)[-3:-1], dtypes.float32)
        size = tf.cast(tf.round(present * tf.reduce_min(tf.cast(size, dtypes.float32) / present)), dtypes.int32)
    if (known := tf.get_static_value(size)) is not None and tuple(known) == images._dims[-3:-1]:
        return images
    return (
        resize(images, size, align_corners, name) if images.ndim == 4 else resize(images[None], size, align_corners)[0]
    )


def extract_glimpse(
    input: Any, size: Any, offsets: Any, centered: bool = True, normalized: bool = True, uniform_noise: bool = True,
    name: Any = None,
) -> Any:  # fmt: skip
    """Cuts a window from each image, and fills what lies outside with noise."""
    return raw.ExtractGlimpse(input, size, offsets, centered, normalized, uniform_noise, name=name)


def sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any = None, seed2: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """tf.image.sample_distorted_bounding_box. Its two seeds are added into one."""
    return tf.image.sample_distorted_bounding_box(
        image_size, bounding_boxes, (seed or 0) + (seed2 or 0), *args, **kwargs
    )

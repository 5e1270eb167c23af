import colorsys

import numpy as np
from PIL import Image
from scipy import ndimage

import headrace
from tests.ops.table import Case, checks, floats, integers

Invalid = headrace.errors.InvalidArgumentError
X = floats(2, 6, 8, 3, low=0, high=1)
BYTES = integers(6, 8, 3, high=256, dtype=np.uint8)
BOXES = np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 2, 1, 3], [1, 1, 0, 0]])
SCORES = np.float32([0.8, 0.9, 0.3, 0.5])
PILLOW = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}


def by_pillow(x, size, method):
    planes = [[Image.fromarray(image[..., c]).resize(size[::-1], method) for c in range(3)] for image in x]
    return np.moveaxis(np.array(planes), 1, -1)


def resized(method, size, antialias, expected):
    def function(tf, x):
        return tf.image.resize(x, size, method, antialias=antialias)

    return Case(f"resize_{method}_{size}_{antialias}", function, [X], expected, order=0)


def sampled(x, rows, columns, **options):
    planes = [
        [ndimage.map_coordinates(image[..., c], [rows, columns], order=1, **options) for c in range(3)] for image in x
    ]
    return np.moveaxis(np.array(planes), 1, -1)


def shifted(fill_mode, mode):
    def function(tf, x):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=x, transforms=[[1, 0, -2.5, 0, 1, 1.25, 0, 0]], output_shape=[6, 8], fill_value=0.5,
            interpolation="BILINEAR", fill_mode=fill_mode,
        )  # fmt: skip

    rows, columns = np.mgrid[:6, :8]
    return Case(fill_mode, function, [X], sampled(X, rows + 1.25, columns - 2.5, mode=mode, cval=0.5), order=0)


def same(name, expected, *arguments, x=X, order=1):
    return Case(name, lambda tf, x: getattr(tf.image, name)(x, *arguments), [x], expected, order)


def per_pixel(function):
    return lambda x: np.apply_along_axis(lambda pixel: function(*pixel), -1, x)


def in_hsv(change):
    return per_pixel(lambda *rgb: colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*rgb))))


def ssim(a, b):
    def blur(x):
        return ndimage.gaussian_filter(x.astype(np.float64), 1.5, radius=1, axes=(1, 2))[:, 1:-1, 1:-1]

    m, n = blur(a), blur(b)
    structure = (2 * (blur(a * b) - m * n) + 9e-4) / (blur(a * a + b * b) - m * m - n * n + 9e-4)
    return ((2 * m * n + 1e-4) / (m * m + n * n + 1e-4) * structure).mean((1, 2, 3))


def sobel(x):
    planes = [[[ndimage.sobel(image[..., c], d, mode="mirror") for d in (0, 1)] for c in range(3)] for image in x]
    return np.transpose(planes, (0, 3, 4, 1, 2))


CASES = [
    *(resized(name, (4, 13), True, by_pillow(X, (4, 13), method)) for name, method in PILLOW.items()),
    resized("bilinear", (9, 11), False, by_pillow(X, (9, 11), Image.BILINEAR)),
    resized("bicubic", (12, 16), False, by_pillow(X, (12, 16), Image.BICUBIC)),
    resized("lanczos3", (1, 2), True, by_pillow(X, (1, 2), Image.LANCZOS)),
    resized("nearest", (3, 16), False, X[:, 1::2].repeat(2, 2)),
    resized("area", (3, 2), False, X.reshape(2, 3, 2, 2, 4, 3).mean((2, 4))),
    Case("resize_bytes", lambda tf, x: tf.image.resize(x, [3, 8]), [BYTES], BYTES.reshape(3, 2, 8, 3).mean(1)),
    Case("resize_empty_batch", lambda tf, x: tf.image.resize(x, [3, 4]), [X[:0]], X[:0, :3, :4], order=0),
    Case("resize_to_nothing", lambda tf, x: tf.image.resize(x, [0, 4]), [X], raises=(Invalid, "positive")),
    Case("resize_aspect", lambda tf, x: tf.image.resize(x, [3, 9], "nearest", True), [X], X[:, 1::2, 1::2]),
    same("resize_with_pad", np.pad(X[0, 1::2, 1::2], [(1, 2), (0, 0), (0, 0)]), 6, 4, "nearest", x=X[0]),
    same("resize_with_crop_or_pad", np.pad(X[0, 1:4], [(0, 0), (1, 2), (0, 0)]), 3, 11, x=X[0]),
    same("central_crop", X[0, 1:5, 2:6], 0.5, x=X[0]),
    same("flip_left_right", X[:, :, ::-1]),
    same("flip_up_down", BYTES[::-1], x=BYTES),
    same("transpose", X[0].swapaxes(0, 1), x=X[0]),
    *(
        Case(f"rot90_{k}", lambda tf, x, k: tf.image.rot90(x, k), [X[0], np.int32(k)], np.rot90(X[0], k))
        for k in range(4)
    ),
    same("rgb_to_hsv", per_pixel(colorsys.rgb_to_hsv), order=2),
    same("hsv_to_rgb", per_pixel(colorsys.hsv_to_rgb), order=2),
    same("adjust_hue", in_hsv(lambda h, s, v: ((h - 0.3) % 1, s, v)), -0.3, order=0),
    same("adjust_saturation", in_hsv(lambda h, s, v: (h, min(1, 2 * s), v)), 2.0, order=0),
    same("adjust_contrast", 3 * X - 2 * X.mean((1, 2), keepdims=True), 3.0),
    same("adjust_gamma", 3 * X**2, 2, 3),
    same("adjust_brightness", BYTES * 0 + 255, 2.0, x=BYTES),
    same("rgb_to_grayscale", X @ [[0.2989], [0.587], [0.114]]),
    same("grayscale_to_rgb", X[..., [0, 0, 0]], x=X[..., :1]),
    same("per_image_standardization", (BYTES - BYTES.mean()) / BYTES.std(), x=BYTES),
    Case("yuv", lambda tf, x: tf.image.yuv_to_rgb(tf.image.rgb_to_yuv(x)), [X], X),
    Case("yiq", lambda tf, x: tf.image.yiq_to_rgb(tf.image.rgb_to_yiq(x)), [X / 4], X / 4),
    same("convert_image_dtype", BYTES / 255, "float32", x=BYTES),
    same("convert_image_dtype", BYTES.astype(np.int16) * 128, "int16", x=BYTES),
    same("convert_image_dtype", [0, 127, 255], "uint8", True, x=np.float32([-1, 0.5, 2])),
    shifted("CONSTANT", "grid-constant"),
    shifted("NEAREST", "nearest"),
    shifted("REFLECT", "reflect"),
    same("crop_and_resize", sampled(X[1:], *np.mgrid[1:4:3j, 0:3.5:4j]), [[0.2, 0, 0.8, 0.5]], [1], [3, 4], order=0),
    Case(
        "crop_of_a_missing_image",
        lambda tf, x, which: tf.image.crop_and_resize(x, BOXES[:1], which, [2, 2]),
        [X, np.int32([2])],
        raises=(headrace.errors.OutOfRangeError, "box_index"),
    ),
    same("extract_patches", X.reshape(2, 6, 4, 6), [1, 1, 2, 1], [1, 1, 2, 1], [1] * 4, "SAME", order=2),
    same("extract_glimpse", X[:, 1:3, 2:5], [2, 3], [[1, 2], [1, 2]], False, False, order=0),
    Case("psnr", lambda tf, x: tf.image.psnr(x, x + 0.1, 1), [X], [20, 20], order=0),
    Case("ssim", lambda tf, x: tf.image.ssim(x, x * x, 1, 3), [X], ssim(X, X * X), order=0),
    Case("multiscale", lambda tf, x: tf.image.ssim_multiscale(x, x, 1, (0.5, 0.5), 3), [X], [1, 1], order=0),
    same("sobel_edges", sobel),
    same("total_variation", sum(abs(np.diff(X, axis=d)).sum((1, 2, 3)) for d in (1, 2))),
    same("image_gradients", [np.diff(X, axis=d, append=X.take([-1], d)) for d in (1, 2)]),
    same("non_max_suppression", [1, 2], SCORES, 9, x=BOXES),
    same("non_max_suppression_padded", [[1, 0, 0], 1], SCORES, 3, 0.5, 0.4, True, x=BOXES),
    same("non_max_suppression_overlaps", [1, 0], SCORES, 2, x=np.eye(4, dtype=np.float32)),
    same(
        "non_max_suppression_with_scores",
        [[1, 0], [0.9, 0.8 * np.exp(-((9 / 11) ** 2))]],
        *(SCORES, 2, 1.0, 0.0, 0.5),
        x=BOXES,
        order=0,
    ),
    same(
        "combined_non_max_suppression",
        [[[[0, 0.1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]]], [[0.9, 0.3, 0]], [[0, 0, 0]], [2]],
        *(SCORES[None, :, None], 5, 3),
        x=BOXES[None, :, None],
        order=0,
    ),
    same(
        "draw_bounding_boxes",
        np.pad([[0]], 1, constant_values=7)[None, ..., None],
        *(BOXES[None, :1], [[7.0]]),
        x=np.zeros((1, 3, 3, 1), np.float32),
        order=0,
    ),
]

DIFFERS = {
    "hsv_to_rgb": "TensorFlow has no gradient",
    "non_max_suppression_padded": "TensorFlow takes the order of every box's corners from the first box",
}

test_op = checks(CASES, DIFFERS)

"""Image and audio files, random augmentation, and the gradients of image ops that compute in float32."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import headrace as tf
from tests.ops.table import floats, integers

PIXELS = integers(9, 12, 3, high=256, dtype=np.uint8)
SMOOTH = np.broadcast_to(np.arange(0, 240, 10, dtype=np.uint8)[:, None, None], (24, 16, 3))
X = floats(2, 5, 6, 3, low=0, high=1)
METHODS = ["bilinear", "nearest", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]


def saved(format, pixels=PIXELS, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_round_trip(dtype, channels):
    pixels = integers(5, 7, channels, high=np.iinfo(dtype).max, dtype=dtype)
    assert_array_equal(tf.io.decode_png(tf.io.encode_png(pixels), dtype=dtype), pixels)


def test_lossless_formats():
    assert_array_equal(tf.io.decode_bmp(saved("BMP")), PIXELS)
    assert_array_equal(tf.io.decode_webp(saved("WEBP", lossless=True)), PIXELS[None])
    assert_allclose(tf.io.decode_image(saved("PNG"), dtype=tf.float32), PIXELS / 255, rtol=1e-6)
    assert_array_equal(tf.io.decode_png(saved("PNG"), 4)[..., 3], 255)
    assert_array_equal(tf.io.decode_png(saved("PNG", SMOOTH, "L"), 3), SMOOTH)
    assert_array_equal(tf.io.decode_png(saved("PNG", SMOOTH), 1), SMOOTH[..., :1])


def test_animation():
    contents = saved("GIF", SMOOTH, save_all=True, append_images=[Image.fromarray(255 - SMOOTH)])
    assert_array_equal(tf.io.decode_gif(contents), [SMOOTH, 255 - SMOOTH])
    assert_array_equal(tf.io.decode_image(contents, expand_animations=False), SMOOTH)


def test_jpeg():
    contents = tf.io.encode_jpeg(SMOOTH)
    whole = tf.io.decode_jpeg(contents).numpy()
    assert_allclose(tf.io.decode_jpeg(contents, dct_method="INTEGER_ACCURATE").numpy().astype(int), SMOOTH, atol=2)
    assert tf.io.is_jpeg(contents) and not tf.io.is_jpeg(saved("PNG"))
    assert_array_equal(tf.io.extract_jpeg_shape(contents), SMOOTH.shape)
    assert tf.io.decode_jpeg(contents, channels=1, ratio=4).shape == (6, 4, 1)
    assert_array_equal(tf.io.decode_and_crop_jpeg(contents, [1, 2, 3, 4]), whole[1:4, 2:6])
    assert_allclose(tf.image.adjust_jpeg_quality(SMOOTH / np.float32(255), 90), SMOOTH / 255, atol=0.02)
    with pytest.raises(tf.errors.InvalidArgumentError, match="crop window"):
        tf.io.decode_and_crop_jpeg(contents, [20, 2, 9, 4])


@pytest.mark.parametrize("contents", [b"", b"not an image", saved("JPEG")[:650], saved("PNG")[:90]], ids=len)
def test_bad_image_files(contents):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Op:DecodeImage"):
        tf.io.decode_image(contents)


def test_wav():
    contents = tf.audio.encode_wav([[0.5], [-2.0]], 8000)
    audio, rate = tf.audio.decode_wav(contents, desired_channels=2, desired_samples=3)
    assert_array_equal(audio, [[0.5, 0.5], [-1, -1], [0, 0]])
    assert rate == 8000
    for size in (0, 20, -1):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Invalid WAV"):
            tf.audio.decode_wav(contents.numpy()[:size])


LINEAR = {method: lambda x, method=method: tf.image.resize(x, [3, 17], method) for method in METHODS}
LINEAR["crop"] = lambda x: tf.image.crop_and_resize(x, [[0.1, -0.2, 0.9, 0.7]], [1], [3, 4])
LINEAR["shift"] = lambda x: tf.raw_ops.ImageProjectiveTransformV2(
    images=x, transforms=[[1, 0, 2, 0, 1, -1, 0, 0]], output_shape=[5, 6], interpolation="NEAREST"
)


@pytest.mark.parametrize("name", LINEAR)
def test_gradient_is_the_transpose(name):
    function, x = LINEAR[name], tf.constant(X)
    dy = tf.constant(floats(*function(x).shape))
    with tf.GradientTape() as outer:
        outer.watch(dy)
        with tf.GradientTape() as inner:
            inner.watch(x)
            total = tf.reduce_sum(function(x) * dy)
        back = tf.reduce_sum(inner.gradient(total, x) * x)
    assert_allclose(back, total, rtol=1e-4)
    assert_allclose(outer.gradient(back, dy), function(x), atol=1e-5)


def test_gradient_of_crop_boxes():
    ramp = np.add.outer(2 * np.arange(5), np.arange(9)).astype(np.float32)[None, ..., None]
    boxes = tf.constant([[0.1, 0.2, 0.7, 0.9]])
    with tf.GradientTape() as tape:
        tape.watch(boxes)
        corner = tf.image.crop_and_resize(ramp, boxes, [0], [2, 2])[0, 0, 1]
    assert_allclose(tape.gradient(corner, boxes), [[8, 0, 0, 8]], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("brightness", [0.5]), ("hue", [0.5]), ("contrast", [0.1, 2]), ("saturation", [0.1, 2]), ("crop", [[3, 3, 3]]),
     ("jpeg_quality", [10, 90]), ("flip_left_right", []), ("flip_up_down", [])],
)  # fmt: skip
def test_augmentation_follows_its_seed(name, arguments):
    stateful, stateless = getattr(tf.image, "random_" + name), getattr(tf.image, "stateless_random_" + name)
    assert len({stateful(PIXELS, *arguments, seed=1).numpy().tobytes() for _ in range(30)}) > 1
    assert len({stateless(PIXELS, *arguments, seed=[1, n]).numpy().tobytes() for n in range(9)}) > 1
    traced = tf.function(lambda x: stateless(x, *arguments, seed=[1, 2]))
    assert_allclose(traced(X[0]), stateless(X[0], *arguments, seed=[1, 2]), atol=1e-5)


def test_distorted_boxes_cover_the_object():
    options = {"image_size": [40, 60, 3], "bounding_boxes": [[[0.25, 0.25, 0.5, 0.5]]], "min_object_covered": 1.0}
    for sample, seed in (
        (tf.image.sample_distorted_bounding_box, 1),
        (tf.image.stateless_sample_distorted_bounding_box, [1, 2]),
    ):
        begin, size, _ = map(np.asarray, sample(**options, seed=seed))
        assert (begin[:2] <= [10, 15]).all() and ((begin + size)[:2] >= [20, 30]).all()


def test_batches_are_treated_image_by_image():
    for change in (tf.image.rot90, tf.image.transpose, lambda x: tf.image.resize_with_crop_or_pad(x, 3, 9)):
        assert_array_equal(change(X), [change(image) for image in X])


def test_crops_outside_the_image_are_refused():
    with pytest.raises(ValueError, match="width must be >= target"):
        tf.image.crop_to_bounding_box(X, 0, 3, 2, 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="value.shape >= size"):
        tf.image.random_crop(X, [2, 9, 9, 3])


def test_speech_features():
    tone = np.sin(np.arange(640) * 2 * np.pi / 16).astype(np.float32)[:, None]
    spectrum = tf.raw_ops.AudioSpectrogram(input=tone, window_size=256, stride=128)
    assert_allclose(spectrum[0, :, 15:18], [[32, 64, 32]] * 4, rtol=1e-5)
    # A gain moves only the first coefficient.
    quiet, loud = (tf.raw_ops.Mfcc(spectrogram=spectrum * 0 + n**2, sample_rate=8000) for n in (1, 2))
    assert_allclose((loud - quiet)[0, 0], [np.log(2) * 80**0.5] + [0] * 12, atol=1e-4)


def test_jpeg_transforms_differ_slightly_and_the_accurate_one_is_pillows():
    contents = saved("JPEG")
    accurate = tf.io.decode_jpeg(contents, dct_method="INTEGER_ACCURATE").numpy()
    assert_array_equal(accurate, np.asarray(Image.open(io.BytesIO(contents))))
    assert 0 < np.abs(tf.io.decode_jpeg(contents).numpy().astype(int) - accurate).max() <= 6


def test_jpeg_with_stray_bytes_or_in_cmyk():
    contents = saved("JPEG", SMOOTH)
    for other in (contents[:20] + b"\0\0" + contents[20:], saved("JPEG", SMOOTH, "CMYK")):
        assert_allclose(tf.io.decode_jpeg(other, 3).numpy().astype(int), SMOOTH, atol=12)


def test_jpeg_that_claims_to_be_huge():
    contents = saved("JPEG")
    at = contents.index(b"\xff\xc0") + 5
    with pytest.raises(tf.errors.InvalidArgumentError, match="Invalid image data"):
        tf.io.decode_jpeg(contents[:at] + b"\x7f\x00\x7f\x00" + contents[at + 4 :])

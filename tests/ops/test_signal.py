import numpy as np
import scipy.fft
import scipy.signal

from tests.ops.table import Case, checks, floats

X, Y, SIGNAL = (floats(*shape, dtype=np.float64, seed=i) for i, shape in enumerate([(2, 3, 4), (2, 3, 4), (2, 24)]))


def fourier(name, expected, *arguments, **keywords):
    """Complex values travel as their parts, so that gradients are checked too."""
    real_input = name.startswith("r")

    def function(tf, a, b):
        z = getattr(tf.signal, name)(a if real_input else tf.complex(a, b), *arguments, **keywords)
        return tf.math.real(z), tf.math.imag(z)

    z = expected(X if real_input else X + 1j * Y)
    return Case(f"{name}{arguments}", function, [X, Y], [z.real, z.imag], order=1)


def cosine(kind, norm, n=None):
    function = lambda tf, x: tf.signal.dct(x, kind, n, norm=norm)
    return Case(f"dct_{kind}_{norm}_{n}", function, [X[0]], scipy.fft.dct(X[0], kind, n, norm=norm), order=1)


def window(name, expected, *arguments):
    return Case(f"{name}{arguments}", lambda tf: getattr(tf.signal, name)(*arguments), [], expected)


def frames(x, length, step):
    return np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::step, :]


def stft_and_back(tf, x):
    undo = tf.signal.inverse_stft_window_fn(2)
    return tf.signal.inverse_stft(tf.signal.stft(x, 6, 2), 6, 2, window_fn=undo)[..., 6:-6]


def mel_filters():
    mel = lambda hertz: 1127 * np.log1p(hertz / 700)
    edges, bins = np.linspace(mel(125), mel(3800), 6), mel(np.linspace(0, 4000, 9))
    return np.transpose([np.interp(bins, edges[i : i + 3], [0, 1, 0]) for i in range(4)])


CASES = [
    fourier("fft", np.fft.fft),
    fourier("ifft", np.fft.ifft),
    fourier("fft2d", np.fft.fft2),
    fourier("ifft2d", np.fft.ifft2),
    fourier("fft3d", np.fft.fftn),
    fourier("ifft3d", np.fft.ifftn),
    fourier("rfft", np.fft.rfft),
    fourier("rfft", lambda x: np.fft.rfft(x, 3), [3]),
    fourier("rfft2d", lambda x: np.fft.rfft2(x, [2, 7]), [2, 7]),
    fourier("rfft3d", np.fft.rfftn),
    fourier("irfft", np.fft.irfft),
    fourier("irfft2d", lambda x: np.fft.irfft2(x, [4, 5]), [4, 5]),
    fourier("irfft3d", np.fft.irfftn),
    fourier("fftnd", lambda x: np.fft.fftn(x, [3, 2], [0, 1], "ortho"), [3, 2], [0, 1], "ortho"),
    fourier("ifftnd", lambda x: np.fft.ifftn(x, norm="forward"), norm="forward"),
    fourier("rfftnd", lambda x: np.fft.rfftn(x, axes=[0, 1]), axes=[0, 1]),
    fourier("irfftnd", lambda x: np.fft.irfftn(x, axes=[1]), axes=[1]),
    Case("rfft_empty", lambda tf, x: tf.signal.rfft(x), [floats(0, 4)], np.zeros((0, 3))),
    Case("rfft_integers", lambda tf, x: tf.signal.rfft(x), [np.int32([1, 2])], raises=(ValueError, "float32")),
    Case("fftshift", lambda tf, x: tf.signal.fftshift(x), [X], np.fft.fftshift),
    Case("ifftshift", lambda tf, x: tf.signal.ifftshift(x, -2), [X], lambda x: np.fft.ifftshift(x, -2)),
    cosine(1, None),
    cosine(2, None, 6),
    cosine(3, None, 3),
    cosine(4, None),
    *(cosine(kind, "ortho") for kind in (2, 3, 4)),
    Case("idct", lambda tf, x: tf.signal.idct(x, norm="ortho"), [X], scipy.fft.idct(X, norm="ortho"), order=0),
    window("hann_window", scipy.signal.get_window("hann", 6), 6),
    window("hann_window", [1], 1),
    window("hamming_window", np.hamming(6), 6, False),
    window("kaiser_window", np.kaiser(7, 5), 7, 5),
    window("kaiser_bessel_derived_window", scipy.signal.windows.kaiser_bessel_derived(8, 12), 8),
    window("vorbis_window", np.sin(np.pi / 2 * np.sin(np.pi * np.arange(0.5, 4) / 4) ** 2), 4),
    window("linear_to_mel_weight_matrix", mel_filters(), 4, 9),
    Case("frame", lambda tf, x: tf.signal.frame(x, 5, 3), [SIGNAL], frames(SIGNAL, 5, 3)),
    Case(
        "frame_padded", lambda tf, x: tf.signal.frame(x, 3, 2, True, 9), [np.int32([1, 2, 3])], [[1, 2, 3], [3, 9, 9]]
    ),
    Case("frame_short", lambda tf, x: tf.signal.frame(x, 5, 1, axis=0), [floats(2, 3)], np.zeros((0, 5, 3)), order=0),
    Case("overlap", lambda tf, x: tf.signal.overlap_and_add(x, 2), [np.ones((1, 2, 3), "f")], [[1, 1, 2, 1, 1]]),
    Case(
        "stft",
        lambda tf, x: tf.abs(tf.signal.stft(x, 6, 4)),
        [SIGNAL],
        abs(np.fft.rfft(frames(SIGNAL, 6, 4) * scipy.signal.get_window("hann", 6), 8)),
    ),
    Case("inverse_stft", stft_and_back, [SIGNAL], SIGNAL[:, 6:-6], order=1),
    Case(
        "mdct",
        lambda tf, x: tf.signal.inverse_mdct(tf.signal.mdct(x, 8))[..., 4:-4],
        [SIGNAL],
        SIGNAL[:, 4:-4],
        order=0,
    ),
    Case("mfccs", lambda tf, x: tf.signal.mfccs_from_log_mel_spectrograms(x), [X], scipy.fft.dct(X) / 8**0.5, order=0),
]

DIFFERS = {
    "fftnd([3, 2], [0, 1], 'ortho')": "TensorFlow has no kernel for the CPU",
    "ifftnd()": "TensorFlow has no kernel for the CPU",
    "rfftnd()": "TensorFlow has no kernel for the CPU",
    "irfftnd()": "TensorFlow has no kernel for the CPU",
}

test_op = checks(CASES, DIFFERS)

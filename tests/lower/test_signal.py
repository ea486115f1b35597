import numpy as np
import pytest

from tests.lower.support import check, scalar
from tests.support import floats, values


def as_complex(x):
    return x.astype(float) @ np.array([1, 1j])[: x.shape[-1]]


def as_pairs(z, dtype):
    return np.stack([z.real, z.imag], -1).astype(dtype)


@pytest.mark.parametrize(
    ("parts", "length", "inverse", "onesided"), [(1, 9, 0, 1), (2, 4, 0, 0), (2, 10, 1, 0)]
)
def test_dft(parts, length, inverse, onesided):
    x = floats(2, 6, 3, parts)
    check("DFT", x, scalar(length), opset=17, inverse=inverse, onesided=onesided, tolerance=1e-4)


@pytest.mark.parametrize("length", [None, 5, 12])
def test_inverse_of_one_side(length):
    x = values(np.float64, 2, 5, 2)
    expected = [np.fft.irfft(as_complex(x), length)[..., None]]
    check("DFT", x, length and np.array(length), inverse=1, onesided=1, expected=expected)


def test_dft_with_the_axis_at_run_time():
    x = values(np.float16, 4, 3, 1)
    expected = [as_pairs(np.fft.fft(as_complex(x), axis=0), np.float16)]
    check("DFT", x, None, np.array(-3), expected=expected)


@pytest.mark.parametrize("shape", [(1, 48_000, 2), (1, 521, 1), (0, 4, 1)])
def test_long_and_empty_transforms(shape):
    x = floats(*shape) / np.float32(shape[1] ** 0.5)
    check("DFT", x, expected=[as_pairs(np.fft.fft(as_complex(x)), np.float32)])


@pytest.mark.parametrize(("parts", "window"), [(1, floats(7)), (2, floats(7)), (1, None)])
def test_stft(parts, window):
    x = floats(2, 21, parts)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), 7, 1)[:, ::3]
    spectra = np.fft.fft(frames * (1 if window is None else window))
    expected = [as_pairs(spectra[..., :4] if parts == 1 else spectra, np.float32)]
    length = np.array(7) if window is None else None
    check("STFT", x, np.array(3), window, length, onesided=2 - parts, expected=expected)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op, periodic):
    check(op, np.array(400, np.int32), periodic=periodic)


@pytest.mark.parametrize(
    ("counts", "edges", "dtype"),
    [
        ((80, 400, 16_000), (0, 8000), 1),
        ((9, 99, 10_000), (300, 4000), 11),
        ((5, 32, 99), (1, 40), 6),
    ],
)
def test_mel_weight_matrix(counts, edges, dtype):
    for operand in (scalar, np.array):
        given = [*map(operand, counts), *(operand(edge, np.float32) for edge in edges)]
        check("MelWeightMatrix", *given, output_datatype=dtype)


def test_a_window_in_double_is_precise():
    check("HannWindow", scalar(9), periodic=0, output_datatype=11, expected=[np.hanning(9)])

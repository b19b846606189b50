"""Windows, frequencies and short-time transforms, where PyTorch's OpInfo entries do not reach."""

import pytest
import torch

import clorch
from tests.oracle import agree, assert_matches, fail_alike, sample, with_gradients


def test_windows():
    def body(lib):
        plain = [lib.bartlett_window, lib.blackman_window, lib.hamming_window, lib.hann_window, lib.kaiser_window]
        windows = [make(n, periodic) for make in plain for n in (0, 1, 2, 7, 8) for periodic in (True, False)]
        return (
            windows,
            lib.hamming_window(9, True, 0.3, 0.2, dtype=lib.float64),
            lib.kaiser_window(9, False, 3.5, requires_grad=True),
        )

    agree(body, executors=["cold"])


def test_frequencies():
    def body(lib):
        makers = (lib.fft.fftfreq, lib.fft.rfftfreq)
        return [make(n, 0.3) for make in makers for n in (1, 4, 5)], lib.fft.fftfreq(3, out=lib.ones(3).double())

    agree(body, executors=["cold"])


def test_transforms_over_more_dimensions_than_xla_takes_at_once():
    def body(lib):
        x = sample(lib, 2, 3, 2, 2, 3, dtype="float64", grad=True)
        transforms = (lib.fft.fftn, lib.fft.ifftn, lib.fft.rfftn, lib.fft.irfftn, lib.fft.hfftn, lib.fft.ihfftn)
        return [with_gradients(lib, transform(x), x) for transform in transforms]

    agree(body)


def test_stft_options():
    def body(lib):
        x, window = sample(lib, 2, 40, dtype="float64"), sample(lib, 8, dtype="float64")
        return (
            x.stft(8, 1, 4, window[:4], center=False, align_to_window=True, return_complex=True),
            x.stft(8, window=window, pad_mode="circular", normalized=True, onesided=False, return_complex=True),
            x.stft(8, window=window + 1j),
        )

    agree(body, strides=True)


def test_istft_inverts_stft_and_pads_to_length():
    x, window = sample(clorch, 2, 32), clorch.hann_window(8)
    spectrum = x.stft(8, window=window, return_complex=True)
    with pytest.warns(UserWarning, match="padded with zeros"):
        restored = spectrum.istft(8, window=window, length=40)
    clorch.testing.assert_close(restored[:, :32], x)
    assert restored[:, 36:].tolist() == [[0] * 4] * 2


def test_ihfftn_along_one_dimension_fills_out():
    out = clorch.empty(0, dtype=clorch.complex64)
    clorch.fft.ihfftn(sample(clorch, 4, 3), dim=[0], out=out)
    assert_matches(out, torch.fft.ihfft(sample(torch, 4, 3), dim=0))


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.hann_window(-1),
        lambda lib: lib.hann_window(3, dtype=lib.int64),
        lambda lib: lib.fft.fftfreq(3, dtype=lib.int64),
        lambda lib: lib.fft.fft(lib.ones(4), norm="unitary"),
        lambda lib: lib.fft.fft(lib.ones(4).bfloat16()),
        lambda lib: lib.ones(32).stft(8, window=lib.ones(8)),
        lambda lib: lib.ones(32).stft(8, window=lib.ones(7), return_complex=True),
        lambda lib: lib.ones(5, 9, dtype=lib.complex64).istft(8, window=lib.hann_window(8), center=False),
        lambda lib: lib.ones(4, 9, dtype=lib.complex64).istft(8, window=lib.ones(8)),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)

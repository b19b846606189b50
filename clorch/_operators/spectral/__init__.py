"""Fourier transforms and their windows. The names of `torch.fft` and `torch.signal` are exported by those packages."""

from clorch._operators.spectral.short_time import istft, stft
from clorch._operators.spectral.windows import (
    bartlett_window,
    blackman_window,
    hamming_window,
    hann_window,
    kaiser_window,
)

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window", "stft"]

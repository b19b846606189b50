"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._operators.algebra.matrices import in_double_precision
from clorch._operators.arguments import require_tensors
from clorch._operators.arranging.splitting import overlap_add
from clorch._operators.mathematics.complex_numbers import view_as_real
from clorch._operators.neural.padding import pad
from clorch._operators.spectral import fourier
from clorch._operators.toolkit import COMPLEX, FLOATING, METHOD, Array, Tensor, checks, composite, dtypes, op, xp
from clorch._runtime.observe import callsite

__all__ = ["istft", "stft"]

# Below this sum of squared windows, a sample cannot be recovered.
_LEAST_COVERAGE = 1e-11
# Up to here, double precision takes no noticeable time.
_MOST_WIDENED_SAMPLES = 1 << 14


def _pad(input: Tensor, before: int, after: int, mode: str = "constant") -> Any:

    return pad(input[None], (before, after), mode)[0] if before or after else input


def _framing(name: str, n_fft: int, hop_length: int | None, win_length: int | None) -> tuple[int, int, int]:
    n_fft = checks.integer(n_fft, "n_fft")
    hop = n_fft // 4 if hop_length is None else checks.integer(hop_length, "hop_length")
    width = n_fft if win_length is None else checks.integer(win_length, "win_length")
    if hop <= 0 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, "
            f"but got hop_length={hop}, win_length={width} and n_fft={n_fft}"
        )
    return n_fft, hop, width


def _frame_window(name: str, input: Tensor, window: Tensor | None, width: int, n_fft: int) -> Any:
    """The window, centred in a frame."""
    if window is None:
        callsite.warn(f"{name}: A window was not provided, so a rectangular one is used. Pass window= to silence this")
        window = input.new_ones(width, dtype=input.dtype.to_real())
    require_tensors(name, window=window)
    if window.shape != (width,):
        raise RuntimeError(f"{name}: expected a 1D window of size win_length={width}, but got {list(window.shape)}")
    before = (n_fft - width) // 2
    return _pad(window, before, n_fft - width - before)


def _spectra(transform: Callable[..., Any], frames: Tensor, weights: Tensor, norm: str | None) -> Any:
    is_single = {frames.dtype, weights.dtype} <= {dtypes.float32, dtypes.complex64}
    if is_single and frames.is_cpu and frames.numel() <= _MOST_WIDENED_SAMPLES:
        return transform(in_double_precision(frames) * in_double_precision(weights), norm=norm).to(dtypes.complex64)
    return transform(frames * weights, norm=norm)


@composite(METHOD)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    if input.ndim not in (1, 2) or input.dtype._category not in (FLOATING, COMPLEX):
        raise RuntimeError(
            f"stft: expected a 1D or 2D floating point or complex tensor, not {input.ndim}D {input.dtype}"
        )
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window applies only with center=False")
    n_fft, hop, width = _framing("stft", n_fft, hop_length, win_length)
    weights = _frame_window("stft", input, window, width, n_fft)
    is_complex = input.is_complex() or weights.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs an explicit return_complex. Pass True")
    if onesided and is_complex:
        raise RuntimeError("stft: onesided=True needs a real input and a real window")
    signal = _pad(input, n_fft // 2, n_fft // 2, pad_mode) if center else input
    if signal.size(-1) < n_fft:
        raise RuntimeError(f"stft: expected n_fft <= {signal.size(-1)}, the signal's length, but got n_fft={n_fft}")
    if align_to_window:
        before = (n_fft - width) // 2
        signal = _pad(signal, before, n_fft - width - before, pad_mode)
    transform = fourier.fft if is_complex or onesided is False else fourier.rfft
    spectrum = _spectra(transform, signal.unfold(-1, n_fft, hop), weights, "ortho" if normalized else None)
    spectrum.transpose_(-2, -1)
    if return_complex is False:
        callsite.warn("stft: return_complex=False is deprecated. Pass True and call view_as_real on the result")
        return view_as_real(spectrum)
    return spectrum


def _check_coverage(coverage: Array) -> None:
    if (abs(coverage) < _LEAST_COVERAGE).any():
        raise RuntimeError(
            f"istft: window overlap add min: {abs(coverage).min()}. The windows leave some samples uncovered"
        )


@op(portable=True, check=_check_coverage, gradient=lambda grad: grad)
def _covering(coverage: Array) -> Array:
    return xp.asarray(coverage)


@composite(METHOD)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    if not input.is_complex() or input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(
            f"istft: expected a non-empty complex tensor of 2 or 3 dimensions, not {input.dtype} {list(input.shape)}"
        )
    n_fft, hop, width = _framing("istft", n_fft, hop_length, win_length)
    bins, frames = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {expected} frequencies with onesided={onesided}, but got {bins}")
    if hop > width:
        raise RuntimeError(f"istft: expected hop_length <= win_length, but got {hop} and {width}")
    weights = _frame_window("istft", input, window, width, n_fft)
    if onesided if return_complex else weights.is_complex():
        raise RuntimeError("istft: a complex window needs return_complex=True, which needs onesided=False")
    transform = fourier.ifft if return_complex else fourier.irfft
    pieces = transform(input.transpose(-2, -1), n_fft, norm="ortho" if normalized else None) * weights
    covered = n_fft + hop * (frames - 1)
    start = n_fft // 2 if center else 0
    end = covered - start if length is None else start + checks.integer(length, "length")
    if end <= start:
        raise RuntimeError(f"istft: the signal would have length {end - start}")
    signal = overlap_add(pieces, pieces.ndim - 2, covered, hop)[..., start:end]
    coverage = overlap_add((weights * weights).expand(frames, n_fft), 0, covered, hop)[start:end]
    if end > covered:
        callsite.warn("istft: the signal is shorter than length, so it is padded with zeros")
    return _pad(signal / _covering(coverage), 0, max(end - covered, 0))

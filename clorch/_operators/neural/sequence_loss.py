"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.construction import as_tensor
from clorch._operators.neural.reduction import chosen_reduction, reduced
from clorch._operators.toolkit import COMPLEX, INTEGRAL, Array, Promote, Raw, Tensor, checks, composite, dtypes, op
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax, jnp

__all__ = ["ctc_loss"]


def _log_total(terms: Array) -> Array:
    """logsumexp over the first axis, whose gradient is zero, not NaN, if every term is impossible."""
    largest = jax.lax.stop_gradient(terms.max(0))
    impossible = largest == -jnp.inf
    total = jnp.exp(terms - jnp.where(impossible, 0, largest)).sum(0)
    return jnp.log(jnp.where(impossible, 1, total)) + largest


def _label_rows(targets: Array, target_lengths: Array, steps: int) -> Array:
    """One padded row for each sample. No more labels than there are steps can be emitted."""
    if targets.ndim == 2:
        return targets[:, :steps]
    places = (jnp.cumsum(target_lengths) - target_lengths)[:, None] + jnp.arange(min(len(targets), steps))
    return targets[jnp.clip(places, 0, max(len(targets) - 1, 0))]


def _alignment_losses(
    log_probs: Array, targets: Array, input_lengths: Array, target_lengths: Array, blank: int
) -> Array:
    steps, samples, classes = log_probs.shape
    labels = jnp.clip(_label_rows(targets, target_lengths, steps), 0, classes - 1)
    # The states are the labels, with a blank before, between and after them.
    width = 2 * labels.shape[1] + 1
    states, places = jnp.full((samples, width), blank).at[:, 1::2].set(labels), jnp.arange(width)

    def shifted(array: Array, count: int, fill: float) -> Array:
        return jnp.pad(array, ((0, 0), (count, 0)), constant_values=fill)[:, :width]

    may_skip = states != shifted(states, 2, blank)

    def advance(reached: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        emitted, is_running = step
        skipping = jnp.where(may_skip, shifted(reached, 2, -jnp.inf), -jnp.inf)
        arriving = _log_total(jnp.stack([reached, shifted(reached, 1, -jnp.inf), skipping]))
        return jnp.where(is_running[:, None], arriving + emitted, reached), None

    start = jnp.full((samples, width), -jnp.inf, log_probs.dtype).at[:, 0].set(0)
    emissions = jnp.take_along_axis(log_probs, states[None], 2)
    reached, _ = jax.lax.scan(advance, start, (emissions, jnp.arange(steps)[:, None] < input_lengths))
    last = 2 * target_lengths[:, None]
    return -_log_total(jnp.where((places == last) | (places == last - 1), reached, -jnp.inf).T)


def _gradient(
    grad: Array,
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    blank: int,
    zero_infinity: bool,
) -> Array:
    losses, pull_back = jax.vjp(
        lambda varied: _alignment_losses(varied, targets, input_lengths, target_lengths, blank), log_probs
    )
    # PyTorch adds the probabilities, which a preceding log_softmax cancels.
    slopes = pull_back(jnp.ones_like(losses))[0] + jnp.exp(log_probs)
    infinite = jnp.isposinf(losses)[:, None]
    slopes = jnp.where(infinite | jnp.isneginf(log_probs), jnp.nan, slopes)
    counts = (jnp.arange(len(log_probs))[:, None] < input_lengths)[..., None] & ~(infinite & zero_infinity)
    return jnp.where(counts, slopes * grad[:, None], 0)


def _check(log_probs_spec: Spec, targets: Array, input_lengths: Array, target_lengths: Array) -> None:
    steps, _, classes = log_probs_spec.shape
    for name, lengths, most in (("input", input_lengths, steps), ("target", target_lengths, targets.shape[-1])):
        bad = (lengths < 0) | (lengths > most)
        if bad.any():
            raise RuntimeError(f"Expected {name}_lengths between 0 and {most}, but got {lengths[bad][0]}")
    if targets.ndim == 1 and target_lengths.sum() != len(targets):
        raise RuntimeError(f"target_lengths add up to {target_lengths.sum()}, but there are {len(targets)} targets")
    used = targets if targets.ndim == 1 else targets[np.arange(targets.shape[1]) < target_lengths[:, None]]
    bad = (used < 0) | (used >= classes)
    if bad.any():
        raise RuntimeError(f"target {used[bad][0]} is out of range for {classes} classes")


@op(promote=Promote.MATCH, refuses=(COMPLEX,), gradient=_gradient, check=_check)
def _ctc_loss(
    log_probs: Array, targets: Raw, input_lengths: Raw, target_lengths: Raw, blank: int, zero_infinity: bool
) -> Array:
    if log_probs.ndim != 3 or log_probs.size == 0:
        raise RuntimeError(f"Expected non-empty log_probs of shape (T, N, C) or (T, C), not {list(log_probs.shape)}")
    _, samples, classes = log_probs.shape
    if not 0 <= blank < classes:
        raise RuntimeError(f"blank must be one of the {classes} classes, but got {blank}")
    if targets.ndim != 1 and targets.shape[:-1] != (samples,):
        raise RuntimeError(f"Expected targets to be 1-D or of shape ({samples}, S), not {list(targets.shape)}")
    if not len(input_lengths) == len(target_lengths) == samples:
        raise RuntimeError(
            f"Expected {samples} input_lengths and target_lengths, not {len(input_lengths)} and {len(target_lengths)}"
        )
    losses = _alignment_losses(log_probs, targets, input_lengths, target_lengths, blank)
    return jnp.where(jnp.isposinf(losses), 0, losses) if zero_infinity else losses


def _lengths(given: Tensor | Sequence[int], name: str, log_probs: Tensor) -> Any:
    if isinstance(given, Tensor) and given.dtype._category != INTEGRAL:
        raise RuntimeError(f"{name} must be integral, but got {given.dtype}")
    lengths = given if isinstance(given, Tensor) else checks.sizes((given,), name)
    return as_tensor(lengths, dtype=dtypes.int64, device=log_probs.device).reshape(-1)


@composite()
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    reduction = chosen_reduction(None, None, reduction)
    unbatched, label_counts = log_probs.ndim == 2, _lengths(target_lengths, "target_lengths", log_probs)
    losses = _ctc_loss(
        log_probs.unsqueeze(1) if unbatched else log_probs,
        targets.to(log_probs.device, dtypes.int64),
        _lengths(input_lengths, "input_lengths", log_probs),
        label_counts,
        blank,
        bool(zero_infinity),
    )
    if reduction == "mean":
        losses = losses / label_counts.clamp_min(1)
    return reduced(losses.squeeze(0) if unbatched else losses, reduction)

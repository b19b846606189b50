"""Attention and its gradient for a block of queries at a time, so that memory grows only with the length."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._operators.softmax import softmax_gradient
from clorch._operators.toolkit import Array, cast, checks, constant, dtypes, on_numpy, xp
from clorch._runtime.ir import sizes
from clorch._runtime.ir.arrays import is_for_accelerator, matmul, summed_to
from clorch._runtime.system.deferred import jax

# Only this many scores exist at a time. An accelerator needs more to keep it busy.
_SCORES_ON_CPU, _SCORES_ON_ACCELERATOR, _FEWEST_QUERIES = 1 << 21, 1 << 26, 16
# SplitMix64's increment and multipliers.
_GAMMA, _FIRST_FACTOR, _SECOND_FACTOR = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))

# Takes the rows of some queries from an array that has a row for each, or one for all.
Rows = Callable[[Any], Any]
Block = tuple[list[Array], list[Array]]


def _by_queries(block: Callable[[Rows, Array], Block], query: Array, key: Array) -> Block:
    """`block` takes `Rows` and the queries' positions. Its first results are joined, and its others are added up."""
    length, others = query.shape[-2], math.prod(checks.broadcast(query.shape[:-2], key.shape[:-2])) * key.shape[-2]
    if sizes.varies(query, key):
        return block(lambda array: array, xp.arange(length))
    size = max(_FEWEST_QUERIES, (_SCORES_ON_ACCELERATOR if is_for_accelerator() else _SCORES_ON_CPU) // max(others, 1))
    if length <= size:
        return block(lambda array: array, xp.arange(length))

    def at(start: Any, count: int) -> Block:
        def rows(array: Any) -> Any:
            if array is None or array.ndim < 2 or array.shape[-2] == 1:
                return array
            return (
                array[..., start : start + count, :]
                if on_numpy()
                else jax.lax.dynamic_slice_in_dim(array, start, count, -2)
            )

        return block(rows, start + xp.arange(count))

    def add_block(totals: list[Array], start: Any) -> Block:
        own, terms = at(start, size)
        return [total + term for total, term in zip(totals, terms, strict=True)], own

    first, totals = at(0, length % size or size)
    starts, parts = range(length % size or size, length, size), [first]
    if on_numpy():
        for start in starts:
            totals, own = add_block(totals, start)
            parts.append(own)
    else:
        totals, stacks = jax.lax.scan(add_block, totals, np.array(starts))
        parts.append(
            [xp.moveaxis(each, 0, -3).reshape(*each.shape[1:-2], len(starts) * size, each.shape[-1]) for each in stacks]
        )
    return [xp.concatenate(pieces, -2) for pieces in zip(*parts, strict=True)], totals


def _wide_product(left: Array, right: Array) -> Array:
    """`left @ right.mT`, not rounded to a half type, in which a score may overflow."""
    if on_numpy():
        wide = dtypes.widened(dtypes.of(left))
        return matmul(cast(left, wide), cast(right, wide).mT)
    # Given `right.mT` and a batch dimension of size one, XLA makes a transposed copy.
    return xp.einsum("...le,...se->...ls", left, right, preferred_element_type=dtypes.widened(dtypes.of(left))._numpy)


def _repeated(shared: Array, sharers: int) -> Array:
    return shared if sharers == 1 else xp.repeat(shared, sharers, -3)


def _shared(grad: Array, sharers: int) -> Array:
    if sharers == 1:
        return grad
    return grad.reshape(*grad.shape[:-3], grad.shape[-3] // sharers, sharers, *grad.shape[-2:]).sum(-3)


def _drawn(state: Array, positions: Array) -> Array:
    """The numbers at these positions in the stream of a SplitMix64."""
    mixed = state + (positions.astype(np.uint64) + np.uint64(1)) * _GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST_FACTOR
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND_FACTOR
    return mixed ^ (mixed >> np.uint64(31))


class Attention:
    """`keep` has a bit for each score, or is a seed. Each head of key and value serves `sharers` of the query's.

    Where sizes vary it works on whole buffers, and hides the padding as it hides masked keys.
    """

    def __init__(
        self,
        query: Array,
        key: Array,
        value: Array,
        mask: Any,
        keep: Any,
        kept_scale: float,
        causal: bool,
        scale: float,
        sharers: int,
    ) -> None:
        self.given = query, key, value, mask
        self.is_padded = sizes.is_padded(*self.given)
        if self.is_padded:
            query, key, value, mask = (each if each is None else sizes.at_capacity(each) for each in self.given)
        self.query, self.key, self.value, self.mask = query, _repeated(key, sharers), _repeated(value, sharers), mask
        self.keep, self.kept_scale, self.causal, self.scale, self.sharers = keep, kept_scale, causal, scale, sharers
        self.batch = checks.broadcast(query.shape[:-2], self.key.shape[:-2])
        if mask is not None:
            checks.require_broadcastable_to(mask.shape, (*self.batch, query.shape[-2], key.shape[-2]))

    def _weights(self, rows: Rows, positions: Array) -> tuple[Array, Array]:
        """And the logarithm of the total that each row was divided by."""
        scores, mask, keys = (
            _wide_product(rows(self.query), self.key) * self.scale,
            rows(self.mask),
            xp.arange(self.key.shape[-2]),
        )
        if self.causal:
            scores = xp.where(positions[:, None] >= keys, scores, -xp.inf)
        if mask is not None:
            scores = xp.where(mask, scores, -xp.inf) if mask.dtype == bool else scores + cast(mask, scores.dtype)
        if self.is_padded:
            length, key_count = (each.shape[-2] for each in self.given[:2])
            scores = xp.where((positions[:, None] < length) & (keys < key_count), scores, -xp.inf)
        largest = constant(scores).max(-1, keepdims=True, initial=-xp.inf)
        sees_nothing = largest == -xp.inf  # Such a row gets weights of zero, not NaN.
        weights = xp.exp(scores - xp.where(sees_nothing, 0, largest))
        total = xp.where(sees_nothing, 1, weights.sum(-1, keepdims=True))
        return weights * (1 / total), largest + xp.log(total)

    def _dropout(self, rows: Rows, positions: Array) -> Callable[[Array], Array]:
        if self.keep is None:
            return lambda array: array
        count = self.key.shape[-2]
        if self.keep.ndim:
            is_kept = xp.unpackbits(rows(self.keep), -1, count=count, bitorder="little")
        else:  # A score's fate follows from its place alone, whatever the blocks and the buffers are.
            places = xp.ix_(*map(xp.arange, self.batch), positions, xp.arange(count))
            numbers = functools.reduce(_drawn, places, self.keep.astype(np.uint64))
            is_kept = numbers >> np.uint64(32) < np.uint64(2**32 / self.kept_scale if self.kept_scale else 0)
        return lambda array: xp.where(is_kept, array, 0) * self.kept_scale

    def forward(self) -> tuple[Array, Array]:
        """The result, and the logarithm of each query's total."""

        def block(rows: Rows, positions: Array) -> Block:
            weights, log_total = self._weights(rows, positions)
            kept = cast(self._dropout(rows, positions)(weights), self.query.dtype)
            return [matmul(kept, self.value), log_total], []

        (result, log_totals), _ = _by_queries(block, self.query, self.key)
        if self.is_padded:
            query, key, value, _ = self.given
            shared = [each.shape[:-2] if self.sharers == 1 else (*each.shape[:-3], 1) for each in (key, value)]
            result = sizes.cut(
                result, (*xp.broadcast_shapes(query.shape[:-2], *shared), query.shape[-2], value.shape[-1])
            )
            log_totals = sizes.cut(log_totals, (*xp.broadcast_shapes(query.shape[:-2], shared[0]), query.shape[-2], 1))
        return result, log_totals[..., 0]

    def gradients(self, grad: Array) -> list[Any]:
        """For the query, the key, the value and the mask. It computes the weights again."""
        grad, mask = sizes.at_capacity(grad) if self.is_padded else grad, self.mask
        is_biased = mask is not None and mask.dtype != bool
        has_own_rows = is_biased and mask.ndim > 1 and mask.shape[-2] > 1

        def block(rows: Rows, positions: Array) -> Block:
            (weights, _), dropout = self._weights(rows, positions), self._dropout(rows, positions)
            for_scores = softmax_gradient(dropout(_wide_product(rows(grad), self.value)), weights, -1)
            scaled, kept = cast(for_scores * self.scale, self.query.dtype), cast(dropout(weights), self.query.dtype)
            joined = [matmul(scaled, self.key)]
            added = [_wide_product(scaled.mT, rows(self.query).mT), _wide_product(kept.mT, rows(grad).mT)]
            if is_biased:
                (joined if has_own_rows else added).append(summed_to(for_scores, rows(mask).shape))
            return joined, added

        (for_query, *joined), (for_key, for_value, *added) = _by_queries(block, self.query, self.key)
        found = [for_query, _shared(for_key, self.sharers), _shared(for_value, self.sharers), *(joined or added)]
        if self.is_padded:
            pairs = zip(found, self.given, strict=False)
            found = [sizes.cut(summed_to(each, sizes.capacities(like.shape)), like.shape) for each, like in pairs]
        return found + [None] * (not is_biased)

"""Running results of an associative function, in a logarithmic number of steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.func._vmap import vmap
from clorch.utils._pytree import tree_leaves, tree_map


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """`xs` is a tree of tensors, and `combine_fn` joins two of its slices. `combine_mode` is a hint."""
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f"combine_mode is 'pointwise' or 'generic', not {combine_mode!r}")
    leaves = tree_leaves(xs)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise ValueError("associative_scan needs a tensor, or a tree that holds only tensors")
    length = leaves[0].size(dim)
    if any(leaf.size(dim) != length for leaf in leaves):
        raise ValueError(f"The tensors differ in length along dimension {dim}: {[leaf.size(dim) for leaf in leaves]}")
    results = tree_map(lambda x: (x.flip(dim) if reverse else x.clone()).movedim(dim, 0), xs)
    for doublings in range(max(length - 1, 0).bit_length()):
        results = _extended(combine_fn, results, 2**doublings)
    return tree_map(lambda x: (x.flip(0) if reverse else x).movedim(0, dim), results)


def _extended(combine_fn: Callable[[Any, Any], Any], results: Any, span: int) -> Any:
    """From results that each cover `span` slices, those that cover twice as many."""
    earlier, later = tree_map(lambda x: x[:-span], results), tree_map(lambda x: x[span:], results)
    combined = vmap(combine_fn)(earlier, later)
    return tree_map(lambda old, new: cat([old[:span], new]), results, combined)

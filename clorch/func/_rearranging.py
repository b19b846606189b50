"""`rearrange`, in the notation of einops."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack

Groups = list[list[str]]

_GROUP = r"\(([^()]*)\)|([^\s()]+)"


def _parsed(side: str) -> list[list[str] | None]:
    """The names of the axes that make up each dimension. None is an ellipsis outside parentheses."""
    if re.sub(_GROUP, "", side).strip():
        raise ValueError(f"rearrange: the parentheses in '{side}' are nested or unbalanced")
    groups = [None if bare == "..." else (bare or inner).split() for inner, bare in re.findall(_GROUP, side)]
    names = [name for group in groups for name in (["..."] if group is None else group) if name != "1"]
    for name in names:
        if not (name.isidentifier() or name == "...") or names.count(name) > 1:
            raise ValueError(f"rearrange: '{name}' must be an identifier that appears once on each side")
    return [group and [name for name in group if name != "1"] for group in groups]


def _spelled_out(groups: Sequence[list[str] | None], hidden: Sequence[str]) -> Groups:
    spelled: Groups = []
    for group in groups:
        if group is None:
            spelled += [[name] for name in hidden]
        else:
            spelled.append([each for name in group for each in (hidden if name == "..." else [name])])
    return spelled


def _lengths(groups: Groups, shape: Sequence[int], given: dict[str, int]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for group, size in zip(groups, shape, strict=True):
        known = math.prod(given.get(name, 1) for name in group)
        unknown = [name for name in group if name not in given]
        if len(unknown) > 1 or (not known or size % known if unknown else size != known):
            raise RuntimeError(f"rearrange: a dimension of size {size} cannot be split into {group}, given {given}")
        lengths |= {name: given[name] if name in given else size // known for name in group}
    return lengths


def rearrange(tensor: Tensor | Sequence[Tensor], pattern: str, **axes_lengths: int) -> Any:
    """Split, reorder and merge dimensions, as in `rearrange(x, "b (h d) n -> b h n d", h=8)`."""
    whole = tensor if isinstance(tensor, Tensor) else stack(tensor)
    if pattern.count("->") != 1:
        raise ValueError(f"rearrange: the pattern must contain one '->', but it is '{pattern}'")
    left, right = map(_parsed, pattern.split("->"))
    named = sum(group is not None for group in left)
    if whole.ndim < named or (None not in left and whole.ndim != named):
        raise ValueError(f"rearrange: the pattern '{pattern}' does not fit a tensor of {whole.ndim} dimensions")
    hidden = [str(number) for number in range(whole.ndim - named)]
    before, after = _spelled_out(left, hidden), _spelled_out(right, hidden)
    old, new = ([name for group in groups for name in group] for groups in (before, after))
    if set(old) != set(new) or not axes_lengths.keys() <= set(old) or ("..." in pattern and None not in left):
        raise ValueError(f"rearrange: both sides of '{pattern}', and {axes_lengths}, must name the same axes")
    lengths = _lengths(before, whole.shape, axes_lengths)
    moved = whole.reshape([lengths[name] for name in old]).permute([old.index(name) for name in new])
    return moved.reshape([math.prod(lengths[name] for name in group) for group in after])

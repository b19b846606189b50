"""The syntax of `einsum`: from an equation and its operands' shapes to a label for each dimension."""

from __future__ import annotations

import collections
import string
from collections.abc import Sequence
from typing import Any

from clorch._operators.toolkit import Tensor
from clorch._runtime.ir.layout import Shape

# A letter's label is its place here. The dimensions under an ellipsis count back from -1, so that they broadcast.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase

Labels = tuple[int, ...]


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The equation and the operands of a call in the form `operand, sublist, ..., [sublist]`."""
    paired = len(arguments) // 2 * 2
    equation = ",".join(map(_spelled, arguments[1:paired:2]))
    if paired < len(arguments):
        equation += "->" + _spelled(arguments[-1])
    return equation, arguments[:paired:2]


def _spelled(sublist: Any) -> str:
    if isinstance(sublist, Tensor):
        sublist = sublist.tolist()
    for item in sublist:
        if item is not ... and not (isinstance(item, int) and 0 <= item < len(_LETTERS)):
            raise ValueError(f"einsum(): a sublist holds {item!r}, but subscripts run from 0 to 51")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


def parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels, dict[int, int]]:
    """The labels of each operand and of the result, and the size that each label has after broadcasting."""
    given, arrow, wanted = equation.partition("->")
    terms = given.split(",")
    if len(terms) != len(shapes):
        raise RuntimeError(f"einsum(): the equation names {len(terms)} operands, but {len(shapes)} were provided")
    inputs = [
        _operand_labels(term, len(shape), index) for index, (term, shape) in enumerate(zip(terms, shapes, strict=True))
    ]
    sizes = _sizes(inputs, shapes)
    ellipsis = tuple(sorted(label for label in sizes if label < 0))
    if not arrow:
        counts = collections.Counter(label for labels in inputs for label in labels if label >= 0)
        return inputs, (*ellipsis, *sorted(label for label, count in counts.items() if count == 1)), sizes
    before, has_ellipsis, after = _split(wanted, "the output")
    output = (*before, *(ellipsis if has_ellipsis else ()), *after)
    for label in output:
        if label not in sizes:
            raise RuntimeError(f"einsum(): output {_named(label)} does not appear in any operand")
        if output.count(label) > 1:
            raise RuntimeError(f"einsum(): the output repeats {_named(label)}")
    return inputs, output, sizes


def _split(term: str, owner: str) -> tuple[Labels, bool, Labels]:
    """The labels before the ellipsis, whether there is one, and the labels after it."""
    before, ellipsis, after = (part.replace(" ", "") for part in term.partition("..."))
    for letter in before + after:
        if letter == ".":
            raise RuntimeError(f"einsum(): found '.' for {owner} that is not part of its one ellipsis")
        if letter not in _LETTERS:
            raise RuntimeError(f"einsum(): the subscript {letter!r} for {owner} is not an ASCII letter")
    return tuple(map(_LETTERS.index, before)), bool(ellipsis), tuple(map(_LETTERS.index, after))


def _operand_labels(term: str, ndim: int, index: int) -> Labels:
    before, has_ellipsis, after = _split(term, f"operand {index}")
    unnamed = ndim - len(before) - len(after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise RuntimeError(
            f"einsum(): operand {index} is {ndim}D, but the equation gives it {len(before) + len(after)} subscripts"
        )
    return (*before, *range(-unnamed, 0), *after)


def _sizes(inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for index, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        for label, size in zip(labels, shape, strict=True):
            if size != shape[labels.index(label)]:
                raise RuntimeError(
                    f"einsum(): {_named(label)} is repeated for operand {index} but the sizes don't match, "
                    f"{size} != {shape[labels.index(label)]}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise RuntimeError(
                    f"einsum(): {_named(label)} has size {size} in operand {index}, but {sizes[label]} "
                    "elsewhere, and the two do not broadcast"
                )
    return sizes


def _named(label: int) -> str:
    return f"subscript {_LETTERS[label]}" if label >= 0 else f"dimension {label} of the ellipsis"

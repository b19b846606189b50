"""Finds sizes at which a comparison in the user's code, such as `if x.shape[0] == 7`, would come out the other way."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._runtime.observe import callsite
from clorch._runtime.record import capture

Values = Mapping[str, int]
Formula = Callable[[Values], int]

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Remainders and small constants are found among these, and a large constant by its distance.
_SMALL_SIZES = range(2, 66)


class _Watched(int):
    """A size that knows what it would be if the symbols were others."""

    formula: Formula
    watch: Watch
    __hash__ = int.__hash__

    def __bool__(self) -> bool:
        return self != 0

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _formula(number: int) -> Formula:
    return number.formula if isinstance(number, _Watched) else lambda values: number


def _define(name: str, is_reflected: bool) -> None:
    plain = getattr(operator, name)

    def method(self: _Watched, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        first, second, result = _formula(left), _formula(right), plain(int(left), int(right))
        if name in _ARITHMETIC:
            return self.watch.watched(result, lambda values: plain(first(values), second(values)))
        if not callsite.is_ours(sys._getframe(1)):
            self.watch.note(lambda values: plain(first(values), second(values)) != result, int(right) - int(left))
        return result

    setattr(_Watched, f"__{'r' * is_reflected}{name}__", method)


for _name in (*_ARITHMETIC, *_COMPARISONS):
    _define(_name, False)
for _name in _ARITHMETIC:
    _define(_name, True)


class Watch:
    """`formulas` has each size that varies, by what it is at `values`."""

    def __init__(self, values: Values, formulas: Mapping[int, Formula]) -> None:
        self.values, self.formulas = values, formulas
        # A symbol, a size for it, and the line that would then decide otherwise.
        self.turns: dict[tuple[str, int], str] = {}
        self._seen: set[tuple[str, int]] = set()

    def watched(self, number: int, formula: Formula) -> _Watched:
        made = _Watched(number)
        made.formula, made.watch = formula, self
        return made

    def note(self, is_reversed: Callable[[Values], bool], distance: int) -> None:
        line = callsite.user_line()
        if (line, distance) in self._seen:
            return
        self._seen.add((line, distance))
        for name, now in self.values.items():
            near = [now + sign * distance + extra for sign in (1, -1) for extra in (0, 1, -1)]
            for size in sorted({*_SMALL_SIZES, *near}, key=lambda size: abs(size - now)):
                with contextlib.suppress(ZeroDivisionError):
                    if size > 1 and is_reversed({**self.values, name: size}):
                        self.turns.setdefault((name, size), line)
                        break

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        plain_shape, plain_size = Tensor.shape, Tensor.size

        def shown(sizes: Any) -> Any:
            if capture.purity() is None or callsite.is_ours(sys._getframe(2)):
                return sizes
            if not isinstance(sizes, tuple):
                return self.watched(sizes, self.formulas[sizes]) if sizes in self.formulas else sizes
            return tuple.__new__(Size, [self.watched(n, self.formulas[n]) if n in self.formulas else n for n in sizes])

        members: Any = Tensor
        members.shape = property(lambda tensor: shown(plain_shape.__get__(tensor)))
        members.size = lambda tensor, dim=None: shown(plain_size(tensor, dim))
        try:
            yield
        finally:
            del members.shape
            members.size = plain_size

"""Finds the formula that a size or a number follows, from its values in several probes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from clorch._runtime.ir import sizes
from clorch._runtime.ir.sizes import Size

Samples = tuple[int, ...]

_POWERS = (1, -1, 0.5, -0.5)


class NoFormula(Exception):
    pass


class Power(NamedTuple):
    """A float that is `factor * size ** exponent`, as a mean's divisor or attention's scale is."""

    factor: float
    size: Size
    exponent: float

    def of(self, value: Callable[[Size], Any]) -> Any:
        return self.factor * value(self.size) ** self.exponent


class Formulas:
    def __init__(self, symbols: Mapping[str, Size], probes: Sequence[Mapping[str, int]]) -> None:
        self.probes = probes
        self.known: dict[Samples, Size] = {}
        for symbol in symbols.values():
            self.learn(symbol)

    def samples(self, size: Size) -> Samples:
        return tuple(sizes.evaluated(size, values) for values in self.probes)

    def learn(self, size: Size) -> Size:
        """Sizes that always agree get one spelling, the first."""
        return self.known.setdefault(self.samples(size), size) if sizes.is_symbolic(size) else size

    def of_size(self, samples: Samples) -> Size:
        if len(set(samples)) == 1:
            return samples[0]
        if samples not in self.known:
            self.known[samples] = self._search(samples)
        return self.known[samples]

    def _search(self, wanted: Samples) -> Size:
        for samples, make in self._candidates():
            line = _line_through(samples, wanted)
            if line is not None and line[0].denominator == 1:
                return make() * int(line[0]) + int(line[1])
        for samples, size in self.known.items():
            divisor = round(max(samples) / max(*wanted, 1))
            for by in range(max(divisor - 1, 2), divisor + 2):
                for extra in sorted(range(-2 * by - 8, 2 * by + 8), key=abs):
                    if all((each + extra) // by == goal for each, goal in zip(samples, wanted, strict=True)):
                        return (size + extra) // by
        raise NoFormula

    def _candidates(self) -> Iterator[tuple[Samples, Callable[[], Size]]]:
        """Known sizes, then their products and sums. Symbolic arithmetic is slow, so it is put off."""
        known = list(self.known.items())
        for samples, size in known:
            yield samples, lambda size=size: size  # type: ignore[misc]
        for count, combine in ((2, math.prod), (2, sum), (3, math.prod), (2, lambda pair: pair[0] - pair[1])):
            for chosen in itertools.combinations_with_replacement(known, count):
                samples, parts = zip(*chosen, strict=True)
                yield tuple(map(combine, zip(*samples, strict=True))), lambda c=combine, p=parts: c(p)  # type: ignore[misc]
        # The offset of a row that is counted from the end.
        for ((rows, count), (widths, width)), back in itertools.product(itertools.permutations(known, 2), range(1, 9)):
            samples = tuple((each - back) * other for each, other in zip(rows, widths, strict=True))
            yield samples, lambda count=count, width=width, back=back: (count - back) * width  # type: ignore[misc]

    def of_float(self, numbers: Sequence[float]) -> Power:
        for (samples, make), exponent in itertools.product(self._candidates(), _POWERS):
            if min(samples) > 0:
                factor = numbers[0] / samples[0] ** exponent
                pairs = zip(samples, numbers, strict=True)
                if all(math.isclose(factor * size**exponent, number, rel_tol=1e-6) for size, number in pairs):
                    return Power(factor, make(), exponent)
        if all(number.is_integer() for number in numbers):
            return Power(1.0, self.of_size(tuple(map(int, numbers))), 1)
        raise NoFormula


def _line_through(xs: Samples, ys: Samples) -> tuple[Fraction, Fraction] | None:
    """The slope and the intercept. Any two points have a line, so it takes four."""
    other = next((index for index, x in enumerate(xs) if x != xs[0]), None)
    if other is None or len(set(xs)) < 4:
        return None
    run, rise = xs[other] - xs[0], ys[other] - ys[0]
    if any((y - ys[0]) * run != (x - xs[0]) * rise for x, y in zip(xs, ys, strict=True)):
        return None
    return Fraction(rise, run), ys[0] - Fraction(rise, run) * xs[0]

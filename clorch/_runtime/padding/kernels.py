"""The padded form of a kernel: it takes buffers of fixed capacities, and then the true sizes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from clorch._runtime.ir import dtypes, numerics, outlines, sizes
from clorch._runtime.ir.arrays import jaxpr_of, tracing
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.ir.kernel import Kernel, abstract
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.padding import interpreter
from clorch._runtime.padding.operands import fitted

_SIZE = spec_of((), dtypes.int64, CPU)
_MOST_KERNELS = 4096

_made: dict[Any, Kernel | None] = {}


class _Function:
    """`pattern` has the name of a symbol, or a fixed size, for each size of the sample's outline."""

    def __init__(self, sample: Kernel, pattern: Sequence[str | int], capacities: dict[str, int]) -> None:
        self.sample, self.pattern, self.capacities = sample, pattern, capacities
        full = [capacities[size] if isinstance(size, str) else size for size in pattern]
        both = outlines.specs_with(sample, iter(full))
        self.inputs, self.outputs = ([spec_of(spec.shape, spec.dtype, spec.device) for spec in specs] for specs in both)

    def __call__(self, *arrays: Any) -> list[Any]:
        symbols = sizes.symbols(self.capacities)
        general = [symbols[size] if isinstance(size, str) else size for size in self.pattern]
        with sizes.within(self.capacities):
            function, inputs = outlines.resized(self.sample, iter(general))
            traced = jaxpr_of(function, *map(abstract, inputs))
        shapes = [aval.shape for aval in (*traced.in_avals, *traced.out_avals)]
        self._require_sample(shapes)
        # What is known to fit an operand's buffer or a result's needs no larger one.
        pairs = zip(shapes, (*self.inputs, *self.outputs), strict=True)
        known = {str(size): most for shape, spec in pairs for size, most in zip(shape, spec.shape, strict=True)}
        values = dict(zip(self.capacities, arrays[len(inputs) :], strict=True))
        with sizes.within(self.capacities | known):
            results = interpreter.evaluate(traced, arrays[: len(inputs)], values)
        return [fitted(result, spec.shape) for result, spec in zip(results, self.outputs, strict=True)]

    def _require_sample(self, shapes: Sequence[Sequence[sizes.Size]]) -> None:
        """A body that compares a symbol with `==` is told False, and may have taken the wrong turn."""
        pairs = zip(self.pattern, outlines.outline(self.sample).sizes, strict=True)
        values = {name: size for name, size in pairs if isinstance(name, str)}
        found = [tuple(sizes.evaluated(size, values) for size in shape) for shape in shapes]
        if found != [spec.shape for spec in (*self.sample.inputs, *self.sample.outputs)]:
            raise NotImplementedError(f"Traced with symbols, {self.sample} has other shapes")


def padded(sample: Kernel, symbols: Sequence[int | None], capacities: Mapping[int, int]) -> Kernel | None:
    """For the kernels that differ from `sample` only in those sizes of its outline that have a symbol.

    Its last inputs are the symbols' true sizes, in the order of their first use. None if it needs fixed sizes.
    """
    own = outlines.outline(sample)
    names = {symbol: f"n{place}" for place, symbol in enumerate(used(symbols))}
    pattern = tuple(
        [size if symbol is None else names[symbol] for symbol, size in zip(symbols, own.sizes, strict=True)]
    )
    most = {name: capacities[symbol] for symbol, name in names.items()}
    key = (own.form, own.constants, pattern, *most.values())
    if key not in _made:
        if len(_made) >= _MOST_KERNELS:
            _made.clear()
        _made[key] = _tried(sample, _Function(sample, pattern, most), key)
    return _made[key]


def used(symbols: Sequence[int | None]) -> list[int]:
    return [symbol for symbol in dict.fromkeys(symbols) if symbol is not None]


def _tried(sample: Kernel, function: _Function, key: Any) -> Kernel | None:
    if not hasattr(sample.function, "resized"):
        return None
    inputs = [*function.inputs, *[_SIZE] * len(function.capacities)]
    try:
        with tracing(numerics.on_accelerators):
            jaxpr_of(function, *map(abstract, inputs))
    except Exception:  # A symbol is no int, and a body can stumble over that in any way.
        return None
    return Kernel(sample.op, {}, function, inputs, function.outputs, sample.device, portable=False, detail=key)


@functools.cache
def sizes_kernel(count: int, place: device) -> Kernel:
    """It begins a padded program, so that each size is passed once."""
    specs: list[Spec] = [_SIZE] * count
    return Kernel("sizes", {}, lambda *given: given, specs, specs, place, portable=True)


@functools.lru_cache(_MOST_KERNELS)
def resizer(given: Spec, wanted: Spec) -> Kernel:
    fit = functools.partial(fitted, shape=wanted.shape)
    return Kernel("resize", {}, lambda array: [fit(array)], [given], [wanted], given.device, portable=False)

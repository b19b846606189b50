"""`Dim`, and what a `dynamic_shapes` argument says of each tensor's sizes."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._exporting.models import Range


class UserError(RuntimeError):
    """The sizes that are to be dynamic are described wrongly, or the model does not hold for all of them."""


class Hint(enum.Enum):
    AUTO = enum.auto()
    STATIC = enum.auto()
    DYNAMIC = enum.auto()

    def __call__(self, min: int | None = None, max: int | None = None) -> _BoundedHint:
        if self is Hint.STATIC:
            raise TypeError("Dim.STATIC takes no range")
        return _BoundedHint(self, _checked_range(min, max))


class _BoundedHint(NamedTuple):
    hint: Hint
    limits: Range


def _checked_range(least: int | None, most: int | None) -> Range:
    if (least or 0) < 0 or (most is not None and most <= (least or 0)):
        raise AssertionError(f"A dynamic size needs 0 <= min < max, and has min={least} and max={most}")
    return Range(least or 0, most)


class Dim:
    """A size that may vary. Those with one name are equal, and `2 * dim + 1` is one that follows another."""

    AUTO: ClassVar[Hint] = Hint.AUTO
    STATIC: ClassVar[Hint] = Hint.STATIC
    DYNAMIC: ClassVar[Hint] = Hint.DYNAMIC

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not name.isidentifier():
            raise AssertionError(f"A Dim's name must be an identifier, not {name!r}")
        self.__name__, self._limits = name, _checked_range(min, max)
        self._root, self._factor, self._offset = name, 1, 0

    @property
    def min(self) -> int:
        return self._limits.least * self._factor + self._offset

    @property
    def max(self) -> int | float:
        return float("inf") if self._limits.most is None else self._limits.most * self._factor + self._offset

    def _derived(self, factor: Any, offset: Any) -> Dim:
        if type(factor) is not int or type(offset) is not int or factor < 1:
            raise NotImplementedError("A Dim can only be multiplied by a positive int, or have an int added to it")
        made = Dim(self._root, min=self._limits.least, max=self._limits.most)
        made._factor, made._offset = self._factor * factor, self._offset * factor + offset
        made.__name__ = f"{made._factor}*" * (made._factor > 1) + self._root + f"{made._offset:+}" * bool(made._offset)
        return made

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other if type(other) is int else other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r}, min={self.min}, max={self.max})"


@dataclasses.dataclass
class Symbol:
    """`label` is what the user calls it. A named `Dim` is `strict`: the model must hold over all its range."""

    label: str
    example: int
    limits: Range
    is_strict: bool = False
    is_named: bool = False
    may_be_static: bool = False


class Varying(NamedTuple):
    """A size that is `factor * symbol + offset`."""

    symbol: str
    factor: int = 1
    offset: int = 0


@dataclasses.dataclass
class Request:
    """A shape for each tensor of a call. Symbols have names of our own, since JAX reads them as code."""

    shapes: list[tuple[int | Varying, ...]]
    symbols: dict[str, Symbol]

    def at(self, values: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        return [
            tuple(values[n.symbol] * n.factor + n.offset if isinstance(n, Varying) else n for n in shape)
            for shape in self.shapes
        ]

    def with_symbol(self, old: str, new: str | None) -> Request:
        """Another symbol in its place, or with None the example's size."""

        def replaced(size: int | Varying) -> int | Varying:
            if not isinstance(size, Varying) or size.symbol != old:
                return size
            return self.symbols[old].example if new is None else Varying(new)

        kept = {name: symbol for name, symbol in self.symbols.items() if name != old}
        return Request([tuple(map(replaced, shape)) for shape in self.shapes], kept)


def request_of(forward: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], given: Any) -> Request:
    """`given` has the form of the arguments: a sequence in their order, or a dict by the parameters' names."""
    names = [*positional_names(forward, len(args)), *kwargs]
    values = [*args, *kwargs.values()]
    if isinstance(given, Mapping):
        if unknown := given.keys() - set(names):
            raise UserError(f"dynamic_shapes has the keys {sorted(map(str, unknown))}, but the arguments are {names}")
        given = [given.get(name) for name in names]
    elif given is not None and (not isinstance(given, tuple | list) or len(given) != len(names)):
        raise UserError(f"dynamic_shapes must be a dict, or a sequence with an item for each of {names}")
    request = Request([], {})
    for name, value, wanted in zip(names, values, given or [None] * len(names), strict=True):
        _add(request, name, value, wanted)
    return request


def positional_names(forward: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
    return names[:count] + [f"{rest}_{index}" for index in range(count - len(names))]


def _add(request: Request, path: str, value: Any, wanted: Any) -> None:
    if isinstance(value, Tensor):
        by_axis = dict(enumerate(wanted)) if isinstance(wanted, tuple | list) else wanted or {}
        if not isinstance(by_axis, Mapping) or not all(axis in range(value.ndim) for axis in by_axis):
            raise UserError(f"dynamic_shapes gives {wanted!r} for {path}, which has {value.ndim} dimensions")
        sizes = [_size(request, f"{path}.shape[{axis}]", n, by_axis.get(axis)) for axis, n in enumerate(value.shape)]
        request.shapes.append(tuple(sizes))
    elif wanted is None:
        request.shapes += [tuple(leaf.shape) for leaf in pytrees.leaves(value) if isinstance(leaf, Tensor)]
    elif isinstance(value, Mapping) and isinstance(wanted, Mapping) and wanted.keys() <= value.keys():
        for key, item in value.items():
            _add(request, f"{path}[{key!r}]", item, wanted.get(key))
    elif isinstance(value, tuple | list) and isinstance(wanted, tuple | list) and len(wanted) == len(value):
        for index, (item, inner) in enumerate(zip(value, wanted, strict=True)):
            _add(request, f"{path}[{index}]", item, inner)
    else:
        raise UserError(
            f"dynamic_shapes gives {wanted!r} for {path}, which is a {type(value).__name__} of another form"
        )


def _size(request: Request, path: str, size: int, wanted: Any) -> int | Varying:
    if wanted is None or wanted is Hint.STATIC or (type(wanted) is int and wanted == size):
        return size
    factor, offset = 1, 0
    if isinstance(wanted, Dim):
        factor, offset = wanted._factor, wanted._offset
        if (size - offset) % factor:
            raise UserError(f"{path} is {size}, which {wanted.__name__} cannot be")
        symbol = Symbol(wanted._root, (size - offset) // factor, wanted._limits, is_strict=True, is_named=True)
    elif isinstance(wanted, str):
        symbol = Symbol(wanted, size, Range(0, None), is_named=True)
    elif isinstance(wanted, Hint | _BoundedHint):
        hint, limits = wanted if isinstance(wanted, _BoundedHint) else (wanted, Range(0, None))
        symbol = Symbol(path, size, limits, may_be_static=hint is Hint.AUTO)
    else:
        raise UserError(f"dynamic_shapes gives {wanted!r} for {path}, which is {size}. Give a Dim, None or that size")
    if not symbol.limits.least <= symbol.example <= (symbol.limits.most or symbol.example):
        raise UserError(f"{path} is {size}, which is outside the range of {wanted!r}")
    name = next((name for name, each in request.symbols.items() if each.label == symbol.label), None)
    if name is None:
        request.symbols[name := f"s{len(request.symbols)}"] = symbol
    elif request.symbols[name].example != symbol.example:
        raise UserError(f"{path} is {size}, but another size makes {symbol.label} {request.symbols[name].example}")
    return Varying(name, factor, offset)

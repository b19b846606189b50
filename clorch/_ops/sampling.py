"""Random tensors, and filling tensors with random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import ml_dtypes
import numpy as np

from clorch._core.generator import Generator
from clorch._core.signature import as_number
from clorch._ops.drawing import Distribution, draw
from clorch._ops.factories import Options, Request, shape_argument
from clorch._ops.toolkit import (
    BOOLEAN,
    COMPLEX,
    FLOATING,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Raw,
    Tensor,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    method,
    op,
    xp,
)
from clorch._runtime import distributions
from clorch._runtime.layout import Layout, layout_of, spec_of

__all__ = [
    "bernoulli",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]

# A distribution and its parameters.
_Choice = tuple[Distribution, *tuple[float, ...]]

_INEXACT, _REAL = (FLOATING, COMPLEX), (BOOLEAN, INTEGRAL, FLOATING)


def _require_kind(name: str, dtype: dtypes.dtype, categories: Sequence[int]) -> None:
    if dtype._category not in categories or (dtype.is_floating_point and dtype.itemsize == 1):
        raise NotImplementedError(f'"{name}" not implemented for {dtype}')


def _real(given: Any, name: str) -> float:
    if type(given) is float:
        return given
    number = given.item() if isinstance(given, Tensor) and given.ndim == 0 else as_number(given)
    if not isinstance(number, int | float):
        raise TypeError(f"argument '{name}' must be float, not {type(given).__name__}")
    return float(number)


def _requested(shape: tuple[int, ...], request: Request, like: Tensor | None = None) -> Layout:
    spec, format = spec_of(shape, request.dtype, request.device), request.options.get("memory_format")
    return formats.in_format(spec, format, None if like is None else like._layout)


def _made(choice: _Choice, layout: Layout, generator: Generator | None, request: Request) -> Tensor:
    made = draw(choice[0], layout, generator, *choice[1:])
    if request.options.get("requires_grad"):
        made.requires_grad_()
    return made


def _fill(target: Tensor, choice: _Choice, generator: Generator | None) -> Any:
    return target.copy_(draw(choice[0], target._layout, generator, *choice[1:]))


def _new(name: str, shape: tuple[int, ...], out: Tensor | None, options: Options, dtype: Any = None) -> Any:
    """A factory's request and layout. With `out`, that tensor decides the defaults."""
    if out is None:
        request = Request(options, dtype)
        return request, _requested(shape, request)
    request = Request(options, like=out)
    if request.dtype is not out.dtype:
        raise RuntimeError(f"{name}(): dtype {request.dtype} does not match dtype of out parameter ({out.dtype})")
    return request, out._layout if out.shape == shape else _requested(shape, request)


@composite(OUT)
def _stored(made: Tensor) -> Tensor:
    return made


def _delivered(made: Tensor, out: Tensor | None) -> Any:
    return made if out is None else _stored(made.detach(), out=out).requires_grad_(made.requires_grad)


def _uniform(dtype: dtypes.dtype, low: float = 0.0, high: float = 1.0) -> _Choice:
    _require_kind("uniform_", dtype, _INEXACT)
    if low == 0 and high == 1:
        return (distributions.unit_uniform,)
    largest = float(ml_dtypes.finfo(dtype._numpy).max)
    if not (abs(low) <= largest and abs(high) <= largest and high - low <= largest):
        raise RuntimeError(
            f"uniform_: from={low}, to={high} and their difference must not be out of bounds for {dtype}"
        )
    if low > high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    return distributions.uniform, low, high


def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    request, layout = _new("rand", shape_argument(sizes, size), out, options)
    return _delivered(_made(_uniform(request.dtype), layout, generator, request), out)


@composite()
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    request = Request(options, like=input)
    return _made(_uniform(request.dtype), _requested(input._layout.shape, request, input), generator, request)


@method
def uniform_(self: Tensor, *bounds: float, generator: Generator | None = None, **named: float) -> Any:
    given = {"from": 0.0, "to": 1.0} | _bounds("uniform_", bounds, named)
    return _fill(self, _uniform(self.dtype, _real(given["from"], "from"), _real(given["to"], "to")), generator)


def _bounds(name: str, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments `from` and `to`. The first is a reserved word, so no signature can name it."""
    given = dict(zip(("from", "to"), positional, strict=False))
    if len(positional) > 2 or given.keys() & named.keys() or named.keys() - {"from", "to"}:
        raise TypeError(f"{name}() takes 'from' and 'to', each at most once, and 'generator'")
    return given | named


def _normal(layout: Layout, mean: float = 0.0, std: float = 1.0) -> _Choice:
    _require_kind("normal_", layout.dtype, _INEXACT)
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    if layout.dtype.is_complex:
        std /= math.sqrt(2)  # The two parts share the variance.
    if not layout.contiguous:
        return distributions.strided_normal, mean, std
    return (distributions.standard_normal,) if mean == 0 and std == 1 else (distributions.normal, mean, std)


def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    request, layout = _new("randn", shape_argument(sizes, size), out, options)
    return _delivered(_made(_normal(layout), layout, generator, request), out)


@composite()
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    request = Request(options, like=input)
    layout = _requested(input._layout.shape, request, input)
    return _made(_normal(layout), layout, generator, request)


@method
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Any:
    return _fill(self, _normal(self._layout, _real(mean, "mean"), _real(std, "std")), generator)


def _zero_gradient(grad: Array) -> Array:
    return xp.zeros_like(grad)


def _check_std(std: Array) -> None:
    if not (std >= 0).all():
        raise RuntimeError("normal expects all elements of std >= 0.0")


@op(portable=True, gradient={"mean": _zero_gradient, "std": _zero_gradient}, check=_check_std, node="NormalBackward0")
def _spread(noise: Array, mean: Raw, std: Raw | None) -> Array:
    wide = dtypes.widened(dtypes.of(noise))
    spread = noise if std is None else cast(cast(noise, wide) * cast(std, wide), noise.dtype)
    return cast(cast(spread, wide) + cast(mean, wide), noise.dtype)


def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    if size is not None:
        request, layout = _new("normal", checks.new_shape((size,)), out, options)
        choice = _normal(layout, _real(mean, "mean"), _real(std, "std"))
        return _delivered(_made(choice, layout, generator, request), out)
    tensors = [given for given in (mean, std) if isinstance(given, Tensor)]
    if options or not tensors:
        raise TypeError("normal() takes either a tensor as mean or std, or two numbers, a size and a factory's options")
    shape = checks.broadcast(*(tensor.shape for tensor in tensors))
    layout = layout_of(spec_of(shape, tensors[0].dtype, tensors[0].device))
    if not isinstance(std, Tensor):
        distribution, *parameters = _normal(layout, 0.0, _real(std, "std"))
        return _stored(_shifted(draw(distribution, layout, generator, *parameters), mean), out=out)
    if std.is_complex():
        raise RuntimeError("normal expects standard deviation to be non-complex")
    distribution, *parameters = _normal(layout)
    return _stored(_spread(draw(distribution, layout, generator, *parameters), mean, std), out=out)


@op(portable=True, gradient={"mean": _zero_gradient}, node="NormalBackward0")
def _shifted(noise: Array, mean: Array) -> Array:
    return noise + mean


def _exact_integers(dtype: dtypes.dtype) -> tuple[int, int]:
    """The ends of the run of integers that `dtype` holds without gaps."""
    if dtype is dtypes.bool:
        return 0, 1
    if dtype.is_floating_point:
        largest = 2 ** (ml_dtypes.finfo(dtype._numpy).nmant + 1)
        return -largest, largest
    limits = np.iinfo(dtype._numpy)
    return limits.min, limits.max


def _integers(dtype: dtypes.dtype, low: Any, high: Any) -> _Choice:
    _require_kind("random_", dtype, _REAL)
    low = checks.integer(low, "from")
    lowest, highest = _exact_integers(dtype)
    if high is None and low == -(2**63) and dtype is dtypes.int64:
        return (distributions.any_int64,)
    high = min(highest + 1, 2**63) if high is None else checks.integer(high, "to")
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if dtype.is_floating_point:
        highest = min(int(ml_dtypes.finfo(dtype._numpy).max), 2**63 - 1)
        lowest = -highest - 1
    if low < lowest or high - 1 > highest:
        raise RuntimeError(f"{'from' if low < lowest else 'to - 1'} is out of bounds for {dtype}: [{low}, {high})")
    if dtype.is_floating_point:
        low, high = _rounding_inside(dtype, low, high)
    return _spanning(low, high - low, high - low >= distributions.LONG_RANGE)


def _rounding_inside(dtype: dtypes.dtype, low: int, high: int) -> tuple[int, int]:
    """A range narrowed until its integers stay inside it when rounded to `dtype`."""
    digits = ml_dtypes.finfo(dtype._numpy).nmant + 1
    first, last = (int(dtype._numpy.type(float(end))) for end in (low + 1, high - 1))
    if first < low:
        low = first + 2 ** (abs(low + 1).bit_length() - digits)
    if last >= high:
        high = last - 2 ** (abs(high - 1).bit_length() - digits)
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to' as {dtype}, but got from={low} >= to={high}")
    return low, high


def _spanning(low: int, span: int, long: bool) -> _Choice:
    if long:
        return distributions.long_integers, low, span if span < 2**63 else span - 2**64
    return distributions.integers, low, span


def _low_and_high(name: str, given: Sequence[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """The bounds, of which the lower one may be left out although it comes first."""
    bounds = [*given, *(bound for bound in (low, high) if bound is not None)]
    if len(bounds) not in (1, 2) or (low is not None and high is None):
        raise TypeError(f"{name}() takes high, or low and high, but got {len(bounds)} bounds")
    return (0, bounds[0]) if len(bounds) == 1 else (bounds[0], bounds[1])


def randint(
    *arguments: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    if size is None and arguments:
        arguments, size = arguments[:-1], arguments[-1]
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint(): argument 'size' must be tuple of ints, not {type(size).__name__}")
    request, layout = _new("randint", checks.new_shape((size,)), out, options, dtypes.int64)
    choice = _integers(request.dtype, *_low_and_high("randint", arguments, low, high))
    return _delivered(_made(choice, layout, generator, request), out)


@composite()
def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    request = Request(options, like=input)
    choice = _integers(request.dtype, *_low_and_high("randint_like", bounds, low, high))
    return _made(choice, _requested(input._layout.shape, request, input), generator, request)


@method
def random_(self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None) -> Any:
    given = {"to": bounds[0]} if len(bounds) == 1 and not named else _bounds("random_", bounds, named)
    if given:
        return _fill(self, _integers(self.dtype, given.get("from", 0), given.get("to")), generator)
    _require_kind("random_", self.dtype, _REAL)
    span = min(_exact_integers(self.dtype)[1] + 1, 2**63)
    if self.dtype is dtypes.uint32:
        return _fill(self, (distributions.any_word,), generator)
    return _fill(self, _spanning(0, span, self.itemsize == 8), generator)


def randperm(
    n: int, *, generator: Generator | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Any:
    if (n := checks.integer(n, "n")) < 0:
        raise RuntimeError(f"n must be non-negative, got {n}")
    request, layout = _new("randperm", (n,), out, options, dtypes.int64)
    _require_kind("randperm", request.dtype, (INTEGRAL, FLOATING))
    if n - 1 > _exact_integers(request.dtype)[1]:
        raise RuntimeError(f"n is too large for result tensor type {request.dtype}: {n}")
    return _delivered(_made((distributions.permutation,), layout, generator, request), out)


def _check_probabilities(p: Array) -> None:
    if not ((p >= 0) & (p <= 1)).all():
        raise RuntimeError("bernoulli expects every probability p to be in [0, 1]")


@op(portable=True, gradient={"p": _zero_gradient}, check=_check_probabilities, node="BernoulliBackward0")
def _below(uniform: Array, p: Array, dtype: dtypes.dtype) -> Array:
    return cast(uniform < cast(p, uniform.dtype), dtype)


def _trials(layout: Layout, p: Tensor | float, generator: Generator | None) -> Any:
    _require_kind("bernoulli", layout.dtype, _REAL)
    if not isinstance(p, Tensor):
        if not 0 <= (p := _real(p, "p")) <= 1:
            raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p}")
        return draw(distributions.bernoulli, layout, generator, p)
    _require_kind("bernoulli", p.dtype, (FLOATING,))
    checks.require_broadcastable_to(p.shape, layout.shape)
    noise = layout_of(spec_of(layout.shape, dtypes.widened(p.dtype), layout.device), layout.strides)
    return _below(draw(distributions.unit_uniform, noise, generator), p.to(layout.device), layout.dtype)


@composite(METHOD | OUT)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Any:
    layout = layout_of(input._layout.spec)
    if p is None:
        return _trials(layout, input, generator)
    return input.clone(memory_format=formats.contiguous_format).bernoulli_(_real(p, "p"), generator=generator)


@method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Any:
    return self.copy_(_trials(self._layout, p, generator))


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Any:
    if not (lambd := _real(lambd, "lambd")) > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    _require_kind("exponential_", self.dtype, (FLOATING,))
    return _fill(self, (distributions.exponential, lambd), generator)


@method
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Any:
    if not 0 < (p := _real(p, "p")) < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    _require_kind("geometric_", self.dtype, (INTEGRAL, FLOATING))
    return _fill(self, (distributions.geometric, p), generator)


@method
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Any:
    if not (std := _real(std, "std")) > 0:
        raise RuntimeError(f"log_normal_ expects std > 0.0, but found std={std}")
    _require_kind("log_normal_", self.dtype, (FLOATING,))
    return _fill(self, (distributions.log_normal, _real(mean, "mean"), std), generator)


@method
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Any:
    if not (sigma := _real(sigma, "sigma")) > 0:
        raise RuntimeError(f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    _require_kind("cauchy_", self.dtype, (FLOATING,))
    return _fill(self, (distributions.cauchy, _real(median, "median"), sigma), generator)

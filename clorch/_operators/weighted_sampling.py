"""Draws whose parameters are tensors. Where they can, the raw numbers come first and a kernel combines them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._core.settings.generator import Generator, stream_for
from clorch._core.tensor.making import on_host, wrap
from clorch._core.tensor.mutation import require_writable
from clorch._core.transforms.batches import running_levels
from clorch._operators.arguments import require_tensors
from clorch._operators.assertions import assert_true, known_elements
from clorch._operators.drawing import REAL, delivered, draw, made, new, next_key, normal_choice, real, require_kind
from clorch._operators.factories import Options
from clorch._operators.implicit_gradients import dirichlet_gradient, gamma_gradient
from clorch._operators.shapes import resized, same_unless_empty
from clorch._operators.toolkit import (
    FLOATING,
    METHOD,
    OUT,
    Array,
    Raw,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    method,
    on_numpy,
    op,
    xp,
    zero_gradient,
)
from clorch._operators.underived import without_derivative
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.layout import Layout, Spec, layout_of, spec_of
from clorch._runtime.ir.limit import not_negative, within
from clorch._runtime.memory.value import from_host
from clorch._runtime.random import distributions, rejection
from clorch._runtime.random.streams import KeyedStream, Twister
from clorch._runtime.record import segment
from clorch._runtime.system.deferred import jax

__all__ = ["_sample_dirichlet", "_standard_gamma", "bernoulli", "binomial", "multinomial", "normal", "poisson"]

_MOST_CATEGORIES = 2**24


_STD = not_negative(RuntimeError, "normal: an element of std is negative or NaN")


@op(portable=True, gradient={"mean": zero_gradient}, node="NormalBackward0", shape=lambda noise_spec: noise_spec.shape)
def _shifted(noise: Array, mean: Raw) -> Array:
    wide = dtypes.widened(dtypes.of(noise))
    return cast(cast(noise, wide) + cast(mean, wide), noise.dtype)


@op(
    portable=True,
    gradient={"noise": None, "std": zero_gradient},
    limits=lambda: {"std": _STD},
    node="NormalBackward1",
    shape=lambda noise_spec: noise_spec.shape,
)
def _stretched(noise: Array, std: Array) -> Array:
    wide = dtypes.widened(dtypes.of(noise))
    return cast(cast(noise, wide) * cast(std, wide), noise.dtype)


@composite(OUT)
def _normal(mean: Any, std: Any, generator: Generator | None) -> Any:
    tensors = [given for given in (mean, std) if isinstance(given, Tensor)]
    shape = checks.broadcast(*(tensor.shape for tensor in tensors))
    layout = layout_of(spec_of(shape, tensors[0].dtype, tensors[0].device))
    if not isinstance(std, Tensor):
        return _shifted(made(normal_choice(layout, 0.0, real(std, "std")), layout, generator), mean)
    if std.is_complex():
        raise RuntimeError("normal: std must be real")
    return _shifted(_stretched(made(normal_choice(layout), layout, generator), std), mean)


@overridable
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
        layout = new(checks.new_shape((size,)), out, options)
        choice = normal_choice(layout, real(mean, "mean"), real(std, "std"))
        return delivered(made(choice, layout, generator), options, out)
    if options or not (isinstance(mean, Tensor) or isinstance(std, Tensor)):
        raise TypeError("normal() takes either a tensor as mean or std, or two numbers, a size and a factory's options")
    return _normal(mean, std, generator, out=out)


_PROBABILITY = within(0, 1, RuntimeError, "bernoulli expects every probability p to be in [0, 1]")


@op(
    portable=True,
    gradient={"p": zero_gradient},
    limits=lambda: {"p": _PROBABILITY},
    bounds=lambda: bounds.below(2),
    node="BernoulliBackward0",
    shape=lambda uniform_spec: uniform_spec.shape,
)
def _below(uniform: Array, p: Array, dtype: dtypes.dtype) -> Array:
    return cast(uniform < cast(p, uniform.dtype), dtype)


def _trials(layout: Layout, p: Tensor | float, generator: Generator | None) -> Any:
    require_kind("bernoulli", layout.dtype, REAL)
    if not isinstance(p, Tensor):
        if not 0 <= (p := real(p, "p")) <= 1:
            raise RuntimeError(f"bernoulli_: p={p} lies outside [0, 1]")
        return draw(distributions.bernoulli, layout, generator, p)
    require_kind("bernoulli", p.dtype, (FLOATING,))
    checks.require_broadcastable_to(p.shape, layout.shape)
    noise = layout_of(spec_of(layout.shape, dtypes.widened(p.dtype), layout.device), layout.strides)
    return _below(draw(distributions.unit_uniform, noise, generator), p.to(layout.device), layout.dtype)


@composite(METHOD | OUT | Form.ANY_OUT)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Any:
    if p is None:
        return _trials(layout_of(input._layout.spec), input, generator)
    return bernoulli_(input.clone(memory_format=formats.contiguous_format), real(p, "p"), generator=generator)


@method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Any:
    require_writable(self, False)
    return self.copy_(_trials(self._layout, p, generator))


@op(portable=True, differentiable=False, shape=lambda: [(), ()])
def _usable(weights: Array) -> tuple[Array, Array]:
    wide = cast(weights, dtypes.widened(dtypes.of(weights)))
    return (xp.isfinite(wide) & (wide >= 0)).all(), wide.any(-1).all()


def _assert_usable(weights: Tensor) -> None:
    known = known_elements(weights)
    if known is not None and known.size and known.itemsize > 2 and 0 < known.min() <= known.max() < math.inf:
        return
    with segment.eagerly():
        are_probabilities, have_totals = _usable(weights)
    assert_true(are_probabilities, "multinomial: the probability tensor contains an inf, a nan or an element < 0")
    assert_true(have_totals, "multinomial: a row of probabilities has no positive total")


def _category_bounds(weights_spec: Spec) -> bounds.Bounds:
    return bounds.below(weights_spec.shape[-1])


@op(
    portable=True,
    differentiable=False,
    bounds=_category_bounds,
    shape=lambda weights_spec, count: resized(weights_spec.shape, -1, count),
)
def _first_arrivals(weights: Array, waits: Array, count: int) -> Array:
    """Sampling without replacement is a race of exponential clocks, whose rates are the weights."""
    wide = dtypes.widened(dtypes.of(weights))
    speeds = cast(cast(cast(weights, wide) / cast(waits, wide), weights.dtype), wide)
    speeds = xp.where(weights == 0, 0, speeds)  # A float16 wait can round to zero.
    if count == 1:
        return speeds.argmax(-1, keepdims=True).astype(np.int64)
    return xp.argsort(-speeds, -1, stable=True)[..., :count].astype(np.int64)


@op(
    portable=True,
    differentiable=False,
    bounds=_category_bounds,
    shape=lambda uniform_spec: uniform_spec.shape if uniform_spec.size else None,
)
def _inverse_cumulative(weights: Array, uniform: Array) -> Array:
    rows = cast(xp.atleast_2d(weights), dtypes.widened(dtypes.of(weights)))
    totals = rows.cumsum(-1)
    if not on_numpy():
        # XLA sums in a tree, whose rounding could give a category of zero weight an interval of its own.
        totals = jax.lax.cummax(xp.where(rows > 0, totals, 0), 1)
    bounds, targets = cast(totals / totals[:, -1:], uniform.dtype), xp.atleast_2d(uniform)
    if on_numpy():
        found = np.array([np.searchsorted(*row) for row in zip(bounds, targets, strict=True)], np.int64)
    else:
        found = jax.vmap(xp.searchsorted)(bounds, targets).astype(np.int64)
    return xp.minimum(found.reshape(uniform.shape), weights.shape[-1] - 1)


@composite(METHOD | OUT | Form.EXACT_OUT)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Any:
    count = checks.integer(num_samples, "num_samples")
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: prob_dist must be 1 or 2 dim, but it has {input.ndim}")
    if not input.is_floating_point():
        raise RuntimeError(f"multinomial: the probabilities must be floating point, not {input.dtype}")
    categories = input.shape[-1]
    if not 0 < categories <= _MOST_CATEGORIES:
        raise RuntimeError(f"multinomial: the number of categories must be from 1 to 2^24, but it is {categories}")
    if count <= 0 or (count > categories and not replacement):
        raise RuntimeError(
            f"multinomial: cannot sample {count} of {categories} categories with replacement={replacement}"
        )
    _assert_usable(input)
    if count == 1 or not replacement:
        layout = formats.in_format(input._layout.spec, None, input._layout)
        return _first_arrivals(input, draw(distributions.exponential, layout, generator, 1.0), count)
    layout = layout_of(spec_of((*input.shape[:-1], count), dtypes.float64, input.device))
    return _inverse_cumulative(input, draw(distributions.unit_uniform, layout, generator))


@op(differentiable=False, shape=lambda parameters_spec: same_unless_empty(parameters_spec[0]))
def _keyed(parameters: Sequence[Array], seed: Raw, offset: Raw, name: str) -> Array:
    wide = [cast(parameter, dtypes.widened(dtypes.of(parameter))) for parameter in parameters]
    return cast(getattr(KeyedStream(seed, offset), name)(*wide), parameters[0].dtype)


def _by_rejection(sampler: Callable[..., float], generator: Generator | None, *parameters: Tensor) -> Any:
    """One sample for each element of the parameters, which have one shape and dtype."""
    first, detached = parameters[0], [parameter.detach() for parameter in parameters]
    stream = stream_for(generator, first.device)
    if first.is_meta:
        return detached[0]
    if running_levels():
        seed = draw(distributions.any_int64, layout_of(spec_of((), dtypes.int64, first.device)), generator)
        return _keyed(detached, seed, 0, sampler.__name__)
    if not isinstance(stream, Twister):
        return _keyed(detached, *next_key(stream), sampler.__name__)
    # How much of the stream a sample takes depends on its parameters, so here they have to be read.
    samples = rejection.samples(sampler, stream, np.array([on_host(each).ravel() for each in detached], np.float64))
    return wrap(from_host(with_numpy(cast, samples.reshape(first.shape), first.dtype)))


def _require_single_or_double(name: str, input: Tensor) -> None:
    if input.dtype not in (dtypes.float32, dtypes.float64) and not (input.is_cuda and input.is_floating_point()):
        raise NotImplementedError(f'"{name}" not implemented for {input.dtype}')


_RATE = not_negative(RuntimeError, "poisson: a rate is negative or NaN")


@op(
    portable=True,
    gradient={"rates": zero_gradient},
    limits=lambda: {"rates": _RATE},
    node="PoissonBackward0",
    shape=lambda counts_spec: counts_spec.shape,
)
def _counted(counts: Array, rates: Array) -> Array:
    return counts


@composite()
def poisson(input: Tensor, generator: Generator | None = None) -> Any:
    require_kind("poisson", input.dtype, (FLOATING,))
    return _counted(_by_rejection(rejection.poisson, generator, input), input)


@composite()
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Any:
    require_tensors("binomial", prob=prob)
    for name, given in (("count", count), ("prob", prob)):
        if not given.is_floating_point():
            raise ValueError(f"binomial: {name} must be floating point, not {given.dtype}")
    if count.dtype is not prob.dtype:
        raise RuntimeError(f"binomial: count is {count.dtype} but prob is {prob.dtype}")
    _require_single_or_double("binomial", count)
    shape = checks.broadcast(count.shape, prob.shape)
    samples = _by_rejection(rejection.binomial, generator, count.expand(shape), prob.expand(shape))
    return without_derivative([samples], [count, prob], "binomial has no derivative")[0]


@op(
    gradient={"concentration": gamma_gradient},
    node="StandardGammaBackward0",
    shape=lambda samples_spec: samples_spec.shape,
)
def _positive(samples: Array, concentration: Array) -> Array:
    return xp.maximum(samples, xp.finfo(samples.dtype).tiny)


@composite(name="_standard_gamma")
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Any:
    _require_single_or_double("_standard_gamma", input)
    return _positive(_by_rejection(rejection.gamma, generator, input), input)


@op(
    gradient={"concentration": dirichlet_gradient},
    node="DirichletBackward",
    shape=lambda gammas_spec: gammas_spec.shape,
)
def _proportions(gammas: Array, concentration: Array) -> Array:
    limits, gammas = xp.finfo(concentration.dtype), xp.maximum(gammas, np.finfo(np.float64).tiny)
    shares = cast(gammas / gammas.sum(-1, keepdims=True), concentration.dtype)
    return xp.clip(shares, limits.tiny, 1 - limits.epsneg).astype(shares.dtype)


@composite(name="_sample_dirichlet")
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Any:
    _require_single_or_double("_sample_dirichlet", input)
    # In float32, the samples for small concentrations would all underflow.
    concentration = input if input.ndim else input[None]
    return _proportions(_by_rejection(rejection.gamma, generator, concentration.double()), concentration).view_as(input)

"""The base class of transforms, and the transforms that are made of others."""

from __future__ import annotations

import copy
import functools
import math
import operator
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch._operators.joining import cat, stack
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded, unimplemented
from clorch.distributions._mathematics import Shape
from clorch.distributions.utils import _sum_rightmost


class Transform:
    """A function whose inverse and Jacobian are known. A subclass defines `_call`, `_inverse` and the sets it maps.

    With `cache_size=1` it remembers its latest pair of tensors, so inverting its own result is exact.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    sign: Any = unimplemented("sign")

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError("cache_size must be 0 or 1")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        self._inv: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}

    @property
    def event_dim(self) -> Any:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("This transform's domain and codomain differ in event_dim. Read it from one of them")
        return self.domain.event_dim

    @property
    def inv(self) -> Any:
        inverse = self._inv and self._inv()
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)
        return inverse

    def _inverted(self) -> Transform:
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Any:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._start_cache(cache_size)
        return twin

    def __eq__(self, other: object) -> bool:
        return self is other

    def __call__(self, x: Any) -> Any:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Any) -> Any:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement _call")

    def _inverse(self, y: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement _inverse")

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        """`log |det dy/dx|`, where y is the image of x."""
        raise NotImplementedError(f"{type(self).__name__} does not implement log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Parameterless(Transform):
    """A transform whose instances are all equal."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, next(cls for cls in type(self).__mro__ if Parameterless in cls.__bases__))


def require_dims(shape: Shape, count: int) -> None:
    if len(shape) < count:
        raise ValueError(f"Too few dimensions on input: expected at least {count}, but got shape {tuple(shape)}")


def widened(constraint: Any, event_dim: int) -> Any:
    """`constraint`, on events of at least `event_dim` dimensions."""
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    bijective = forwarded("_inv.bijective")
    sign = forwarded("_inv.sign")
    inv = forwarded("_inv")

    def with_cache(self, cache_size: int = 1) -> Any:
        return self._inv.with_cache(cache_size).inv

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InverseTransform) and self._inv == other._inv

    def __call__(self, x: Any) -> Any:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv!r})"


def _event_dim_after(sets: Iterable[tuple[Any, Any]]) -> int:
    """How many event dimensions a chain of maps ends with, given the set that each maps from and to."""
    event_dim = 0
    for source, target in sets:
        event_dim = max(event_dim - source.event_dim, 0) + target.event_dim
    return event_dim


class ComposeTransform(Transform):
    """Applies `parts` from first to last."""

    def __init__(self, parts: list[Any], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> Any:
        event_dim = _event_dim_after((part.codomain, part.domain) for part in reversed(self.parts))
        return widened(self.parts[0].domain, event_dim) if self.parts else constraints.real

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> Any:
        event_dim = _event_dim_after((part.domain, part.codomain) for part in self.parts)
        return widened(self.parts[-1].codomain, event_dim) if self.parts else constraints.real

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Any:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ComposeTransform) and self.parts == other.parts

    def __call__(self, x: Any) -> Any:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        if not self.parts:
            return zeros_like(x)
        terms, event_dim = [], self.domain.event_dim
        for index, part in enumerate(self.parts, 1):
            image, extra = y if index == len(self.parts) else part(x), event_dim - part.domain.event_dim
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), extra))
            x, event_dim = image, extra + part.codomain.event_dim
        return functools.reduce(operator.add, terms)

    def forward_shape(self, shape: Any) -> Any:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        parts = ",\n    ".join(map(repr, self.parts))
        return f"{type(self).__name__}(\n    {parts}\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Takes the last batch dimensions of another transform as part of the event."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    bijective = forwarded("base_transform.bijective")
    sign = forwarded("base_transform.sign")

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> Any:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> Any:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    def _call(self, x: Any) -> Any:
        require_dims(x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Any) -> Any:
        require_dims(y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Any) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


class _Piecewise(Transform):
    """A transform for each slice along `dim`."""

    _split: Any
    _join: Any
    _join_sets: Any

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        if not all(isinstance(part, Transform) for part in tseq):
            raise AssertionError("tseq holds something that is not a Transform")
        super().__init__(cache_size)
        self.transforms = [part.with_cache(cache_size) if cache_size else part for part in tseq]
        self.dim = dim

    bijective = property(lambda self: all(part.bijective for part in self.transforms))
    domain = constraints.dependent_property(lambda self: self._join_sets([part.domain for part in self.transforms]))
    codomain = constraints.dependent_property(lambda self: self._join_sets([part.codomain for part in self.transforms]))

    def _require_length(self, tensor: Tensor, length: int) -> None:
        if not -tensor.ndim <= self.dim < tensor.ndim or tensor.shape[self.dim] != length:
            raise AssertionError(f"expected size {length} at dim {self.dim}, but got shape {tuple(tensor.shape)}")

    def _pieces(self, *tensors: Tensor) -> Any:
        return zip(self.transforms, *map(self._split, tensors), strict=True)

    def _call(self, x: Any) -> Any:
        return self._join([part(piece) for part, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Any) -> Any:
        return self._join([part.inv(piece) for part, piece in self._pieces(y)], self.dim)


class CatTransform(_Piecewise):
    """Applies each transform to its own run of `lengths` along `dim`."""

    _join = staticmethod(cat)

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"there are {len(self.lengths)} lengths for {len(self.transforms)} transforms")

    event_dim = property(lambda self: max(part.event_dim for part in self.transforms))
    length = property(lambda self: sum(self.lengths))

    def _join_sets(self, sets: list[Any]) -> Any:
        return constraints.cat(sets, self.dim, self.lengths)

    def _split(self, tensor: Tensor) -> Any:
        self._require_length(tensor, self.length)
        return tensor.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(*pair), self.event_dim - part.event_dim)
            for part, *pair in self._pieces(x, y)
        ]
        dim = self.dim % x.ndim - x.ndim + self.event_dim
        return cat(terms, dim) if dim < 0 else sum(terms)


class StackTransform(_Piecewise):
    """Applies each transform to its own index along `dim`."""

    _join = staticmethod(stack)

    def _join_sets(self, sets: list[Any]) -> Any:
        return constraints.stack(sets, self.dim)

    def _split(self, tensor: Tensor) -> Any:
        self._require_length(tensor, len(self.transforms))
        return tensor.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Any:
        return stack([part.log_abs_det_jacobian(*pair) for part, *pair in self._pieces(x, y)], self.dim)

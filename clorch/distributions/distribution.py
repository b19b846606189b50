"""The base class of distributions."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, Self

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._runtime.system.naming import defining_module
from clorch.autograd.grad_mode import no_grad
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded, unimplemented
from clorch.distributions._mathematics import EMPTY, Shape, broadcastable
from clorch.distributions._validation import validate
from clorch.distributions.utils import lazy_property

__all__ = ["Distribution"]


class Distribution:
    """A batch of distributions, of shape `batch_shape`, over tensors of shape `event_shape`."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__
    # What `expand` does for the classes of this package. The tensors and distributions that `_batched` names start with
    # the batch's dimensions, and the attributes that `_shared` names do not depend on the batch.
    _batched: ClassVar[tuple[str, ...]] = ()
    _shared: ClassVar[tuple[str, ...]] = ()

    arg_constraints: ClassVar[Any] = unimplemented("arg_constraints")
    support: Any = unimplemented("support")
    mean: Any = unimplemented("mean")
    mode: Any = unimplemented("mode")
    variance: Any = unimplemented("variance")
    batch_shape = forwarded("_batch_shape")
    event_shape = forwarded("_event_shape")

    def __init__(
        self, batch_shape: Shape = EMPTY, event_shape: Shape = EMPTY, validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = batch_shape, event_shape
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in (self._declared("arg_constraints") or {}).items():
                is_unused = name not in vars(self) and isinstance(getattr(type(self), name), lazy_property)
                if not is_unused and not constraints.is_dependent(constraint):
                    validate(self, f"parameter {name}", getattr(self, name), constraint)
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"validate_args must be True or False, but got {value!r}")
        Distribution._validate_args = value

    def _declared(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError:
            message = f"{type(self)} does not define `{name}`. Define it, or pass `validate_args=False`"
            warnings.warn(message, stacklevel=3)
            return None

    def _validate_sample(self, value: Any) -> None:
        if not isinstance(value, Tensor):
            raise ValueError("log_prob takes a tensor as its value")
        event_shape, whole = Size(self._event_shape), self._extended_shape()
        if value.shape[value.ndim - len(event_shape) :] != event_shape:
            raise ValueError(f"The value's shape {value.shape} does not end in the event_shape {event_shape}.")
        if not broadcastable(value.shape, whole):
            raise ValueError(
                f"The value's shape {value.shape} does not broadcast with {whole}, the batch and event shapes joined."
            )
        if (support := self._declared("support")) is not None:
            validate(self, "value argument", value, support)

    def _checked(self, value: Any) -> Any:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = EMPTY) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Any:
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            raise NotImplementedError(
                f"{type(self).__name__} has an __init__ of its own, so it must also define expand(): "
                f"that of {cls.__name__} cannot know what to copy"
            )
        return self.__new__(type(self))

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions in a larger batch, without copying their parameters."""
        if not self._batched:
            raise NotImplementedError(f"{type(self).__name__} does not implement expand")
        built_in = next(cls for cls in type(self).__mro__ if defining_module(cls).startswith("clorch.distributions."))
        new, own = self._get_checked_instance(built_in, _instance), vars(self)
        for name in self._batched:
            if name in own:
                shape = own[name].batch_shape if isinstance(own[name], Distribution) else own[name].shape
                setattr(new, name, own[name].expand(Size((*batch_shape, *shape[len(self._batch_shape) :]))))
        for name in self._shared:
            setattr(new, name, own[name])
        Distribution.__init__(new, Size(batch_shape), self._event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    @property
    def stddev(self) -> Any:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        """Samples through which gradients flow to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} does not implement rsample")

    def sample_n(self, n: int) -> Any:
        warnings.warn("`sample_n(n)` is deprecated. Use `sample((n,))`", FutureWarning, stacklevel=2)
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement log_prob")

    def cdf(self, value: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement cdf")

    def icdf(self, value: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement icdf")

    def enumerate_support(self, expand: bool = True) -> Any:
        """Every possible value, along a new first dimension."""
        raise NotImplementedError(f"{type(self).__name__} does not implement enumerate_support")

    def _enumerated(self, values: Tensor, expand: bool) -> Any:
        values = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    def entropy(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement entropy")

    def perplexity(self) -> Any:
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given.items()]
        return f"{type(self).__name__}({', '.join(shown)})"

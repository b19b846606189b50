"""Pruning. Before each call, a hook sets the tensor `name` to the parameter `name_orig` times the buffer `name_mask`.

An `amount` is a count if it is an int, and a fraction if it is a float. It refers to what is not yet pruned.
"""

from __future__ import annotations

import abc
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import ones_like, zeros_like
from clorch._operators.joining import cat
from clorch._operators.sampling import rand, rand_like
from clorch.nn.modules.module import Module
from clorch.nn.utils._recomputed import hook_keys, make_permanent, remove_hook

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]

_M = TypeVar("_M", bound=Module)


# Methods written for PyTorch call these three by name.
def _validate_pruning_amount_init(amount: Any) -> None:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"amount takes a count (int) or a fraction (float), not {type(amount).__name__}")
    if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):  # type: ignore[operator]
        raise ValueError(f"amount={amount} is neither a fraction from 0 to 1 nor a count of zero or more")


def _validate_pruning_amount(amount: float, tensor_size: int) -> None:
    if amount > tensor_size and isinstance(amount, numbers.Integral):
        raise ValueError(f"amount={amount} is more than the {tensor_size} units that are left to prune")


def _compute_nparams_toprune(amount: float, tensor_size: int) -> int:
    _validate_pruning_amount(amount, tensor_size)
    return int(amount) if isinstance(amount, numbers.Integral) else round(amount * tensor_size)


def _scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(f"importance_scores should have shape {tensor.shape}, not {importance_scores.shape}")
    return tensor if importance_scores is None else importance_scores


def _pruning_keys(module: Module, name: str) -> list[int]:
    hooks = module._forward_pre_hooks
    return hook_keys(hooks, lambda hook: isinstance(hook, BasePruningMethod) and hook._tensor_name == name)


def _current_mask(module: Module, name: str) -> Tensor:
    """A copy, which a method may edit."""
    if _pruning_keys(module, name):
        return getattr(module, f"{name}_mask").detach().clone()
    return ones_like(getattr(module, name))


class BasePruningMethod(abc.ABC):
    """Subclasses define `compute_mask`, and a `PRUNING_TYPE` that says what it sees of a tensor pruned before.

    "unstructured" sees the remaining elements as a vector, "structured" the remaining slices along `self.dim`, and
    "global" the whole tensor.
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with further zeros, chosen from the scores `t`."""

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> Any:
        """Prune `module`'s parameter with `cls(*args, **kwargs)`. Returns the hook."""
        hook = cls(*args, **kwargs)
        hook._tensor_name = name
        tensor, earlier = getattr(module, name), _pruning_keys(module, name)
        if earlier:
            previous = module._forward_pre_hooks[earlier[0]]
            hook = PruningContainer(*(previous if isinstance(previous, PruningContainer) else [previous]), hook)
        elif name not in module._parameters:
            raise TypeError(f"Only a parameter can be pruned, and '{name}' is not one")
        mask = hook.compute_mask(_scores(tensor, importance_scores), default_mask=_current_mask(module, name))
        if earlier:
            del module._forward_pre_hooks[earlier[0]]
        else:
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
        module.register_buffer(f"{name}_mask", mask)
        setattr(module, name, hook.apply_mask(module))
        module.register_forward_pre_hook(hook)
        return hook

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of `t`."""
        mask = ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        original = getattr(module, f"{self._tensor_name}_orig")
        original.data = self.apply_mask(module).data
        make_permanent(module, self._tensor_name, original, "_orig", "_mask")


class PruningContainer(BasePruningMethod):
    """The methods that were applied to one tensor, oldest first."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"{type(method).__name__} is not a BasePruningMethod subclass")
        if method._tensor_name != self._tensor_name:
            raise ValueError(
                f"This container prunes '{self._tensor_name}', but the method prunes '{method._tensor_name}'"
            )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Apply the newest method to what `default_mask` leaves."""
        return _pruned_further(self[-1], t, default_mask)


def _pruned_further(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    remaining: Any
    if method.PRUNING_TYPE == "unstructured":
        remaining = mask == 1
    elif method.PRUNING_TYPE == "structured":
        others = _other_dims(scores, method.dim)
        remaining = (*[slice(None)] * (method.dim % scores.ndim), mask.sum(others) != 0)
    elif method.PRUNING_TYPE == "global":
        remaining = ...
    else:
        raise ValueError(f"Unrecognized PRUNING_TYPE {method.PRUNING_TYPE}")
    merged = mask.to(scores.dtype, copy=True)
    merged[remaining] = method.compute_mask(scores[remaining], default_mask=mask[remaining]).to(merged.dtype)
    return merged


def _other_dims(tensor: Tensor, dim: int) -> list[int]:
    if tensor.ndim < 2:
        raise ValueError(f"Structured pruning needs two or more dimensions, but the tensor has shape {tensor.shape}")
    if not -tensor.ndim <= dim < tensor.ndim:
        raise IndexError(f"dim {dim} is out of range for a tensor of shape {tensor.shape}")
    return [each for each in range(tensor.ndim) if each != dim % tensor.ndim]


def _without_elements(mask: Tensor, positions: Tensor) -> Tensor:
    return mask.flatten().index_fill(0, positions, 0).view(mask.shape)


def _with_only_slices(mask: Tensor, dim: int, kept: Tensor) -> Tensor:
    return zeros_like(mask).index_fill_(dim, kept.to(mask.device), 1) * mask


class Identity(BasePruningMethod):
    """Sets up a mask and prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount


class RandomUnstructured(_ByAmount):
    """Prunes elements at random."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if not (count := _compute_nparams_toprune(self.amount, t.numel())):
            return default_mask.clone()
        return _without_elements(default_mask, rand_like(t).flatten().topk(count).indices)


class L1Unstructured(_ByAmount):
    """Prunes the elements of smallest magnitude."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        count = _compute_nparams_toprune(self.amount, t.numel())
        return _without_elements(default_mask, t.abs().flatten().topk(count, largest=False).indices)


class RandomStructured(_ByAmount):
    """Prunes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _other_dims(t, self.dim)
        slices = t.size(self.dim)
        if not (count := _compute_nparams_toprune(self.amount, slices)):
            return default_mask
        return _with_only_slices(default_mask.to(t.dtype), self.dim, rand(slices).topk(slices - count).indices)


class LnStructured(_ByAmount):
    """Prunes the slices along `dim` whose norm of order `n` is smallest."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        norms = t.norm(self.n, _other_dims(t, self.dim))
        kept = norms.topk(len(norms) - _compute_nparams_toprune(self.amount, len(norms))).indices
        return _with_only_slices(default_mask.to(t.dtype), self.dim, kept)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"The mask should have shape {default_mask.shape}, not {self.mask.shape}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: _M, name: str) -> _M:
    Identity.apply(module, name)
    return module


def random_unstructured(module: _M, name: str, amount: float) -> _M:
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: _M, name: str, amount: float, importance_scores: Tensor | None = None) -> _M:
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _M, name: str, amount: float, dim: int) -> _M:
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _M:
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: _M, name: str, mask: Tensor) -> _M:
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune the `(module, name)` pairs as if they were one vector, with `pruning_method(**kwargs)`."""
    if not isinstance(importance_scores, dict | None):
        raise TypeError(f"importance_scores must be a dict, not {type(importance_scores).__name__}")
    pairs, method = [(module, name) for module, name in parameters], pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"pruning_method must be unstructured, but {pruning_method.__name__} is {method.PRUNING_TYPE}")
    scores = [_scores(getattr(*pair), (importance_scores or {}).get(pair)) for pair in pairs]
    masks = [_current_mask(*pair) for pair in pairs]
    whole = _pruned_further(method, *(cat([each.flatten() for each in parts]) for parts in (scores, masks)))
    for pair, mask, part in zip(pairs, masks, whole.split([mask.numel() for mask in masks]), strict=True):
        custom_from_mask(*pair, part.view(mask.shape))


def remove(module: _M, name: str) -> _M:
    """Make the pruned value a plain parameter. The zeros stay."""
    keys = _pruning_keys(module, name)
    if not keys:
        raise ValueError(f"Parameter '{name}' of {type(module).__name__} is not pruned")
    remove_hook(module, keys[0])
    return module


def is_pruned(module: Module) -> bool:
    """Whether any module in the tree has a pruned tensor."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)


__getattr__ = missing_names(__name__)

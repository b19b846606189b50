"""Weight normalization (Salimans and Kingma, 2016) as a hook. `parametrizations.weight_norm` is the newer form."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, TypeVar

from clorch._operators.toolkit import Tensor, checks, composite, dtypes
from clorch.nn.parameter import Parameter
from clorch.nn.utils._recomputed import make_permanent, parameter_to_normalize, remove_norm

if TYPE_CHECKING:
    from clorch.nn.modules.module import Module

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_M = TypeVar("_M", bound="Module")


@composite()
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast against `v`. `dim=-1` means the norm of all of `v`."""
    if dim == -1:
        return v.norm(pow)
    kept = checks.wrap_dim(dim, v.ndim)
    others = [each for each in range(v.ndim) if each != kept]
    return v.norm(pow, others, keepdim=True) if others else v.unsqueeze(-1).norm(pow, -1)


@composite(name="_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """`v` with its slices along `dim` scaled to the norms `g`."""
    # Along any other dimension PyTorch rounds the norms as it did `g`, so a new layer keeps its weight exactly.
    wide = v.to(dtypes.widened(v.dtype)) if dim in (0, v.ndim - 1) else v
    norms = norm_except_dim(wide, 2, dim)
    return (wide * (g.reshape(norms.shape) / norms if g.numel() == norms.numel() else g / norms)).to(v.dtype)


class WeightNorm:
    """The hook that makes `name` from the norms `name_g` and the directions `name_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        weight, hook = parameter_to_normalize(module, WeightNorm, name), WeightNorm(name, dim)
        norms = norm_except_dim(weight, 2, hook.dim)
        delattr(module, name)
        module.register_parameter(f"{name}_g", Parameter(norms.data))
        module.register_parameter(f"{name}_v", Parameter(weight.data))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def compute_weight(self, module: Module) -> Tensor:
        return _weight_norm(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def remove(self, module: Module) -> None:
        make_permanent(module, self.name, Parameter(self.compute_weight(module).data), "_g", "_v")

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train the norm and the direction of each slice along `dim` separately. With None, those of the whole weight."""
    warnings.warn(
        "nn.utils.weight_norm is deprecated. Use nn.utils.parametrizations.weight_norm.", FutureWarning, stacklevel=2
    )
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight's current value a plain parameter."""
    remove_norm(module, WeightNorm, name)
    return module

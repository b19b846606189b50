"""Spectral normalization (Miyato et al., 2018) as a hook. `parametrizations.spectral_norm` is the newer form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from clorch._core.tensor.base import Tensor
from clorch.autograd.grad_mode import no_grad
from clorch.nn.functional import normalize
from clorch.nn.modules.conv import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from clorch.nn.parameter import Parameter
from clorch.nn.utils._recomputed import hook_keys, make_permanent, parameter_to_normalize, remove_norm

if TYPE_CHECKING:
    from clorch.nn.modules.module import Module

__all__ = [
    "SpectralNorm",
    "SpectralNormLoadStateDictPreHook",
    "SpectralNormStateDictHook",
    "remove_spectral_norm",
    "spectral_norm",
]

_M = TypeVar("_M", bound="Module")


def _output_dim(module: Module) -> int:
    """The dimension of the weight that runs over outputs."""
    return int(isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d))


def _require_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"n_power_iterations={count} is not positive")


def _as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def _random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and right singular vectors."""
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def _iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """The power method, in place, updating `left` first."""
    with no_grad():
        for _ in range(count):
            left.copy_(normalize(matrix.mv(right), dim=0, eps=eps))
            right.copy_(normalize(matrix.mH.mv(left), dim=0, eps=eps))


def _largest_singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # The copies let a module be called twice before one backward pass, as a GAN's discriminator is.
    return left.clone().vdot(matrix.mv(right.clone()))


class SpectralNorm:
    """The hook that makes `name` from `name_orig` and estimates of its singular vectors, `name_u` and `name_v`."""

    _version = 1

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        _require_iterations(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> SpectralNorm:
        weight = parameter_to_normalize(module, SpectralNorm, name)
        hook = SpectralNorm(name, n_power_iterations, dim, eps)
        left, right = _random_directions(hook.reshape_weight_to_matrix(weight), eps)
        delattr(module, name)
        module.register_parameter(f"{name}_orig", weight)
        module.register_buffer(f"{name}_u", left)
        module.register_buffer(f"{name}_v", right)
        setattr(module, name, weight.data)  # Until the first call, initializing this initializes `name_orig`.
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
        return hook

    def reshape_weight_to_matrix(self, weight: Tensor) -> Tensor:
        return _as_matrix(weight, self.dim)

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight, left, right = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = self.reshape_weight_to_matrix(weight)
        if do_power_iteration:
            _iterate(matrix.mH, right, left, self.n_power_iterations, self.eps)
        return weight / _largest_singular_value(matrix, left, right)

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module, do_power_iteration=False)
        make_permanent(module, self.name, Parameter(weight.detach()), "_orig", "_u", "_v")

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, do_power_iteration=module.training))


class SpectralNormStateDictHook:
    """Records the format's version in the state dict's metadata."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Reads the unversioned format, which held the normalized weight and no right singular vector."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + self.fn.name
        absent = [suffix for suffix in ("_orig", "", "_u", "_v") if key + suffix not in state_dict]
        if local_metadata.get("spectral_norm", {}).get(f"{self.fn.name}.version") or absent == [""]:
            return
        if needed := [key + suffix for suffix in absent if suffix != "_v"]:
            missing_keys.extend(needed if strict else ())
            return
        with no_grad():
            weight, left = state_dict[f"{key}_orig"], state_dict[f"{key}_u"]
            matrix, saved_norm = self.fn.reshape_weight_to_matrix(weight), (weight / state_dict.pop(key)).mean()
            right = matrix.pinverse().mv(left)
            state_dict[f"{key}_v"] = right * (saved_norm / _largest_singular_value(matrix, left, right))


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divide the weight by an estimate of its largest singular value, which each call in training mode refines."""
    SpectralNorm.apply(module, name, n_power_iterations, _output_dim(module) if dim is None else dim, eps)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight's current value a plain parameter."""
    remove_norm(module, SpectralNorm, name)

    def is_companion(hook: Any) -> bool:
        hook = getattr(hook, "hook", hook)  # Hooks for loading are wrapped.
        return isinstance(hook, SpectralNormStateDictHook | SpectralNormLoadStateDictPreHook) and hook.fn.name == name

    for hooks in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key in hook_keys(hooks, is_companion):
            del hooks[key]
    return module

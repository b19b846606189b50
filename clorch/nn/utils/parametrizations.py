"""Ready-made parametrizations. Their classes have PyTorch's names, which show in `repr`."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeVar

from clorch import linalg
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._operators.factories import eye, zeros_like
from clorch._operators.joining import cat
from clorch._operators.sampling import randn
from clorch.autograd.grad_mode import no_grad
from clorch.nn import functional as F
from clorch.nn.modules.module import Module
from clorch.nn.utils.parametrize import register_parametrization
from clorch.nn.utils.spectral_norm import (
    _as_matrix,
    _iterate,
    _largest_singular_value,
    _output_dim,
    _random_directions,
    _require_iterations,
)
from clorch.nn.utils.weight_norm import _weight_norm, norm_except_dim

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)

_FIRST_POWER_ITERATIONS = 15


def _tensor_named(module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named '{name}'")
    return tensor


class _OrthMaps(enum.Enum):
    matrix_exp = 1
    cayley = 2
    householder = 3


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def _from_reflections(tall: Tensor) -> Tensor:
    """The reflections lie below the diagonal. The diagonal holds the columns' signs, which are not trained."""
    vectors = tall.tril(-1)
    product = linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))
    return product * _diagonal(tall).int().unsqueeze(-2)


def _as_reflections(tall: Tensor) -> Tensor:
    packed, scales = tall.geqrf()
    # LAPACK skips a reflection that has nothing below the diagonal, and `_from_reflections` skips none.
    signs = _diagonal(packed).sign() * where(scales == 0, -1, 1)
    return packed.diagonal_scatter(signs, 0, -2, -1)


def _from_skew_part(tall: Tensor, how: _OrthMaps) -> Tensor:
    rows, columns = tall.shape[-2:]
    lower = F.pad(tall.tril(), (0, rows - columns))
    skew = lower - lower.mH
    if how is _OrthMaps.matrix_exp:
        return skew.matrix_exp()[..., :columns]
    identity = eye(rows, dtype=skew.dtype, device=skew.device)
    return linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]


def _completed_basis(tall: Tensor) -> Tensor:
    """A square orthogonal matrix that starts with the columns of `tall`, made orthonormal."""
    *batch, rows, columns = tall.shape
    filler = randn(*batch, rows, rows - columns, dtype=tall.dtype, device=tall.device)
    basis, triangle = linalg.qr(cat([tall, filler], -1))
    return basis * _diagonal(triangle).sgn().unsqueeze(-2)


class _Orthogonal(Module):
    """With a `base`, the map gives a rotation of it: the dynamic trivialization of Lezcano-Casado (2019)."""

    def __init__(self, weight: Tensor, orthogonal_map: _OrthMaps, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if orthogonal_map is _OrthMaps.householder and weight.is_complex():
            raise ValueError("orthogonal_map='householder' takes only real tensors")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _upright(self, matrix: Tensor) -> Tensor:
        """Turns a wide weight into a tall one, and back."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall, how = self._upright(X), self.orthogonal_map
        frame = _from_reflections(tall) if how is _OrthMaps.householder else _from_skew_part(tall, how)
        return self._upright(self.base @ frame if "base" in self._buffers else frame)

    @no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"The value has shape {Q.shape}, but this weight has shape {self.shape}")
        if "base" in self._buffers:
            self.base = _completed_basis(self._upright(Q))
            origin = zeros_like(Q)
            _diagonal(origin).fill_(-1)  # Each of the three maps takes this to the identity.
            return origin
        if self.orthogonal_map is not _OrthMaps.householder:
            raise NotImplementedError(f"Assigning through {self.orthogonal_map.name} needs use_trivialization=True")
        return self._upright(_as_reflections(self._upright(Q)))


def orthogonal(
    module: _M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _M:
    """Keep a matrix, or a batch of them, orthogonal or unitary: by columns if it is tall, and by rows if it is wide.

    `orthogonal_map` is "matrix_exp", "cayley" or, the default for real matrices that are not square, "householder".
    """
    weight = _tensor_named(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: the weight must be 2D or more, but it is {weight.ndim}D")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.size(-2) == weight.size(-1) or weight.is_complex() else "householder"
    if orthogonal_map not in _OrthMaps.__members__:
        raise ValueError(f"orthogonal_map={orthogonal_map!r} is not among {list(_OrthMaps.__members__)}")
    function = _Orthogonal(weight, _OrthMaps[orthogonal_map], use_trivialization=use_trivialization)
    return register_parametrization(module, name, function, unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, 2, self.dim), weight


def _rename_hook_form(name: str, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    old_keys = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if all(key in state_dict for key in old_keys):
        for index, key in enumerate(old_keys):
            state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(key)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """As `nn.utils.weight_norm`, whose state dicts it also loads."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_hook_form, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        if not -weight.ndim <= dim < weight.ndim:
            raise IndexError(f"dim {dim} is out of range for a weight of {weight.ndim} dimensions")
        _require_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim % weight.ndim, eps
        if weight.ndim > 1:
            matrix = _as_matrix(weight, self.dim)
            for name, direction in zip(("_u", "_v"), _random_directions(matrix, eps), strict=True):
                self.register_buffer(name, direction)
            _iterate(matrix, self._u, self._v, _FIRST_POWER_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _as_matrix(weight, self.dim)
        if self.training:
            _iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """As `nn.utils.spectral_norm`, but the estimate is refined whenever the weight is read in training mode."""
    weight, dim = _tensor_named(module, name), _output_dim(module) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))


__getattr__ = missing_names(__name__)

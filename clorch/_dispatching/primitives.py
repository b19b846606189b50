"""Kernels of the operators that no public function takes the arguments of."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.views import separate
from clorch._dispatching.functions import REDUCTIONS, methods
from clorch._operators.algebra import cdist, norm, tensordot
from clorch._operators.arranging.grids import meshgrid
from clorch._operators.neural.resampling import _upsample_bilinear2d_aa
from clorch._operators.ordering.distinct import unique, unique_consecutive
from clorch._operators.quantizing import _scaled_mm
from clorch._operators.slicing import sliced
from clorch._operators.softmax import _safe_softmax
from clorch._operators.spectral import istft, stft
from clorch._runtime.ir import dtypes
from clorch.nn import functional as F
from clorch.nn._norm_exports import _batch_norm_with_update
from clorch.nn.utils.rnn import pad_sequence

Kernel = Callable[..., Any]


def _to_copy(
    self: Tensor, *, layout: Any = None, pin_memory: bool | None = None, non_blocking: bool = False, **wanted: Any
) -> Any:
    if layout not in (None, self.layout):
        raise RuntimeError(f"_to_copy cannot change the layout from {self.layout} to {layout}")
    return self.to(non_blocking=non_blocking, copy=True, **wanted)


def _unsafe_view(self: Tensor, size: Sequence[int]) -> Tensor:
    view: Tensor = self.view(size)
    separate(view)
    return view


def _softmax(method: Kernel, self: Tensor, dim: int, half_to_float: bool) -> Any:
    return method(self, dim, dtype=dtypes.float32 if half_to_float else None)


def _nll_loss_forward(self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int) -> Any:
    loss = F.nll_loss(self, target, weight, ignore_index=ignore_index, reduction=REDUCTIONS[reduction])
    counted = target != ignore_index
    weights = counted if weight is None else weight.detach()[target * counted] * counted
    return loss, (weights.sum() * (reduction != 0 or self.ndim == 1)).to(self.dtype)


def attention_totals(query: Tensor, key: Tensor, is_causal: bool, attn_mask: Tensor | None, scale: float | None) -> Any:
    wide = dtypes.widened(query.dtype)
    key = key.repeat_interleave(query.size(1) // key.size(1), 1)
    scores = query.to(wide) @ key.to(wide).mT * (1 / math.sqrt(query.size(-1)) if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool).triu(1), -math.inf)
    return (scores if attn_mask is None else scores + attn_mask).logsumexp(-1).detach()


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        raise RuntimeError("This form of attention has no dropout")
    grouped = key.size(1) != query.size(1)
    return F.scaled_dot_product_attention(query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=grouped)


def _attention_with_totals(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float = 0.0, is_causal: bool = False, **options: Any
) -> Any:
    totals = attention_totals(query, key, is_causal, options.get("attn_mask"), options.get("scale"))
    return attention(query, key, value, dropout_p, is_causal, **options), totals


def _upsample(mode: str, self: Tensor, size: Sequence[int] | None, *rest: Any) -> Any:
    """After the size come `align_corners`, if the mode has it, and the scales in one list or one by one."""
    aligned, scales = (None, rest) if mode.startswith("nearest") else (rest[0], rest[1:])
    scales = tuple(scales[0]) if scales and isinstance(scales[0], list) else scales
    if size is None or (len(scales) == len(size) and None not in scales):
        result = F.interpolate(self, scale_factor=scales, mode=mode, align_corners=aligned)
        if size is None or list(result.shape[2:]) == list(size):
            return result
        raise NotImplementedError(f"clorch cannot resample to {list(size)} with the scales {list(scales)}")
    return F.interpolate(self, size, mode=mode, align_corners=aligned)


def _distinct(function: Kernel, self: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    values, *found = function(self, return_inverse=True, return_counts=True, dim=dim)
    return values, *(
        each if is_wanted else each.new_empty(0) for each, is_wanted in zip(found, (inverse, counts), strict=True)
    )


def _norm(self: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return norm(self, 2 if p is None else p, dim or None, keepdim, dtype=dtype)


def _stft(
    self: Tensor, n_fft: int, hop_length: Any = None, win_length: Any = None, window: Any = None, *rest: Any
) -> Any:
    return stft(self, n_fft, hop_length, win_length, window, False, "reflect", *rest)


def _unpooled(self: Tensor, indices: Tensor, size: Sequence[int], *windows: Any) -> Any:
    """The indices count within a plane, so the windows play no part."""
    leading = self.shape[: -len(size)]
    planes = self.new_zeros((*leading, math.prod(size)))
    return planes.scatter(-1, indices.flatten(len(leading)), self.flatten(len(leading))).view(*leading, *size)


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, mode: int | None = None) -> Any:
    return cdist(x1, x2, p, _DISTANCE_MODES[mode or 0])


def _fractional(pool: Kernel, self: Tensor, kernel_size: Any, output_size: Any, samples: Tensor) -> Any:
    return pool(self, kernel_size, output_size, return_indices=True, _random_samples=samples)


_DISTANCE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")

KERNELS: dict[str, Kernel] = {
    "_batch_norm_with_update": _batch_norm_with_update,
    "_cdist_forward": _cdist,
    "_conj": methods.conj,
    "_conj_physical": methods.conj_physical,
    "_local_scalar_dense": lambda self: self.item(),
    "_log_softmax": functools.partial(_softmax, methods.log_softmax),
    "_pdist_forward": F.pdist,
    "_prelu_kernel": lambda self, weight: self.where(self > 0, self * weight),
    "_safe_softmax": _safe_softmax,
    "_scaled_dot_product_flash_attention_for_cpu": _attention_with_totals,
    "_scaled_mm": _scaled_mm,
    "_softmax": functools.partial(_softmax, methods.softmax),
    "_to_copy": _to_copy,
    "_unique": lambda self, sorted=True, inverse=False: _distinct(unique, self, inverse, False, None)[:2],
    "_unique2": lambda self, sorted=True, inverse=False, counts=False: _distinct(unique, self, inverse, counts, None),
    "_unsafe_view": _unsafe_view,
    "_upsample_bilinear2d_aa": _upsample_bilinear2d_aa,
    "adaptive_max_pool2d": F.adaptive_max_pool2d_with_indices,
    "adaptive_max_pool3d": F.adaptive_max_pool3d_with_indices,
    "alias": lambda self: self[...],
    "cdist": _cdist,
    "elu": lambda self, *settings: F.elu_(self.clone(), *settings),
    "fractional_max_pool2d": functools.partial(_fractional, F.fractional_max_pool2d),
    "fractional_max_pool3d": functools.partial(_fractional, F.fractional_max_pool3d),
    "index": lambda self, indices: self[tuple(slice(None) if each is None else each for each in indices)].clone(),
    "is_leaf": lambda self: self.is_leaf,
    "istft": istft,
    "lift_fresh": lambda self: self,
    "lift_fresh_copy": lambda self: self.clone(),
    "log_sigmoid_forward": lambda self: (F.logsigmoid(self), (-self.detach().abs()).exp()),
    "matrix_H": lambda self: self.H,
    "max_pool2d_with_indices": F.max_pool2d_with_indices,
    "max_pool3d_with_indices": F.max_pool3d_with_indices,
    "max_unpool2d": _unpooled,
    "max_unpool3d": _unpooled,
    "meshgrid": lambda tensors, indexing="ij": meshgrid(tensors, indexing=indexing),
    "mH": lambda self: self.mH,
    "mT": lambda self: self.mT,
    "nll_loss2d_forward": _nll_loss_forward,
    "nll_loss_forward": _nll_loss_forward,
    "nonzero_numpy": lambda self: self.nonzero(as_tuple=True),
    "norm": _norm,
    "numpy_T": lambda self: self.T,
    "pad_sequence": pad_sequence,
    "slice": sliced,
    "stft.center": stft,
    "stft.default": _stft,
    "sym_numel": lambda self: self.numel(),
    "sym_size": lambda self, dim: self.size(dim),
    "sym_storage_offset": lambda self: self.storage_offset(),
    "sym_stride": lambda self, dim: self.stride(dim),
    "tensordot": lambda self, other, dims_self, dims_other: tensordot(self, other, (dims_self, dims_other)),
    "unique_consecutive": lambda self, inverse=False, counts=False, dim=None: _distinct(
        unique_consecutive, self, inverse, counts, dim
    ),
    "unique_dim": lambda self, dim, sorted=True, inverse=False, counts=False: _distinct(
        unique, self, inverse, counts, dim
    ),
}
for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    KERNELS[f"reflection_pad{_rank}d"] = functools.partial(F.pad, mode="reflect")
    KERNELS[f"replication_pad{_rank}d"] = functools.partial(F.pad, mode="replicate")
    KERNELS[f"upsample_nearest{_rank}d"] = functools.partial(_upsample, "nearest")
    KERNELS[f"_upsample_nearest_exact{_rank}d"] = functools.partial(_upsample, "nearest-exact")
    KERNELS[f"upsample_{_linear}{_rank}d"] = functools.partial(_upsample, _linear)
KERNELS["upsample_bicubic2d"] = functools.partial(_upsample, "bicubic")

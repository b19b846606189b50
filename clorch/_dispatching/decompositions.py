"""Operators that a handler gets as several simpler ones, as in PyTorch. NotImplemented leaves one whole."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor import checks, formats
from clorch._core.tensor.base import Tensor
from clorch._dispatching.functions import methods
from clorch._dispatching.modes import no_dispatch
from clorch._dispatching.namespaces import aten
from clorch._operators.copies import parse_to
from clorch._operators.factories import empty_strided
from clorch._runtime.ir import devices, dtypes
from clorch.nn import functional as F

Decomposition = Callable[..., Any]

DECOMPOSITIONS: dict[str, Decomposition] = {}


def _decomposes(*names: str) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def rehearsed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The call on meta tensors, which raises what it would raise and gives the results' shapes."""
    with no_dispatch():
        outlines = [
            empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
            if isinstance(each, Tensor)
            else each
            for each in args
        ]
        return function(*outlines, **kwargs)


@_decomposes("reshape")
def _reshape(self: Tensor, shape: Sequence[int]) -> Any:
    result = rehearsed(methods.reshape, self, shape)
    if result._base is not None:
        return aten.view.default(self, list(shape))
    return aten._unsafe_view.default(self.clone(memory_format=formats.contiguous_format), result.shape)


@_decomposes("flatten.using_ints")
def _flatten(self: Tensor, *dims: int) -> Any:
    shape = rehearsed(methods.flatten, self, *dims).shape
    return self if shape == self.shape else self.reshape(shape)


@_decomposes("contiguous")
def _contiguous(self: Tensor, *, memory_format: formats.memory_format = formats.contiguous_format) -> Any:
    return self if self.is_contiguous(memory_format) else self.clone(memory_format=memory_format)


def to(self: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = {name: value for name, value in parse_to(args, kwargs).items() if value is not None}
    dtype, device = dtypes.resolve(given.get("dtype", self.dtype)), devices.resolve(given.get("device", self.device))
    format = given.get("memory_format", formats.preserve_format)
    changes = {"dtype": dtype} if dtype is not self.dtype else {}
    changes |= {"device": device} if device is not self.device else {}  # type: ignore[dict-item]
    if not changes and not given.get("copy") and rehearsed(lambda it: it.to(memory_format=format) is it, self):
        return self
    changes |= {} if format is formats.preserve_format else {"memory_format": format}
    return aten._to_copy.default(self, non_blocking=bool(given.get("non_blocking")), **changes)


def _to_by_position(names: Sequence[str], self: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip([*names, "non_blocking", "copy", "memory_format"], args, strict=False)) | kwargs
    if given.pop("layout", None) not in (None, self.layout) or given.pop("pin_memory", None):
        return NotImplemented
    return to(self, *[given.pop("other")] if "other" in given else (), **given)


@_decomposes("narrow.default")
def _narrow(self: Tensor, dim: int, start: int, length: int) -> Any:
    rehearsed(methods.narrow, self, dim, start, length)
    start += self.size(dim) * (start < 0)
    return aten.slice.Tensor(self, dim, start, start + length)


@_decomposes("chunk")
def _chunk(self: Tensor, chunks: int, dim: int = 0) -> Any:
    sizes = [each.size(dim) for each in rehearsed(methods.chunk, self, chunks, dim)]
    return aten.split.Tensor(self, sizes[0], dim) if sizes[0] else aten.split_with_sizes.default(self, sizes, dim)


@_decomposes("sum_to_size")
def _sum_to_size(self: Tensor, size: Sequence[int]) -> Any:
    rehearsed(methods.sum_to_size, self, size)
    padded = [*[0] * (self.ndim - len(size)), *size]
    dims = [dim for dim in range(self.ndim) if dim < self.ndim - len(size) or padded[dim] != self.size(dim)]
    if not size:
        return self.sum()
    total = self.sum(dims, True) if dims else self
    return total if total.ndim == len(size) else total.view(size)


def _as_rows(self: Tensor) -> Any:
    return self.reshape(math.prod(self.shape[:-1]), self.size(-1))


@_decomposes("matmul", "linalg_matmul")
def _matmul(self: Tensor, other: Tensor) -> Any:
    shape = rehearsed(methods.matmul, self, other).shape
    if other.ndim <= 2:
        product = aten.mm.default if other.ndim == 2 else aten.mv.default
        if self.ndim == 1:
            return self.dot(other) if other.ndim == 1 else product(self.unsqueeze(0), other).squeeze(0)
        return product(self, other) if self.ndim == 2 else aten._unsafe_view(product(_as_rows(self), other), shape)
    if self.ndim == 2 and self.requires_grad:  # Its gradient then needs no copy for each matrix of the batch.
        return other.mT.matmul(self.t()).mT.contiguous()
    factors = self.unsqueeze(0) if self.ndim == 1 else self, other
    batch = checks.broadcast(*(each.shape[:-2] for each in factors))
    stacks = [each.expand(*batch, *each.shape[-2:]).reshape(math.prod(batch), *each.shape[-2:]) for each in factors]
    return aten._unsafe_view(aten.bmm.default(*stacks), shape)


@_decomposes("linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    shape = rehearsed(F.linear, input, weight, bias).shape
    if bias is None or weight.ndim != 2 or bias.ndim != 1 or not (input.ndim == 2 or input.is_contiguous()):
        product = input.matmul(weight.t())
        return product if bias is None else product + bias
    return bias.addmm(input, weight.t()) if input.ndim == 2 else bias.addmm(_as_rows(input), weight.t()).view(shape)


def _convolution(rank: int, transposed: bool, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    names = ("padding", "output_padding", "groups", "dilation") if transposed else ("padding", "dilation", "groups")
    given = dict(zip(("bias", "stride", *names), rest, strict=False))
    if input.ndim not in (rank + 1, rank + 2) or weight.ndim != rank + 2 or input.is_complex():
        return NotImplemented
    if isinstance(padding := given.get("padding"), str):
        rehearsed(getattr(F, f"conv{rank}d"), input, weight, *rest)
        dilation = checks.per_dim(given.get("dilation", 1), rank, "dilation")
        totals = [
            step * (size - 1) * (padding == "same") for step, size in zip(dilation, weight.shape[2:], strict=True)
        ]
        given["padding"], odd = [total // 2 for total in totals], [n for total in totals[::-1] for n in (0, total % 2)]
        input = aten.constant_pad_nd(input, odd) if any(odd) else input
    stride, padding, dilation, output_padding = (
        checks.per_dim(given.get(name, default), rank, name)
        for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0))
    )
    batch = input if input.ndim == rank + 2 else input.unsqueeze(0)
    settings = (stride, padding, dilation, transposed, output_padding, given.get("groups", 1))
    result = aten.convolution.default(batch, weight, given.get("bias"), *settings)
    return result if batch is input else result.squeeze(0)


def _softmax(name: str, self: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    return getattr(aten, name).default(self.to(dtype=dtype), dim, False)


@_decomposes("layer_norm")
def _layer_norm(input: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *hint: bool) -> Any:
    return aten.native_layer_norm.default(input, shape, weight, bias, eps)[0]


@_decomposes("group_norm")
def _group_norm(
    input: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *hint: bool
) -> Any:
    if input.ndim < 2 or not input.numel():
        return NotImplemented
    sizes = (*input.shape[:2], math.prod(input.shape[2:]))
    return aten.native_group_norm.default(input, weight, bias, *sizes, groups, eps)[0]


@_decomposes("batch_norm")
def _batch_norm(input: Tensor, *rest: Any) -> Any:
    return aten.native_batch_norm.default(input, *rest[:-1])[0] if input.numel() else NotImplemented


@_decomposes("adaptive_avg_pool2d")
def _adaptive_avg_pool2d(self: Tensor, size: list[int]) -> Any:
    is_mean = size == [1, 1] and self.ndim in (3, 4) and self.numel()
    return self.mean([-1, -2], True) if is_mean else aten._adaptive_avg_pool2d.default(self, size)


@_decomposes("nll_loss", "nll_loss_nd")
def _nll_loss(self: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignore_index: int = -100) -> Any:
    if self.ndim not in (1, 2, 4):
        return NotImplemented
    forward = aten.nll_loss2d_forward if self.ndim == 4 else aten.nll_loss_forward
    return forward.default(self, target, weight, reduction, ignore_index)[0]


@_decomposes("cross_entropy_loss")
def _cross_entropy(self: Tensor, target: Tensor, *rest: Any) -> Any:
    if target.is_floating_point() or len(rest) > 3 or not self.ndim:  # Probabilities, or smoothed labels.
        return NotImplemented
    return aten.nll_loss_nd.default(self.log_softmax(int(self.ndim > 1)), target, *rest)


@_decomposes("pad")
def _pad(self: Tensor, pad: list[int], mode: str = "constant", value: float | None = None) -> Any:
    if mode == "constant":
        return aten.constant_pad_nd.default(self, pad, 0.0 if value is None else value)
    kind = {"reflect": "reflection", "replicate": "replication"}.get(mode)
    is_usual = kind is not None and len(pad) in (2, 4, 6) and not value
    return getattr(aten, f"{kind}_pad{len(pad) // 2}d").default(self, pad) if is_usual else NotImplemented


@_decomposes("scaled_dot_product_attention")
def _attention(
    query: Tensor, key: Tensor, value: Tensor, *rest: Any, scale: Any = None, enable_gqa: bool = False
) -> Any:
    defaults: list[Any] = [None, 0.0, False]
    mask, dropout_p, is_causal = [*rest, *defaults[len(rest) :]]
    attend = F.scaled_dot_product_attention
    rehearsed(attend, query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)
    if mask is not None and mask.dtype is dtypes.bool:
        mask = query.new_zeros(mask.shape).masked_fill(~mask, -math.inf)
    tensors = (query, key, value)
    outlines = {(each.ndim, each.size(0), each.size(-1), enable_gqa or each.shape[-3:-2]) for each in tensors}
    is_fused = query.is_cpu and query.ndim == 4 and len(outlines) == 1 and all(each.numel() for each in tensors)
    if is_fused and not dropout_p and key.size(1) == value.size(1) and (mask is None or not mask.requires_grad):
        fused = aten._scaled_dot_product_flash_attention_for_cpu.default
        return fused(query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale)[0]
    if enable_gqa:
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    query, key, value = (each.to(dtypes.widened(each.dtype)) for each in (query, key, value))
    scores = (query * (1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale)) @ key.transpose(-2, -1)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool).triu(1), -math.inf)
    weights = aten._safe_softmax.default(scores if mask is None else scores + mask, -1)
    return (F.dropout(weights, dropout_p) @ value).to(tensors[0].dtype)


def _where(condition: Tensor, *choices: Any) -> Any:
    dtype = rehearsed(lambda *given: aten.where(*given), condition, *choices).dtype
    scalar = functools.partial(aten.scalar_tensor.default, dtype=dtype, device=condition.device)
    return aten.where.self(condition, *[each if isinstance(each, Tensor) else scalar(each) for each in choices])


DECOMPOSITIONS |= {
    "broadcast_to": lambda self, size: self.expand(size),
    "conj": lambda self: NotImplemented if self.is_complex() else self,
    "expand_as": lambda self, other: self.expand(other.shape),
    "item": lambda self: aten._local_scalar_dense.default(self) if self.numel() == 1 else NotImplemented,
    "log_softmax.int": functools.partial(_softmax, "_log_softmax"),
    "max_pool2d": lambda *args: aten.max_pool2d_with_indices.default(*args)[0],
    "max_pool3d": lambda *args: aten.max_pool3d_with_indices.default(*args)[0],
    "mT": lambda self: self.transpose(-2, -1) if self.ndim > 1 else NotImplemented,
    "numpy_T": lambda self: self.permute([*reversed(range(self.ndim))]),
    "positive": lambda self: NotImplemented if self.dtype is dtypes.bool else self,
    "ravel": lambda self: self.contiguous().view(-1),
    "real": lambda self: NotImplemented if self.is_complex() else self,
    "reshape_as": lambda self, other: self.reshape(other.shape),
    "resolve_conj": lambda self: self.clone() if self.is_conj() else self,
    "resolve_neg": lambda self: self.clone() if self.is_neg() else self,
    "softmax.int": functools.partial(_softmax, "_softmax"),
    "split.sizes": lambda *args: aten.split_with_sizes.default(*args),
    "square": lambda self: self.pow(2),
    "to.device": functools.partial(_to_by_position, ["device", "dtype"]),
    "to.dtype": functools.partial(_to_by_position, ["dtype"]),
    "to.dtype_layout": functools.partial(_to_by_position, []),
    "to.other": functools.partial(_to_by_position, ["other"]),
    "type_as": to,
    "unflatten.int": lambda self, dim, sizes: self.view(rehearsed(methods.unflatten, self, dim, sizes).shape),
    "view_as": lambda self, other: self.view(other.shape),
    **{f"where.{overload}": _where for overload in ("Scalar", "ScalarOther", "ScalarSelf")},
}
for _name, _meaning in {
    "absolute": "abs",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "divide": "div",
    "multiply": "mul",
    "negative": "neg",
    "subtract": "sub",
    "swapaxes": "transpose",
    "swapdims": "transpose",
    "true_divide": "div",
    "true_divide_": "div_",
}.items():
    DECOMPOSITIONS[_name] = lambda *args, _meaning=_meaning, **kwargs: getattr(aten, _meaning)(*args, **kwargs)
for _rank in (1, 2, 3):
    DECOMPOSITIONS[f"conv{_rank}d"] = functools.partial(_convolution, _rank, False)
    DECOMPOSITIONS[f"conv_transpose{_rank}d"] = functools.partial(_convolution, _rank, True)

"""Aliases and copies of a sparse tensor, new ones like it, and changes of its dtype, device and size."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.making import detached, over
from clorch._core.tensor.mutation import require_writable
from clorch._core.transforms.tangents import unchanged
from clorch._operators.copies import parse_to
from clorch._operators.factories import Request, shape_argument
from clorch._operators.sparse.construction import coo_tensor
from clorch._operators.sparse.empty import no_entries, sparse_zeros, zeros_over
from clorch._operators.sparse.entries import built, dense_shape, stored_entries
from clorch._operators.sparse.pattern import BLOCKED, COO, Pattern
from clorch._operators.sparse.taping import taped
from clorch._operators.sparse.tensor import SparseTensor, become, is_sparse, parts_of, pattern_of, refuse, rule, sparse
from clorch._operators.tensor_types import tensor_type
from clorch._operators.toolkit import Tensor, checks, dtypes, formats
from clorch._runtime.ir import devices

_CONVERSIONS = "bool byte char short int long half bfloat16 float double cfloat cdouble chalf"


@rule()
def detach(input: Tensor) -> Tensor:
    return detached(input, SparseTensor)


@rule()
def data(self: Tensor) -> Tensor:
    return over(self._storage, self._layout, 0, SparseTensor)


def _require_no_format(memory_format: formats.memory_format | None) -> None:
    if memory_format not in (None, formats.preserve_format):
        raise RuntimeError(f"A sparse tensor has no memory format, so it cannot take {memory_format}")


def _moved(pattern: Pattern, device: devices.device) -> Pattern:
    return pattern if device is pattern.device else pattern.like(indices=[each.to(device) for each in pattern.indices])


def _copied(input: Tensor, name: str, device: devices.device, dtype: dtypes.dtype) -> Tensor:
    copy = built(_moved(pattern_of(input), device), stored_entries(input).to(device, dtype))
    return taped(copy, name, (input, unchanged))


@rule()
def clone(input: Tensor, *, memory_format: formats.memory_format | None = None) -> Tensor:
    _require_no_format(memory_format)
    return _copied(input, "CloneBackward0", input.device, input.dtype)


@rule()
def to(self: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = parse_to(args, kwargs)
    if not is_sparse(self):
        return self.to(**given)
    _require_no_format(given.get("memory_format"))
    device = self.device if given.get("device") is None else devices.resolve(given["device"])
    dtype = self.dtype if given.get("dtype") is None else dtypes.resolve(given["dtype"])
    is_same = device is self.device and dtype is self.dtype and not given.get("copy")
    return self if is_same else _copied(self, "ToCopyBackward0", device, dtype)


def _add_conversion(name: str) -> None:
    def convert(self: Tensor, memory_format: formats.memory_format | None = None) -> Any:
        dtype = getattr(parts_of(self).values.new_empty(0), name)().dtype
        return to(self, dtype, memory_format=memory_format)

    rule(name)(convert)


for _name in _CONVERSIONS.split():
    _add_conversion(_name)


@rule("type")
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if isinstance(dtype, dtypes.dtype):
        return to(self, dtype)
    if self.layout is not COO:
        raise RuntimeError(f"A {self.layout} tensor has no legacy type")
    values = parts_of(self).values
    if dtype is None:
        return "{0}.sparse.{2}".format(*values.type().rpartition("."))
    if getattr(dtype, "is_sparse", False):
        dtype = tensor_type(dtype.dtype, cuda=dtype.is_cuda)
    return to(self, values.new_empty(0).type(dtype.replace(".sparse", "") if isinstance(dtype, str) else dtype))


@rule()
def pin_memory(self: Tensor, device: Any = None) -> Tensor:
    pattern, values = parts_of(self)
    pinned = sparse(pattern.like(indices=[each.pin_memory() for each in pattern.indices]), values.pin_memory())
    return taped(pinned, "PinMemoryBackward0", (self, unchanged))


@rule()
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy takes only graph leaves, and this tensor was computed: copy its detach() instead")
    twin = memo[id(self)] = detached(clone(detach(self)), type(self)).requires_grad_(self.requires_grad)
    twin._grad = copy.deepcopy(self._grad, memo)
    vars(twin).update(copy.deepcopy(vars(self), memo))
    return twin


def cleared(tensor: Tensor, device: Any = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """A leaf like it, with no entries."""
    own = pattern_of(tensor)
    pattern = no_entries(own.layout, own.shape, device or own.device, own.block, own.indices[0].dtype._numpy)
    return zeros_over(pattern, dense_shape(tensor), dtype or tensor.dtype)


@rule()
def zero_(input: Tensor) -> Tensor:
    blank = cleared(input)
    return become(input, taped(cleared(input), "ZeroBackward0", (input, lambda grad: blank)))


@rule()
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(src, Tensor) or src.layout is not self.layout:
        raise RuntimeError(
            f"copy_() cannot write a {getattr(src, 'layout', 'number')} source to a {self.layout} tensor"
        )
    if src is self:
        return self
    if self.layout is not COO and parts_of(self).values.shape != parts_of(src).values.shape:
        raise RuntimeError(f"copy_() between {self.layout} tensors needs the same block size and number of entries")
    if self.layout is COO:
        _require_resizable(self, src.shape, src.sparse_dim())
    elif self.shape != src.shape:
        raise RuntimeError(f"copy_() cannot write a {src.layout} tensor of {list(src.shape)} to {list(self.shape)}")
    blank, copied = cleared(self), _copied(detach(src), "CopyBackwards", self.device, self.dtype)
    if self.layout is not COO:  # Its aliases see the write.
        require_writable(self, False)
        for own, new in zip(self._saved_parts()[:3], copied._saved_parts(), strict=False):
            own.copy_(new)
        copied = sparse(pattern_of(copied).like(indices=pattern_of(self).indices), parts_of(self).values)
    return become(self, taped(copied, "CopyBackwards", (self, lambda grad: blank), (src, unchanged)), in_memory=False)


def _request(like: Tensor, options: dict[str, Any]) -> tuple[formats.layout, Request]:
    layout = options.get("layout") or like.layout
    if layout is not formats.strided and options.get("memory_format") is not None:
        raise RuntimeError("A sparse tensor has no memory format, so memory_format must be None")
    return layout, Request(options | {"layout": None}, like=like)  # type: ignore[arg-type]


def _new(like: Tensor, name: str, shape: Sequence[int], options: dict[str, Any], *fill: Any) -> Tensor:
    layout, request = _request(like, options)
    if layout is formats.strided:
        if options.get("memory_format") is formats.preserve_format:
            options = options | {"memory_format": None}
        made: Tensor = getattr(parts_of(like).values, name)(shape, *fill, **options)
        return made
    if name not in ("new_zeros", "new_empty"):
        refuse(name, like)
    return request.finish(sparse_zeros(shape, layout, request.dtype, request.device))


def _add_new(name: str) -> None:
    def new(self: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        return _new(self, name, shape_argument(sizes, size), options)

    rule(name)(new)


for _name in ("new_zeros", "new_empty", "new_ones"):
    _add_new(_name)


@rule()
def new_full(self: Tensor, size: Any, fill_value: Any, **options: Any) -> Tensor:
    return _new(self, "new_full", size, options, fill_value)


@rule()
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    layout, request = _request(input, options)
    if layout is formats.strided:
        return _new(input, "new_zeros", input.shape, options)
    blank = cleared(input, request.device, request.dtype)
    block = pattern_of(input).block if layout in BLOCKED else ()
    return request.finish(blank.to_sparse(layout=layout, blocksize=block or None))


@rule()
def full_like(input: Tensor, fill_value: Any, **options: Any) -> Tensor:
    """A compressed tensor keeps its entries, which all get the value."""
    layout, request = _request(input, options)
    if layout is not input.layout or layout is COO:
        return _new(input, "new_full", input.shape, options, fill_value)
    entries = stored_entries(input)
    entries = entries.new_full(entries.shape, fill_value, dtype=request.dtype, device=request.device)
    return request.finish(built(_moved(pattern_of(input), request.device), entries))


@rule()
def ones_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 1, **options)


@rule()
def randn_like(input: Tensor, *, generator: Any = None, requires_grad: bool = False, **options: Any) -> Any:
    if (options.get("layout") or input.layout) is COO:
        refuse("randn_like", input)
    return empty_like(input, **options).normal_(generator=generator).requires_grad_(requires_grad)


@rule()
def empty_like(input: Tensor, **options: Any) -> Tensor:
    if options.get("layout") not in (None, formats.strided, input.layout):
        raise RuntimeError(f"empty_like() cannot change the layout from {input.layout} to {options['layout']}")
    keeps_entries = input.layout is not COO and options.get("layout") in (None, input.layout)
    return full_like(input, 0, **options) if keeps_entries else zeros_like(input, **options)


def legacy_sparse(dtype: dtypes.dtype, device: Any, *args: Any) -> Tensor:
    """What `sparse.FloatTensor(...)` and `new(...)` make, from sizes, or from indices, values and perhaps a size."""
    if len(args) in (2, 3) and isinstance(args[0], Tensor):
        if args[0].dtype is not dtypes.int64 or args[1].dtype is not dtype:
            raise RuntimeError(f"Expected int64 indices and {dtype} values, not {args[0].dtype} and {args[1].dtype}")
        return coo_tensor(args[0], args[1], args[2] if len(args) == 3 else None, device=device)
    if len(args) == 1 and type(args[0]) in (list, tuple):
        raise TypeError("A sparse tensor cannot be made from a list of elements. Use torch.sparse_coo_tensor")
    return sparse_zeros(checks.new_shape(args or (0,)), COO, dtype, devices.resolve(device))


@rule()
def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    if self.layout is not COO:
        refuse("new", self)
    if device is not None and devices.device(device).type != self.device.type:
        raise RuntimeError(f"new() of a tensor on {self.device} cannot make one on {device}")
    return legacy_sparse(self.dtype, self.device if device is None else device, *args)


def _require_resizable(tensor: Tensor, shape: Sequence[int], rank: int) -> None:
    pattern = pattern_of(tensor)
    is_like = (len(shape), rank) == (tensor.ndim, len(pattern.shape))
    if pattern.nnz and not (is_like and all(new >= old for new, old in zip(shape, tensor.shape, strict=True))):
        raise RuntimeError(
            f"A sparse tensor that holds entries can only grow, and keeps its numbers of sparse and dense dimensions. "
            f"So one of {list(tensor.shape)} cannot become {list(shape)} with {rank} sparse ones"
        )


def _checked_size(tensor: Tensor, size: Any, sparse_dim: int, dense_dim: int) -> tuple[int, ...]:
    shape = checks.new_shape((size,))
    if tensor.layout is not COO:
        refuse("sparse_resize_", tensor)
    if min(sparse_dim, dense_dim) < 0 or sparse_dim + dense_dim != len(shape):
        raise RuntimeError(f"The size {list(shape)} does not have {sparse_dim} sparse and {dense_dim} dense dimensions")
    if tensor.requires_grad:
        raise RuntimeError("Cannot resize a tensor while it requires grad")
    return shape


@rule()
def sparse_resize_and_clear_(self: Tensor, size: Any, sparse_dim: int, dense_dim: int) -> Tensor:
    shape = _checked_size(self, size, sparse_dim, dense_dim)
    return become(self, zeros_over(no_entries(COO, shape[:sparse_dim], self.device), shape[sparse_dim:], self.dtype))


@rule()
def sparse_resize_(self: Tensor, size: Any, sparse_dim: int, dense_dim: int) -> Tensor:
    shape = _checked_size(self, size, sparse_dim, dense_dim)
    _require_resizable(self, shape, sparse_dim)
    pattern, values = parts_of(self)
    if not pattern.nnz:
        return sparse_resize_and_clear_(self, shape, sparse_dim, dense_dim)
    grown = values.new_zeros((pattern.nnz, *shape[sparse_dim:]))
    grown.view(-1)[: values.numel()] = values.reshape(-1)  # As `resize_` keeps them.
    return become(self, sparse(pattern.like(shape=shape[:sparse_dim]), grown))


@rule("resize_as_", "resize_as_sparse_")
def resize_as_sparse_(self: Tensor, the_template: Tensor) -> Tensor:
    if the_template.layout is not self.layout:
        raise RuntimeError(f"A {self.layout} tensor cannot be resized as a {the_template.layout} one")
    if self.layout is COO:
        return sparse_resize_(self, the_template.shape, the_template.sparse_dim(), the_template.dense_dim())
    if (self.shape, parts_of(self).values.shape) == (the_template.shape, parts_of(the_template).values.shape):
        return self
    return become(self, full_like(the_template, 0, dtype=self.dtype, device=self.device))

"""The indices and values of a sparse tensor, and what else can be asked of it."""

from __future__ import annotations

from typing import Any, NoReturn

from clorch._core.tensor.making import bare
from clorch._operators.sparse.entries import assembled, coalesced, dense_shape
from clorch._operators.sparse.pattern import BY_COLUMNS, BY_ROWS, COO, Pattern
from clorch._operators.sparse.taping import needs_gradient, taped
from clorch._operators.sparse.tensor import parts_of, pattern_of, rule, sparse
from clorch._operators.toolkit import Tensor, formats

_THROUGH_VALUES = "the view is the values() of a sparse tensor. Make a new sparse tensor from the changed values"


def _pattern_among(
    tensor: Tensor, name: str, layouts: tuple[formats.layout, ...], error: type[Exception] = RuntimeError
) -> Pattern:
    if tensor.layout not in layouts:
        raise error(f"{name}() is for {' and '.join(map(str, layouts))} tensors, and this one is {tensor.layout}")
    return pattern_of(tensor)


def _alias(owner: Tensor, part: Tensor) -> Tensor:
    """A write to it counts as a write to `owner`."""
    return bare(part._storage, part._layout, part._offset, owner._counter)


def _require_coalesced(tensor: Tensor, name: str) -> None:
    if tensor.layout is COO and not pattern_of(tensor).is_coalesced:
        raise RuntimeError(f"{name}() needs a coalesced tensor, and this one is uncoalesced. Call coalesce() first")


@rule()
def _indices(self: Tensor) -> Tensor:
    return _alias(self, _pattern_among(self, "_indices", (COO,), NotImplementedError).indices[0])


@rule()
def _values(self: Tensor) -> Tensor:
    _pattern_among(self, "_values", (COO,), NotImplementedError)
    return _alias(self, parts_of(self).values)


@rule()
def indices(self: Tensor) -> Tensor:
    pattern = _pattern_among(self, "indices", (COO,))
    _require_coalesced(self, "indices")
    return _alias(self, pattern.indices[0])


@rule()
def values(self: Tensor) -> Tensor:
    _require_coalesced(self, "values")
    pattern, stored = parts_of(self)
    view = _alias(self, stored)
    if needs_gradient(self):
        kept, shape = pattern.copy(), (pattern.count, *dense_shape(self))
        taped(view, "ValuesBackward0", (self, lambda grad: assembled(kept, grad.to_dense().reshape(shape))))
    if self._counter is not None:
        view._base, view._node_version, view._unwritable_because = self, self._counter[0], _THROUGH_VALUES
    return view


def _add_compressed_indices(name: str, layouts: tuple[formats.layout, ...], place: int) -> None:
    rule(name)(lambda self: _alias(self, _pattern_among(self, name, layouts).indices[place]))


_add_compressed_indices("crow_indices", BY_ROWS, 0)
_add_compressed_indices("col_indices", BY_ROWS, 1)
_add_compressed_indices("ccol_indices", BY_COLUMNS, 0)
_add_compressed_indices("row_indices", BY_COLUMNS, 1)


@rule()
def _nnz(self: Tensor) -> int:
    return pattern_of(self).nnz


@rule("sparse_dim", "_dimI")
def sparse_dim(self: Tensor) -> int:
    return len(pattern_of(self).shape) if self.layout is COO else 2


@rule("dense_dim", "_dimV")
def dense_dim(self: Tensor) -> int:
    return len(dense_shape(self))


@rule()
def is_coalesced(self: Tensor) -> bool:
    return _pattern_among(self, "is_coalesced", (COO,)).is_coalesced


@rule()
def coalesce(self: Tensor) -> Tensor:
    _pattern_among(self, "coalesce", (COO,))
    return coalesced(self)


@rule()
def _coalesced_(self: Tensor, coalesced: bool) -> Tensor:
    pattern = _pattern_among(self, "_coalesced_", (COO,), NotImplementedError)
    marked = pattern.like(trusted=False) if coalesced and not pattern.is_coalesced else pattern.like()
    marked.is_coalesced = coalesced
    self._storage = sparse(marked, parts_of(self).values)._storage
    return self


@rule()
def item(self: Tensor) -> Any:
    if self.numel() != 1:
        raise RuntimeError(f"Cannot read one number from a tensor of {self.numel()} elements")
    return self.detach().to_dense().item()


@rule()
def is_nonzero(input: Tensor) -> bool:
    if input.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {input.numel()} values is ambiguous")
    return bool(item(input))


def _add_number(name: str) -> None:
    def number(self: Tensor) -> Any:
        if self.numel() != 1:
            raise ValueError("A tensor converts to a Python number only if it has exactly one element")
        return getattr(self.detach().to_dense(), name)()

    rule(name)(number)


for _name in ("__int__", "__float__", "__complex__"):
    _add_number(_name)
rule("__bool__")(is_nonzero)


@rule("numpy", "to_numpy", "__array__", "__setitem__")
def _needs_elements(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("A sparse tensor cannot be read by NumPy or assigned to by index. Convert it with to_dense()")


@rule("__dlpack__")
def _no_dlpack(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
    raise BufferError("DLPack takes only strided tensors. Convert this one with to_dense()")


@rule()
def is_pinned(self: Tensor, device: Any = None) -> bool:
    return bool(parts_of(self).values.is_pinned())


@rule()
def is_conj(input: Tensor) -> bool:
    return False


rule("is_neg")(is_conj)

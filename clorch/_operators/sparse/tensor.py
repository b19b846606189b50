"""The class of sparse tensors, and the table of rules by which it carries out ops."""

from __future__ import annotations

import functools
import inspect
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from clorch._core.dispatch import overriding
from clorch._core.dispatch.calls import Entry, Operator
from clorch._core.dispatch.destinations import without_autocast
from clorch._core.dispatch.promotion import can_cast
from clorch._core.dispatch.signature import with_pytorch_keywords
from clorch._core.support.sparse_use import sparse_use
from clorch._core.tape.graph import attach, edge_of, is_differentiable
from clorch._core.tensor.making import detached, hollow, value_of, wrap
from clorch._core.tensor.mutation import assign, require_writable
from clorch._operators.sparse.pattern import COO, CSR, Pattern
from clorch._operators.toolkit import Tensor, formats
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory.storage import Storage
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.naming import shown_in

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

_NO_ELEMENTS = "This needs a strided tensor, and it was given a sparse one. Convert that with to_dense()"
_MOST_ELEMENTS = 2**63 - 1

# These look only at a tensor's shape, dtype and place on the tape, or are written with ops that have rules.
_AS_THEY_ARE = """
    __abs__ __format__ __neg__ __pos__ __reduce_ex__ as_tensor backward cpu cuda detach_ get_device grad is_complex
    is_distributed is_floating_point is_inference is_same_size is_signed new_tensor numel positive register_hook
    register_post_accumulate_grad_hook requires_grad_ result_type retain_grad type_as
    tensor ccol_indices_copy col_indices_copy crow_indices_copy indices_copy row_indices_copy values_copy
"""


class Parts(NamedTuple):
    pattern: Pattern
    # It is outside the graph, where the sparse tensor stands for it.
    values: Tensor


# By storage, so that whatever aliases a tensor or replaces its data does the same to a sparse one.
_parts: weakref.WeakKeyDictionary[Storage, Parts] = weakref.WeakKeyDictionary()
_rules: dict[str, Function] = {}
_plain = frozenset(_AS_THEY_ARE.split())


@shown_in("torch")
class SparseTensor(Tensor):
    """A tensor in one of the sparse layouts."""

    __torch_function__ = overriding.disabled

    @staticmethod
    def _take_over(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = entry.function.__name__
        sparse_use.count += 1
        if isinstance(entry, Operator):
            return entry.body(*args, **kwargs)
        if name in _plain:
            return entry.plainly(args, kwargs)
        kwargs = dict(kwargs)
        if (out := kwargs.pop("out", None)) is not None:
            if is_sparse(out) and name in ("zeros", "empty"):
                options = kwargs | {"layout": kwargs.get("layout") or out.layout, "requires_grad": False}
                made = entry.function(*args, **{"dtype": out.dtype, "device": out.device} | options)
                return write_out(out, name, made).requires_grad_(kwargs.get("requires_grad", False))
            if is_sparse(out):
                return write_out(out, name, entry.function(*args, **kwargs))
            return entry.plainly(args, kwargs | {"out": out})
        if name not in _rules:
            refuse(name, *args, *kwargs.values())
        function = _rules[name]
        kwargs = with_pytorch_keywords(kwargs, _parameters(function))
        if (autocast := this_thread().autocast) is None:
            return function(*args, **kwargs)
        converted = autocast(name, (*args, *kwargs.values())) or (*args, *kwargs.values())
        return without_autocast(
            function, converted[: len(args)], dict(zip(kwargs, converted[len(args) :], strict=True))
        )

    @staticmethod
    @functools.cache
    def _sparse_class(cls: type[Tensor]) -> type[Tensor]:
        """The class of a sparse tensor that is to be an instance of `cls`, such as Parameter."""
        if issubclass(cls, SparseTensor) or cls is Tensor:
            return SparseTensor if cls is Tensor else cls
        return type(cls.__name__, (cls, SparseTensor), {"__module__": cls.__module__, "_strided_class": cls})

    _strided_class: type[Tensor] = Tensor

    def _saved_parts(self) -> tuple[Any, ...]:
        """As a pickle of PyTorch's holds them."""
        pattern, values = parts_of(self)
        flags = (pattern.is_coalesced,) if pattern.layout is COO else ()
        return (*pattern.indices, values, self.shape, *flags)

    @property
    def layout(self) -> formats.layout:
        return _parts[self._storage].pattern.layout

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.layout is COO

    @property
    def is_sparse_csr(self) -> bool:  # type: ignore[override]
        return self.layout is CSR

    @property
    def nbytes(self) -> int:
        if self.layout is COO:
            raise RuntimeError("A sparse COO tensor has no nbytes. Add up those of its indices and its values")
        return self._layout.spec.nbytes

    def stride(self, dim: int | None = None) -> Any:
        self._require_coo("strides")
        return (0,) * self.ndim if dim is None else 0 * self._existing_dim(dim)

    def is_contiguous(self, memory_format: formats.memory_format = formats.contiguous_format) -> bool:
        self._require_coo("memory format")
        return False

    def _require_coo(self, what: str) -> None:
        if self.layout is not COO:
            raise RuntimeError(f"A {self.layout} tensor has no {what}")


@functools.cache
def _parameters(function: Function) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def rule(*names: str) -> Callable[[_F], _F]:
    """Carry out the ops of these names, or that of the function's own, whenever an argument is sparse."""

    def register(function: _F) -> _F:
        _rules.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def refuse(name: str, *arguments: Any) -> NoReturn:
    items = [item for each in arguments for item in (each if isinstance(each, tuple | list) else [each])]
    layouts = ", ".join(str(item.layout) for item in items if isinstance(item, Tensor))
    raise NotImplementedError(
        f"{name}() has no form for tensors with the layouts ({layouts}). Convert them with to_dense() or to_sparse()"
    )


def is_sparse(item: Any) -> bool:
    return isinstance(item, SparseTensor)


def parts_of(tensor: Tensor) -> Parts:
    return _parts[tensor._storage]


def pattern_of(tensor: Tensor) -> Pattern:
    return _parts[tensor._storage].pattern


def sparse(pattern: Pattern, values: Tensor) -> Tensor:
    """A leaf that shares the memory of both."""
    sparse_use.count += 1
    shape = (*pattern.shape, *values.shape[len(pattern.entry_shape) :])
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        raise RuntimeError(f"A tensor of shape {list(shape)} has more elements than an int64 can count")
    tensor: Tensor = hollow(SparseTensor, layout_of(spec_of(shape, values.dtype, values.device)), _NO_ELEMENTS)
    _parts[tensor._storage] = Parts(pattern, detached(values))
    return tensor


def snapshot(tensor: Tensor) -> Tensor:
    """A copy with the same history, which later writes leave alone."""
    pattern, values = parts_of(tensor)
    twin = sparse(pattern.copy(), wrap(value_of(values)))
    if this_thread().grad and (edge := edge_of(tensor)) is not None:
        attach(twin, *edge)
    return twin


def become(target: Tensor, source: Tensor, *, in_memory: bool = True) -> Tensor:
    """Write `source`, a fresh result, to the sparse `target`. If its pattern stays, so does its memory.

    Without `in_memory` a COO tensor gets new memory anyway, as it does from some of PyTorch's ops.
    """
    edge = edge_of(source) if this_thread().grad else None
    require_writable(target, edge is not None)
    old, new = parts_of(target), parts_of(source)
    fits = old.values._layout.spec is new.values._layout.spec and not old.values._layout.is_expanded
    if fits and (in_memory or old.pattern.layout is not COO) and new.pattern.descends_from(old.pattern):
        assign(old.values, new.values)
    else:
        if (present := this_thread().capture) is not None and target._storage not in present.born:
            raise present.refusal("changes which entries an older sparse tensor holds")
        target._storage, target._layout = source._storage, source._layout
    if target._counter is not None:
        target._counter[0] += 1
    if edge is not None and is_differentiable(target.dtype):
        attach(target, *edge)
    return target


def converted_for(target: Tensor, name: str, result: Tensor) -> Tensor:
    if result.layout is not target.layout:
        raise RuntimeError(f"{name}(): a {result.layout} result cannot be written to a {target.layout} tensor")
    if result.device is not target.device:
        raise RuntimeError(f"{name}(): a result on {result.device} cannot be written to a tensor on {target.device}")
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"{name}(): a {result.dtype} result can't be cast to {target.dtype}")
    converted: Tensor = result.to(target.dtype)
    return converted


def write_out(out: Tensor, name: str, result: Tensor) -> Tensor:
    if this_thread().grad and (edge_of(out) or edge_of(result)):
        raise RuntimeError(f"{name}(): out= records no gradient, yet an argument requires grad")
    return become(out, converted_for(out, name, result))

"""How an op runs on DTensors: on each rank's part if it is elementwise, and otherwise on gathered copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._core.tensor.mutation import require_writable
from clorch._runtime.record.threads import this_thread
from clorch.autograd.grad_mode import no_grad
from clorch.distributed.tensor import _likeness
from clorch.distributed.tensor._dtensor import DTensor, follow, from_part, from_whole
from clorch.distributed.tensor._gathered import GatheredCopy
from clorch.distributed.tensor._likeness import Likeness
from clorch.distributed.tensor._placing import Placing
from clorch.distributed.tensor._training import RULES

Function = Callable[..., Any]

_ELEMENTWISE = frozenset(
    """
    abs acos add addcdiv addcmul and asin atan atan2 bfloat16 bool ceil clamp clamp_max clamp_min clip clone contiguous
    copy cos cpu cuda div double empty_like eq erf erfinv exp expm1 fill float floor full_like ge gt half int invert
    isfinite isinf isnan le lerp log log1p logical_and logical_not logical_or long lt masked_fill maximum minimum mul
    nan_to_num ne neg ones_like or pin_memory pos pow radd reciprocal relu rmul round rpow rsqrt rsub rtruediv sgn
    sigmoid sign sin sqrt square sub tanh truediv type zero zeros_like
    """.split()  # noqa: SIM905
)
# These concern the tensor's place in the graph, or its own memory.
_ABOUT_THE_OBJECT = frozenset(
    """
    data_ptr detach_ is_pinned is_shared record_stream register_hook register_post_accumulate_grad_hook requires_grad_
    retain_grad share_memory_ untyped_storage
    """.split()  # noqa: SIM905
)
_READING_A_NUMBER = ("__bool__", "__complex__", "__float__", "__index__", "__int__", "is_nonzero", "item")
_RANDOM_FILLS = frozenset(("cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_", "uniform_"))
_RESHAPING_IN_PLACE = ("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "t_", "transpose_", "unsqueeze_")
_AUGMENTED = {f"__i{name}__": name for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or")}
_AUGMENTED |= {f"__i{name}__": name for name in ("div", "xor", "lshift", "rshift")}
# These take a plain tensor as a whole that all ranks have.
_TAKING_PLAIN = ("copy_", "__getitem__", "__setitem__")


def dispatch(func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
    name, kwargs = func.__name__, kwargs or {}
    if name in RULES:
        return RULES[name](func, *args, **kwargs)
    if name in _ABOUT_THE_OBJECT:
        with overriding.without_subclasses():
            return func(*args, **kwargs)
    if name == "detach":
        return DTensor.detach(*args, *kwargs.values())
    if name in ("to", "type_as"):
        return _converted(func, *args, **kwargs)
    if name in ("new_empty", "new_full", "new_ones", "new_zeros"):
        return _made_like(args[0], func(detached(args[0]), *args[1:], **kwargs))
    if name in _READING_A_NUMBER and not args[0]._placing.splits:
        return func(args[0].detach().to_local())
    if name in _RESHAPING_IN_PLACE:
        raise NotImplementedError(f"A DTensor cannot change its shape in place, as {name}() would")
    call = _Call(func, args, kwargs)
    if call.target is not None and call.target._origin is not None:
        return call.write_through_view(call.target._origin)
    return call.on_parts() if call.is_elementwise() else call.on_wholes()


def _made_like(model: DTensor, made: Tensor) -> DTensor:
    if made.shape != model.shape:
        return from_part(made, Placing.replicated(model.device_mesh, made.shape))
    tensor = from_whole(made, model._placing)
    tensor._likeness = Likeness.SLICE if model._likeness is Likeness.SLICE else Likeness.SAME
    return tensor


def _converted(func: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Of any other tensor, a conversion takes only the dtype and the device."""
    args, kwargs = trees.mapped_where(DTensor, DTensor._held, (args, kwargs))
    if not isinstance(tensor, DTensor):
        return func(tensor, *args, **kwargs)
    part = tensor._held()
    result = func(part, *args, **kwargs)
    if result is part:
        return tensor
    converted = from_part(result, tensor._placing)
    converted._likeness = tensor._likeness
    return converted


class _Call:
    def __init__(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.func, self.name, self.arguments = func, func.__name__, (tuple(args), kwargs)
        self.tensors = [leaf for leaf in trees.leaves(self.arguments) if isinstance(leaf, Tensor)]
        self.sharded = [tensor for tensor in self.tensors if isinstance(tensor, DTensor)]
        self.mesh = self.sharded[0].device_mesh
        self._require_one_kind()
        writes = (
            self.name in _AUGMENTED or self.name == "__setitem__" or (self.name.endswith("_") and "__" not in self.name)
        )
        written = kwargs.get("out", self.tensors[0] if writes or kwargs.get("inplace") else None)
        self.target = written if isinstance(written, DTensor) else None
        if self.target is not None:
            require_writable(self.target, tracked=False)
            self.target._term = None
        leader = max(self.sharded, key=lambda each: (each is self.target, len(each._placing.splits), each.ndim))
        self.placing = leader._placing

    def _require_one_kind(self) -> None:
        if any(tensor.device_mesh != self.mesh for tensor in self.sharded):
            raise NotImplementedError(f"{self.name}() got DTensors of different meshes")
        plain = [tensor for tensor in self.tensors if not isinstance(tensor, DTensor) and tensor.numel() != 1]
        if plain and self.name not in _TAKING_PLAIN:
            raise RuntimeError(
                f"{self.name}() got both a DTensor and a plain tensor. A sharded module's parameters are plain only "
                "while the module is being called. Elsewhere, use full_tensor() or distribute_tensor()"
            )

    def _kind(self) -> str:
        return _likeness.kind_of(self.func, trees.leaves(self.arguments))

    def _run(self, plain: Callable[[Any], Tensor]) -> Any:
        """Call the op with each tensor replaced, once however often it occurs."""
        self.stand_ins = {id(each): plain(each) for each in dict.fromkeys(self.tensors)}
        args, kwargs = trees.mapped_where(Tensor, lambda each: self.stand_ins[id(each)], self.arguments)
        return self.func(*args, **kwargs)

    def _returned(self, result: Any, distributed: Callable[[Tensor], DTensor]) -> Any:
        """An argument that the op hands back is the original again."""
        originals = {id(self.stand_ins[id(each)]): each for each in self.tensors}

        def convert(tensor: Tensor) -> Tensor:
            if id(tensor) in originals:
                return originals[id(tensor)]
            made = distributed(tensor)
            operands = [(each._likeness, each._placing) for each in self.sharded]
            made._likeness = _likeness.of_result(self._kind(), operands, made._placing)
            return made

        return trees.mapped_where(Tensor, convert, result)

    def is_elementwise(self) -> bool:
        chooses = self.name == "where" and len(trees.leaves(self.arguments)) == 3
        if _AUGMENTED.get(self.name, self.name.strip("_")) not in _ELEMENTWISE and not chooses:
            return False
        # The gradient of a number that is broadcast would be a sum over all ranks.
        return all(
            each.shape == self.placing.shape
            or (
                each.numel() == 1
                and each.ndim <= len(self.placing.shape)
                and not (this_thread().grad and each.requires_grad)
            )
            for each in self.tensors
        )

    def _part(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, DTensor) and tensor._placing == self.placing:
            return tensor._held()
        whole = _whole(tensor)
        is_divided = self.placing.splits and whole.shape == self.placing.shape
        return from_whole(whole, self.placing)._held() if is_divided else whole

    def on_parts(self) -> Any:
        result = self._run(self._part)
        if self.target is not None:
            follow(self.target, self.stand_ins[id(self.target)])
        return self._returned(result, lambda part: from_part(part, self.placing))

    def on_wholes(self) -> Any:
        # A random fill draws for the whole, so that the numbers are those of one device.
        result = self._run(_blank if self.name in _RANDOM_FILLS else _whole)
        if self.target is not None:
            _write_back(self.target, self.stand_ins[id(self.target)])
        returned = self._returned(result, self._replicated)
        if isinstance(returned, DTensor) and returned._likeness is Likeness.TERM and not returned.ndim:
            returned._term = self._own_term()
        return returned

    def _own_term(self) -> Tensor | None:
        source = self.sharded[0]
        is_plain = len(self.tensors) == 1 and source._likeness is Likeness.SAME
        if is_plain and _likeness.has_plain_term(self._kind(), source._placing):
            with contextlib.suppress(RuntimeError):  # An empty part has no infinity norm.
                args, kwargs = trees.mapped_where(Tensor, detached, self.arguments)
                term: Tensor = self.func(*args, **kwargs)
                return term
        return None

    def _replicated(self, whole: Tensor) -> DTensor:
        tensor = from_part(whole, Placing.replicated(self.mesh, whole.shape))
        for source in self.sharded:
            if self.stand_ins[id(source)]._storage is whole._storage:
                copied = GatheredCopy(source, self.stand_ins[id(source)]) if source._placing.splits else None
                tensor._origin = source._origin or copied
        return tensor

    def write_through_view(self, origin: GatheredCopy) -> Any:
        """For `weight[0].zero_()` and its like. The copy may be out of date by now."""
        if this_thread().grad and any(tensor.requires_grad for tensor in self.tensors):
            raise NotImplementedError("A view of a sharded DTensor can be written to only under torch.no_grad()")
        with no_grad():
            origin.whole.copy_(origin.owner.full_tensor())
            origin.note_agreement()
            result = self.on_wholes()
            _write_back(origin.owner, origin.whole)
            origin.note_agreement()
        return result


def _whole(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    return tensor.full_tensor() if tensor._placing.splits else tensor._held()


def _blank(tensor: DTensor) -> Tensor:
    blank: Tensor = detached(tensor).new_empty(tensor.shape)
    return blank


def _write_back(target: DTensor, whole: Tensor) -> None:
    if whole._storage is not target._storage:
        whole = target._held().copy_(from_whole(whole, target._placing)._held())
    follow(target, whole)

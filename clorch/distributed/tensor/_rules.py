"""How an op runs on DTensors: on each rank's part if it is elementwise, and otherwise on gathered copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core import overriding, trees
from clorch._core.modes import modes
from clorch._core.mutation import require_writable
from clorch._core.tensor import Tensor
from clorch.autograd.grad_mode import no_grad
from clorch.distributed.tensor._dtensor import DTensor, follow, from_part, from_whole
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
        made = func(args[0]._local_tensor, *args[1:], **kwargs)
        return from_part(made, Placing.replicated(args[0].device_mesh, made.shape))
    if name in _RESHAPING_IN_PLACE:
        raise NotImplementedError(f"A DTensor cannot change its shape in place, as {name}() would")
    call = _Call(func, args, kwargs)
    if call.target is not None and call.target._origin is not None:
        return call.write_through_view(call.target, *call.target._origin)
    return call.on_parts() if call.is_elementwise() else call.on_wholes()


def _converted(func: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Of any other tensor, a conversion takes only the dtype and the device."""
    args, kwargs = trees.mapped_where(DTensor, DTensor.to_local, (args, kwargs))
    if not isinstance(tensor, DTensor):
        return func(tensor, *args, **kwargs)
    part = tensor.to_local()
    result = func(part, *args, **kwargs)
    return tensor if result is part else from_part(result, tensor._placing)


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

    def _run(self, plain: Callable[[Any], Tensor]) -> Any:
        """Call the op with each tensor replaced, once however often it occurs."""
        self.stand_ins = {id(each): plain(each) for each in dict.fromkeys(self.tensors)}
        args, kwargs = trees.mapped_where(Tensor, lambda each: self.stand_ins[id(each)], self.arguments)
        return self.func(*args, **kwargs)

    def _returned(self, result: Any, distributed: Callable[[Tensor], Tensor]) -> Any:
        """An argument that the op hands back is the original again."""
        originals = {id(self.stand_ins[id(each)]): each for each in self.tensors}

        def convert(tensor: Tensor) -> Tensor:
            return originals[id(tensor)] if id(tensor) in originals else distributed(tensor)

        return trees.mapped_where(Tensor, convert, result)

    def is_elementwise(self) -> bool:
        chooses = self.name == "where" and len(trees.leaves(self.arguments)) == 3
        if _AUGMENTED.get(self.name, self.name.strip("_")) not in _ELEMENTWISE and not chooses:
            return False
        # The gradient of a number that is broadcast would be a sum over all ranks.
        return all(
            each.shape == self.placing.shape
            or (each.numel() == 1 and each.ndim <= len(self.placing.shape) and not (modes.grad and each.requires_grad))
            for each in self.tensors
        )

    def _part(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, DTensor) and tensor._placing == self.placing:
            return tensor.to_local()
        whole = _whole(tensor)
        is_divided = self.placing.splits and whole.shape == self.placing.shape
        return from_whole(whole, self.placing).to_local() if is_divided else whole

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
        return self._returned(result, self._replicated)

    def _replicated(self, whole: Tensor) -> DTensor:
        tensor = from_part(whole, Placing.replicated(self.mesh, whole.shape))
        for source in self.sharded:
            if self.stand_ins[id(source)]._storage is whole._storage:
                copied = (source, self.stand_ins[id(source)].detach()) if source._placing.splits else None
                tensor._origin = source._origin or copied
        return tensor

    def write_through_view(self, view: DTensor, owner: DTensor, copy: Tensor) -> Any:
        """For `weight[0].zero_()` and its like. The copy may be out of date by now."""
        if modes.grad and any(tensor.requires_grad for tensor in self.tensors):
            raise NotImplementedError("A view of a sharded DTensor can be written to only under torch.no_grad()")
        with no_grad():
            copy.copy_(owner.full_tensor())
            result = self.on_wholes()
            _write_back(owner, copy)
        return result


def _whole(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    return tensor.full_tensor() if tensor._placing.splits else tensor.to_local()


def _blank(tensor: DTensor) -> Tensor:
    blank: Tensor = tensor._local_tensor.new_empty(tensor.shape)
    return blank


def _write_back(target: DTensor, whole: Tensor) -> None:
    if whole._storage is not target._storage:
        whole = target.to_local().copy_(from_whole(whole, target._placing).to_local())
    follow(target, whole)

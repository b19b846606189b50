"""The objects in `torch.ops`: an overload, and the packet of those that share a name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.dispatch.destinations import without_autocast
from clorch._core.tensor.formats import strided
from clorch._dispatching.calls import Call, below_autograd, depth
from clorch._dispatching.schemas import FunctionSchema, Misfit
from clorch._runtime.ir import devices
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.naming import shown_in
from clorch.amp.autocast_mode import is_autocast_enabled

Kernel = Callable[..., Any]

EXPLICIT, IMPLICIT = "CompositeExplicitAutograd", "CompositeImplicitAutograd"
BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "meta": "Meta"}
# Their `Tensor` overloads take Python's numbers too.
_ARITHMETIC = ("add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide", "copy")


def fallthrough_kernel() -> None:
    """Registered under a key, it leaves the call to the next kernel."""
    raise NotImplementedError("fallthrough_kernel is only a marker for Library.impl")


def _backend(call: Call) -> str:
    tensors = call.tensors()
    kinds = {tensor.device.type for tensor in tensors} or {devices.resolve(call.named().get("device")).type}
    return BACKENDS["meta" if "meta" in kinds else min(kinds - {"cpu"}, default="cpu")]


def _layout_prefix(call: Call) -> str:
    others = [tensor for tensor in call.tensors() if tensor.layout is not strided]
    return "" if not others else "Sparse" if others[0].is_sparse else "SparseCsr"


@shown_in("torch._ops")
class OpOverload:
    def __init__(self, schema: FunctionSchema, packet: OpOverloadPacket, tags: Iterable[Any] = ()) -> None:
        self._schema, self.overloadpacket, self.tags = schema, packet, list(tags)
        self.namespace, _, self._opname = schema.name.partition("::")
        self._overloadpacket, self._overloadname = packet, schema.overload_name or "default"
        self._name = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
        self.__name__, self.__qualname__ = f"{self._opname}.{self._overloadname}", self._name
        self.__module__ = f"torch._ops.{self.namespace}"
        self.is_view = schema._is_view_op()
        # By dispatch key. Under "vmap" is the rule for batches, which takes the call.
        self._kernels: dict[str, Kernel] = {}
        # What `register_torch_dispatch` puts in the place of a class's own handler.
        self._rules_by_class: dict[type, Kernel] = {}

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.namespace}.{self._opname}', overload='{self._overloadname}')>"

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.overloadpacket, self._overloadname)

    def __deepcopy__(self, memo: Any) -> OpOverload:
        return self

    def name(self) -> str:
        return self._name

    def has_kernel_for_dispatch_key(self, key: Any) -> bool:
        return getattr(key, "name", key) in self._kernels

    def _can_decompose(self) -> bool:
        return IMPLICIT in self._kernels

    def decompose(self, *args: Any, **kwargs: Any) -> Any:
        return self._kernels[IMPLICIT](*args, **kwargs) if self._can_decompose() else NotImplemented

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if overriding.is_overridden((*args, *kwargs.values())):
            return overriding.dispatch(self, args, kwargs)
        try:
            call = self.fitted(args, kwargs)
        except Misfit as misfit:
            raise RuntimeError(f"The arguments do not fit {self._schema}: {misfit}") from None
        return self.run(call)

    def fitted(self, args: Sequence[Any], kwargs: dict[str, Any], leniently: bool = True) -> Call:
        takes_numbers = self.namespace == "aten" and self._opname.removesuffix("_") in _ARITHMETIC
        return Call(self, *self._schema.shortest(self._schema.bound(args, kwargs, leniently, takes_numbers)))

    def run(self, call: Call) -> Any:
        """Autocast, then `vmap`, then autograd, then modes and subclasses, and last the kernel."""
        state, backend = this_thread(), _backend(call)
        autocast, batched = self._kernel(f"Autocast{backend}"), self._kernels.get("vmap")
        if autocast is not None and state.autocast is not None and is_autocast_enabled(backend.lower()):
            return without_autocast(autocast, call.args, call.kwargs)
        if batched is not None and state.levels and (result := batched(call)) is not NotImplemented:
            return result
        autograd = self._kernel(f"Autograd{backend}", "Autograd")
        if autograd is not None and not (depth.is_below_autograd or state.inference):
            return autograd(*call.args, **call.kwargs)
        return self._run_below_autograd(call, _layout_prefix(call) + backend)

    def _run_below_autograd(self, call: Call, key: str) -> Any:
        kernel, has_handler = self._kernel(key, EXPLICIT, f"{EXPLICIT}NonFunctional"), call.has_handler()
        is_taken_apart = kernel is None or (has_handler and self.namespace == "aten")
        if is_taken_apart and (result := self.decompose(*call.args, **call.kwargs)) is not NotImplemented:
            return result
        if has_handler:
            from clorch._dispatching.taping import taped  # Its gradients are operators too.

            return taped(call)
        if kernel is None:
            raise NotImplementedError(self._lack_of_kernel(key))
        with below_autograd(False):
            return kernel(*call.args, **call.kwargs)

    def _kernel(self, *keys: str) -> Kernel | None:
        kernels = (self._kernels.get(key, fallthrough_kernel) for key in keys)
        return next((kernel for kernel in kernels if kernel is not fallthrough_kernel), None)

    def _lack_of_kernel(self, key: str) -> str:
        if self.namespace == "aten":
            return f"clorch does not provide {self}"
        return f"{self._name} has no kernel for {key}. Add one with register_{'fake' if key == 'Meta' else 'kernel'}"


@shown_in("torch._ops")
class OpOverloadPacket:
    def __init__(self, namespace: str, name: str) -> None:
        self._qualified_op_name, self.__name__, self.__module__ = (
            f"{namespace}::{name}",
            name,
            f"torch._ops.{namespace}",
        )
        self._overloads: dict[str, OpOverload] = {}

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __reduce__(self) -> tuple[Any, ...]:
        from clorch._dispatching.namespaces import find

        return find, (self._qualified_op_name,)

    def __deepcopy__(self, memo: Any) -> OpOverloadPacket:
        return self

    def __getattr__(self, name: str) -> OpOverload:
        if name not in vars(self).get("_overloads", ()):
            raise AttributeError(f"The operator {self} has no overload named '{name}'")
        return self._overloads[name]

    def __iter__(self) -> Any:
        return iter(self._overloads)

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def op_overloads(self) -> list[OpOverload]:
        return list(self._overloads.values())

    def add(self, schema: FunctionSchema, tags: Iterable[Any] = ()) -> OpOverload:
        overload = OpOverload(schema, self, tags)
        self._overloads[overload._overloadname] = overload
        return overload

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if overriding.is_overridden((*args, *kwargs.values())):
            return overriding.dispatch(self, args, kwargs)
        try:
            call = first_fit([functools.partial(each.fitted, args, kwargs) for each in self._overloads.values()])
        except Misfit as misfit:
            raise RuntimeError(f"No overload of {self} takes these arguments: {misfit}") from None
        return call.op.run(call)


def first_fit(attempts: Sequence[Callable[[bool], Call]]) -> Call:
    """A tensor is read as a number only if no overload takes it as it is."""
    misfits = []
    for leniently in (False, True):
        for attempt in attempts:
            try:
                return attempt(leniently)
            except Misfit as misfit:
                misfits.append(str(misfit))
    raise Misfit("; ".join(dict.fromkeys(misfits)))


@functools.cache
def own_operator(function: Kernel, name: str, is_mutable: bool = False) -> OpOverload:
    """`clorch::name`, for a step of clorch's that is no operator of PyTorch's. It takes what `function` takes."""
    packet = OpOverloadPacket("clorch", name)
    overload = packet.add(FunctionSchema(f"clorch::{name}({'Tensor(a!) self' * is_mutable}) -> Any"))
    overload._kernels[EXPLICIT] = function
    vars(overload)["fitted"] = lambda args, kwargs, leniently=True: Call(overload, tuple(args), dict(kwargs))
    return overload

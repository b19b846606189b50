"""Operators written in Python. Each is a function with a kernel for each device and a gradient of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clorch import ops
from clorch._core.support.missing import missing_names
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices
from clorch.autograd import Function
from clorch.utils._pytree import TreeSpec, tree_flatten

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake", "register_kernel"]

Kernel = Callable[..., Any]
DeviceTypes = str | Sequence[str] | None

_operators: dict[str, CustomOpDef] = {}


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


@dataclasses.dataclass
class _Call:
    """A Function takes and gives flat tuples, so the nesting of arguments and results travels beside them."""

    bound: inspect.BoundArguments
    inputs: TreeSpec
    outputs: TreeSpec = dataclasses.field(init=False)


class CustomOpDef:
    """What `custom_op` returns. Autograd does not look inside it."""

    def __init__(self, name: str, fn: Kernel, mutates: bool) -> None:
        self._name, self._mutates = name, mutates
        self._signature = inspect.signature(fn)
        # By device type. None stands for every device that has no kernel of its own.
        self._kernels: dict[str | None, Kernel] = {}
        self._disabled: set[str] = set()
        self._backward: Kernel | None = None
        self._setup_context: Kernel | None = None
        passes = {"forward": self._forward, "backward": self._pull_back}
        self._on_tape: Any = type(f"GeneratedBackwardFor_{name.replace('::', '_')}_default", (Function,), passes)
        self.__doc__ = fn.__doc__

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._name})>"

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None, /) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        listed = [device_types] if device_types is None or isinstance(device_types, str) else device_types
        self._kernels.update(dict.fromkeys(listed, fn))
        return fn

    def register_fake(self, fn: Kernel, /) -> Any:
        """`fn` gives the result for tensors on the meta device."""
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        if self._mutates:
            raise RuntimeError(f"{self._name} writes to its arguments, so it cannot have a gradient")
        self._backward, self._setup_context = backward, setup_context

    @contextlib.contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        before = self._disabled
        self._disabled = before - {device_type} if enabled else before | {device_type}
        try:
            yield
        finally:
            self._disabled = before

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise RuntimeError(f"{self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        leaves, inputs = tree_flatten(bound.args)
        call = _Call(bound, inputs)
        results = self._on_tape.apply(call, *leaves)
        return call.outputs.unflatten(results)

    def _kernel_for(self, bound: inspect.BoundArguments) -> Kernel:
        kinds = {tensor.device.type for tensor in _tensors(bound.arguments)}
        kinds = kinds or {devices.device(bound.arguments.get("device") or "cpu").type}
        kind = "meta" if "meta" in kinds else min(kinds - {"cpu"}, default="cpu")
        if kind in self._kernels and kind not in self._disabled:
            return self._kernels[kind]
        if kind == "meta":
            raise RuntimeError(f"{self._name} cannot run on the meta device until it has a register_fake function")
        if None not in self._kernels:
            raise NotImplementedError(f"{self._name} has no kernel for {kind}. Add one with register_kernel")
        return self._kernels[None]

    def _run(self, bound: inspect.BoundArguments) -> Any:
        result = self._kernel_for(bound)(*bound.args, **bound.kwargs)
        storages = {id(tensor._storage) for tensor in _tensors(bound.arguments)}
        for tensor in _tensors(result):
            if id(tensor._storage) in storages:
                raise RuntimeError(f"A result of {self._name} shares memory with an input or another result. Clone it")
            storages.add(id(tensor._storage))
        return result

    def _forward(self, ctx: Any, call: _Call, *leaves: Any) -> tuple[Any, ...]:
        bound = call.bound
        ctx.needs_input_grad = call.inputs.unflatten(ctx.needs_input_grad[1:])
        result = self._run(bound)
        if self._setup_context is not None:
            keywords = {"keyword_only_inputs": bound.kwargs} if bound.kwargs else {}
            self._setup_context(ctx=ctx, inputs=bound.args, output=result, **keywords)
        results, call.outputs = tree_flatten(result)
        ctx._structures = call.inputs, call.outputs
        return tuple(results)

    def _pull_back(self, ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        if self._backward is None:
            raise RuntimeError(f"{self._name} has no gradient. Give it one with register_autograd")
        inputs, outputs = ctx._structures
        incoming = outputs.unflatten(grads)
        returned = self._backward(ctx, *(incoming if isinstance(incoming, tuple) else [incoming]))
        returned = returned if isinstance(returned, tuple) else (returned,)
        required = sum(
            each.default is each.empty for each in list(self._signature.parameters.values())[: inputs.num_children]
        )
        if not required <= len(returned) <= inputs.num_children:
            raise RuntimeError(f"{self._name} has {inputs.num_children} inputs, but got {len(returned)} gradients")
        padded = (*returned, *[None] * (inputs.num_children - len(returned)))
        return None, *trees.spread(padded, inputs.unflatten(range(inputs.num_leaves)))


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Sequence[Any] | None = None,
) -> Any:
    """Define `namespace::name`, which is then also `torch.ops.namespace.name`.

    Arguments follow the function's own signature and are not converted, so `schema` and `tags` are hints.
    """
    if not re.fullmatch(r"\w+::\w+", name):
        raise ValueError(f"An operator's name has the form 'namespace::name', unlike {name!r}")
    mutated = {mutates_args} if isinstance(mutates_args, str) else set(mutates_args)

    def define(fn: Kernel) -> CustomOpDef:
        if strangers := mutated - {"unknown", *inspect.signature(fn).parameters}:
            raise ValueError(f"mutates_args names {sorted(strangers)}, which {name} does not take")
        operator = CustomOpDef(name, fn, bool(mutated))
        operator.register_kernel(device_types, fn)
        ops._publish(name, operator)
        _operators[name] = operator
        return operator

    return define if fn is None else define(fn)


def _find(op: Any) -> CustomOpDef:
    found = _operators.get(op) if isinstance(op, str) else getattr(op, "_function", op)
    if not isinstance(found, CustomOpDef):
        raise RuntimeError(f"{op!r} is not an operator that custom_op has defined")
    return found


def register_kernel(op: Any, device_types: DeviceTypes, func: Kernel | None = None, /) -> Any:
    return _find(op).register_kernel(device_types, func)


def register_fake(op: Any, func: Kernel | None = None, /, *, allow_override: bool = True) -> Any:
    operator = _find(op)
    if not allow_override and "meta" in operator._kernels:
        raise RuntimeError(f"{operator} has a fake function already, and allow_override is False")
    return operator.register_kernel("meta", func)


def register_autograd(op: Any, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
    _find(op).register_autograd(backward, setup_context=setup_context)


__getattr__ = missing_names(__name__)

"""Functions that define an operator or add to one. With no `lib`, what they do is for good."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.calls import Call
from clorch._dispatching.operators import BACKENDS, EXPLICIT, Kernel, OpOverload
from clorch._runtime.ir import dtypes
from clorch.autograd._function_rules import batching_level, by_vmap_rule
from clorch.library._gradient import Gradient
from clorch.library._library import Library, overload_named

DeviceTypes = str | Sequence[str] | None

_OTHER_BACKENDS = {name.lower(): name for name in ("HIP", "HPU", "IPU", "Lazy", "MPS", "MTIA", "XLA", "XPU")}


@functools.cache
def _lasting(namespace: str) -> Library:
    return Library(namespace, "FRAGMENT")


def namespace_of(qualname: str) -> str:
    if not isinstance(qualname, str) or not re.fullmatch(r"\w+::\w+(\.\w+)?", qualname):
        raise ValueError(f"An operator's name has the form 'namespace::name', unlike {qualname!r}")
    return qualname.partition("::")[0]


def keys_for(device_types: DeviceTypes) -> list[str]:
    """The dispatch key of each device type. A key stands for itself."""
    listed = [device_types or "default"] if device_types is None or isinstance(device_types, str) else device_types
    return [(BACKENDS | _OTHER_BACKENDS | {"default": EXPLICIT}).get(each, each) for each in listed]


def _now_or_as_decorator(register: Callable[[Kernel], None], func: Kernel | None) -> Any:
    def decorate(func: Kernel) -> Kernel:
        register(func)
        return func

    return decorate if func is None else decorate(func)


def define(qualname: Any, schema: str, alias_analysis: str = "", *, lib: Library | None = None, tags: Any = ()) -> Any:
    """`schema` has no name, as in "(Tensor x) -> Tensor". Given a library in the place of a name, it is a decorator."""
    if isinstance(qualname, Library):
        return _now_or_as_decorator(lambda func: qualname.impl(qualname.define(schema, alias_analysis), func), None)
    if not schema.lstrip().startswith("("):
        raise ValueError(f"Expected a schema with no name, such as '(Tensor x) -> Tensor', but got {schema!r}")
    (lib or _lasting(namespace_of(qualname))).define(qualname + schema, alias_analysis, tags=tags)
    return None


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Register a kernel for device types or dispatch keys. `impl(library, name, key)` is a decorator too."""
    if isinstance(qualname, Library):
        return _now_or_as_decorator(lambda kernel: qualname.impl(types, kernel, func or ""), None)
    library = lib or _lasting(namespace_of(qualname))

    def register(kernel: Kernel) -> None:
        for key in keys_for(types):
            library.impl(qualname, kernel, key)

    return _now_or_as_decorator(register, func)


def register_kernel(
    op: Any, device_types: DeviceTypes, func: Kernel | None = None, /, *, lib: Library | None = None
) -> Any:
    overload = overload_named(op)
    if (definition := getattr(overload, "_definition", None)) is not None:
        return definition.register_kernel(device_types, func)
    return impl(overload.name(), device_types, func, lib=lib)


def register_fake(
    op: Any,
    func: Kernel | None = None,
    /,
    *,
    lib: Library | None = None,
    _stacklevel: int = 1,
    allow_override: bool = True,
) -> Any:
    """`func` gives the result for tensors on the meta device."""
    overload = overload_named(op)
    library = lib or _lasting(overload.namespace)
    return _now_or_as_decorator(lambda fake: library.impl(overload, fake, "Meta", allow_override=allow_override), func)


def register_autograd(
    op: Any, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: Library | None = None
) -> None:
    overload = overload_named(op)
    if overload._schema.is_mutable or overload.is_view:
        raise RuntimeError(f"{overload.name()} writes to its arguments or views them, so it cannot have a gradient")
    (lib or _lasting(overload.namespace)).impl(overload, Gradient(overload, backward, setup_context), "Autograd")


def register_torch_dispatch(
    op: Any, torch_dispatch_class: type, func: Kernel | None = None, /, *, lib: Library | None = None
) -> Any:
    """`func` takes the place of the class's `__torch_dispatch__` for this operator."""
    overload = overload_named(op)
    library = lib or _lasting(overload.namespace)
    return _now_or_as_decorator(functools.partial(library._set, overload._rules_by_class, torch_dispatch_class), func)


def _batched(rule: Kernel, call: Call) -> Any:
    named, arguments = call.named(), call.op._schema.arguments
    args = [named[each.name] for each in arguments if not each.kwarg_only]
    if (level := batching_level(args)) is None:
        return NotImplemented
    keywords = {each.name: named[each.name] for each in arguments if each.kwarg_only}
    owner = types.SimpleNamespace(__name__=call.op.name(), vmap=functools.partial(rule, **keywords))
    return by_vmap_rule(owner, level, *args)


def register_vmap(op: Any, func: Kernel | None = None, /, *, lib: Library | None = None) -> Any:
    """`func(info, in_dims, *args)` gives the result for a whole batch, and its `out_dims`."""
    overload = overload_named(op)
    library = lib or _lasting(overload.namespace)
    return _now_or_as_decorator(
        lambda rule: library._set(overload._kernels, "vmap", functools.partial(_batched, rule)), func
    )


def register_autocast(op: Any, device_type: str, cast_inputs: dtypes.dtype, /, *, lib: Library | None = None) -> None:
    """Under autocast, the operator's floating tensors on that kind of device are converted to `cast_inputs`."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"device_type is 'cpu' or 'cuda', not {device_type!r}")
    overload = overload_named(op)

    def cast(tensor: Tensor) -> Any:
        is_eligible = tensor.is_floating_point() and tensor.dtype is not dtypes.float64
        return tensor.to(cast_inputs) if is_eligible and tensor.device.type == device_type else tensor

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return overload.run(Call(overload, *trees.mapped_where(Tensor, cast, (args, kwargs))))

    (lib or _lasting(overload.namespace)).impl(overload, kernel, f"Autocast{BACKENDS[device_type]}")


class _FoundKernel:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def call_boxed(self, keyset: Any, *args: Any, **kwargs: Any) -> Any:
        return self.kernel(*args, **kwargs)


def get_kernel(op: Any, dispatch_key: Any) -> _FoundKernel:
    overload, key = (
        op if isinstance(op, OpOverload) else overload_named(op),
        getattr(dispatch_key, "name", dispatch_key),
    )
    if (kernel := overload._kernel(key, *[EXPLICIT] * (key in BACKENDS.values()))) is None:
        raise RuntimeError(f"{overload.name()} has no kernel for {key}")
    return _FoundKernel(kernel)

"""`custom_op`: a function as an operator, which autograd does not look inside."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.operators import EXPLICIT, Kernel
from clorch.autograd.grad_mode import no_grad
from clorch.library import _registering
from clorch.library._gradient import Gradient
from clorch.library._inference import mutated_names, schema_of
from clorch.library._library import Library, overload_named
from clorch.library._registering import DeviceTypes, keys_for, namespace_of

# Defining a name again, as a notebook's cell does, replaces its operator.
_libraries: dict[str, Library] = {}


class CustomOpDef:
    """What `custom_op` returns. Each `register_` method is the function of `torch.library` for this operator."""

    def __init__(self, name: str, schema: str, tags: Any) -> None:
        if name in _libraries:
            _libraries.pop(name)._destroy()
        self._qualname, self._lib = name, _libraries.setdefault(name, Library(namespace_of(name), "FRAGMENT"))
        self._lib.define(name + schema, tags=tags)
        self._opoverload = overload_named(name)
        vars(self._opoverload)["_definition"] = self
        self._disabled: dict[str, Kernel] = {}
        self._lib.impl(name, Gradient(self._opoverload), "Autograd")
        self._lib.impl(name, self._without_fake, "Meta")

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def _without_fake(self, *args: Any, **kwargs: Any) -> None:
        if self._opoverload._schema.returns:
            raise RuntimeError(f"{self._qualname} cannot run on the meta device until it has a register_fake function")

    def _run(self, fn: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self._opoverload, args, kwargs)
        versions = [(each._counter, each._counter[0]) for each in call.written() if each._counter is not None]
        with no_grad():
            result = fn(*args, **kwargs)
        for counter, version in versions:  # It may have written through NumPy.
            counter[0] = max(counter[0], version + 1)
        storages = {id(tensor._storage) for tensor in call.tensors()}
        for tensor in tensors_in(result):
            if id(tensor._storage) in storages:
                raise RuntimeError(
                    f"A result of {self._qualname} shares memory with an input or another result. Clone it"
                )
            storages.add(id(tensor._storage))
        return result

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None, /) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        for key in keys_for(device_types):
            self._lib.impl(self._qualname, functools.partial(self._run, fn), key)
        return fn

    def register_fake(self, fn: Kernel, /) -> Any:
        return _registering.register_fake(self, fn, lib=self._lib)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        _registering.register_autograd(self, backward, setup_context=setup_context, lib=self._lib)

    def register_torch_dispatch(self, torch_dispatch_class: type, fn: Kernel | None = None, /) -> Any:
        return _registering.register_torch_dispatch(self, torch_dispatch_class, fn, lib=self._lib)

    def register_vmap(self, func: Kernel | None = None) -> Any:
        return _registering.register_vmap(self, func, lib=self._lib)

    def register_autocast(self, device_type: str, cast_inputs: Any) -> None:
        _registering.register_autocast(self, device_type, cast_inputs, lib=self._lib)

    @contextlib.contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        (key,), kernels = keys_for(device_type), self._opoverload._kernels
        source, target = (self._disabled, kernels) if enabled else (kernels, self._disabled)
        if is_moved := key in source and key != EXPLICIT:
            target[key] = source.pop(key)
        try:
            yield
        finally:
            if is_moved:
                source[key] = target.pop(key)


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
    """Define `namespace::name`, which is then also `torch.ops.namespace.name`. The annotations give the schema."""
    namespace_of(name)
    mutates_args = mutates_args if isinstance(mutates_args, str) else list(mutates_args)

    def define(fn: Kernel) -> CustomOpDef:
        mutated = mutated_names(fn, mutates_args)
        operator = CustomOpDef(name, schema or schema_of(fn, mutates_args, is_strict=False), tags or ())
        written = {each.name for each in operator._opoverload._schema.arguments if each.is_write}
        if mutates_args != "unknown" and written != mutated:
            raise ValueError(
                f"mutates_args names {sorted(mutated)}, but the schema says that it writes {sorted(written)}"
            )
        operator.__doc__ = fn.__doc__
        operator.register_kernel(device_types, fn)
        return operator

    return define if fn is None else define(fn)

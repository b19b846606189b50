"""Tensors that are computed from other tensors whenever they are read.

A parametrized module gets a subclass of its own, on which each such tensor is a property.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules.container import ModuleDict, ModuleList
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)

_cache: dict[ParametrizationList, Tensor] = {}
_cache_enabled = 0


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside the block, each parametrized tensor is computed once."""
    global _cache_enabled
    _cache_enabled += 1
    try:
        yield
    finally:
        _cache_enabled -= 1
        if not _cache_enabled:
            _cache.clear()


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_alike(found: Any, expected: Tensor, source: str, properties: Sequence[str] = ("dtype", "shape")) -> None:
    if not isinstance(found, Tensor):
        raise ValueError(f"{source} must return a tensor, but returned {type(found).__name__}")
    for name in properties:
        if getattr(found, name) != getattr(expected, name):
            raise ValueError(
                f"{source} may not change the {name} from {getattr(expected, name)} to {getattr(found, name)}"
            )


def _inverse_if_any(parametrization: Module, value: Any) -> Any:
    with contextlib.suppress(NotImplementedError):
        return parametrization.right_inverse(value) if hasattr(parametrization, "right_inverse") else value
    return value


_WHEN_SAFE = "Without unsafe=True, a parametrization"


class ParametrizationList(ModuleList):
    """The functions that make one tensor, and their inputs: `original`, or `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not len(modules):
            raise ValueError("ParametrizationList was given no parametrization")
        super().__init__(modules)
        self.unsafe = unsafe
        before, inputs = original.detach(), original
        with no_grad():
            for module in reversed(self):
                inputs = _inverse_if_any(module, inputs)
        self._register_inputs(inputs, original)
        try:
            if not unsafe:
                _require_alike(self(), before, _WHEN_SAFE)
        except Exception:
            _store(original, before)
            raise

    def _register_inputs(self, inputs: Any, original: Tensor) -> None:
        self.is_tensor = isinstance(inputs, Tensor)
        if self.is_tensor:
            self.ntensors = 1
            _require_alike(inputs, original, "right_inverse", ["dtype", "device"])
            _store(original, inputs)
            _register(self, "original", original)
            return
        if not isinstance(inputs, Sequence) or not all(isinstance(input, Tensor) for input in inputs):
            raise ValueError(f"right_inverse returned {inputs!r}, not one tensor or a sequence of them")
        self.ntensors = len(inputs)
        for name, input in zip(self._input_names, inputs, strict=True):
            kept = Parameter(input, False) if isinstance(original, Parameter) else input
            _register(self, name, kept.requires_grad_(original.requires_grad))

    @property
    def _input_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    @property
    def _inputs(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._input_names]

    def forward(self) -> Tensor:
        first, *others = self
        value = first(*self._inputs)
        for module in others:
            value = module(value)
        return value

    def right_inverse(self, value: Any) -> None:
        """Set the inputs so that the result is `value`."""
        with no_grad():
            for module in reversed(self):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"parametrization {type(module).__name__} does not implement right_inverse")
                value = module.right_inverse(value)
        values = [value] if self.is_tensor else value
        if not isinstance(values, Sequence) or len(values) != self.ntensors:
            raise ValueError(f"right_inverse returned {value!r}, where a sequence of {self.ntensors} tensors is needed")
        pairs = list(zip(self._inputs, values, strict=True))
        for input, new in pairs:
            _require_alike(new, input, "right_inverse", ["dtype"])
        for input, new in pairs:
            _store(input, new)


def _store(tensor: Tensor, value: Tensor) -> None:
    """The tensor object stays the same, so that an optimizer that has it keeps working."""
    with no_grad():
        tensor.set_(value)


def _computed(name: str) -> property:
    def read(module: Module) -> Tensor:
        functions = module.parametrizations[name]
        if not _cache_enabled:
            return functions()
        if functions not in _cache:
            _cache[functions] = functions()
        return _cache[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError("A parametrized module cannot be pickled. Save its state_dict() instead")


def _deepcopy(module: Module, memo: dict[int, Any]) -> Module:
    twin = memo[id(module)] = object.__new__(type(module))
    vars(twin).update(copy.deepcopy(Module.__getstate__(module), memo))
    return twin


def _update_class(module: Module, plain: type[Module]) -> None:
    """Make a new class and leave the old one as it is, since copies of the module share it."""
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = plain
        return
    members: dict[str, Any] = {name: _computed(name) for name in module.parametrizations}
    members |= {"__getstate__": _refuse_pickling, "__deepcopy__": getattr(plain, "__deepcopy__", _deepcopy)}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def register_parametrization(module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> _M:
    """From now on, reading `tensor_name` gives `parametrization` of what it gave before.

    If `parametrization` has a `right_inverse`, that sets the inputs now and whenever the tensor is assigned to.
    Unless `unsafe`, it must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_alike(after := parametrization(before), before, _WHEN_SAFE)
            _require_alike(_inverse_if_any(parametrization, after), before, f"{_WHEN_SAFE}'s right_inverse")
        module.parametrizations[tensor_name].append(parametrization)
        module.parametrizations[tensor_name].unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named '{tensor_name}'")
    functions = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    plain = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _update_class(module, plain)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the named tensor, or with no name any of the module's own tensors, is parametrized."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Make the tensor a plain one again, with its current value or, without `leave_parametrized`, the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__}.{tensor_name} is not parametrized")
    functions, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if functions.is_tensor:
        tensor = functions.original
        if leave_parametrized:
            _store(tensor, getattr(module, tensor_name).detach())
    elif leave_parametrized:
        tensor = getattr(module, tensor_name)
        tensor = Parameter(tensor) if tensor.requires_grad else tensor
    else:
        raise ValueError(f"{tensor_name} is made from several tensors, so it needs leave_parametrized=True")
    del module.parametrizations[tensor_name]
    _update_class(module, plain)
    _register(module, tensor_name, tensor)
    return module


def type_before_parametrizations(module: Module) -> type[Any]:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def transfer_parametrizations_and_params(from_module: Module, to_module: _M, tensor_name: str | None = None) -> _M:
    """Let `to_module` share the parametrizations of one tensor or of all, and their inputs."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        functions = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            to_module.register_parameter(name, Parameter(getattr(from_module, name)))
        for function in functions:
            register_parametrization(to_module, name, function, unsafe=functions.unsafe)
        for input_name in functions._input_names:
            setattr(to_module.parametrizations[name], input_name, getattr(functions, input_name))
    return to_module


__getattr__ = missing_names(__name__)

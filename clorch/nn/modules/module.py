"""The base class of every layer and model, and the hooks that apply to all modules."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Self

from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch.nn.modules._calling import (
    Calling,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks,
    add_global_backward_hook,
)
from clorch.nn.modules._calling import _global_backward_hooks as _global_backward_hooks
from clorch.nn.modules._conversion import Conversion
from clorch.nn.modules._members import (
    _global_buffer_registration_hooks,
    _global_module_registration_hooks,
    _global_parameter_registration_hooks,
)
from clorch.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX as _EXTRA_STATE_KEY_SUFFIX
from clorch.nn.modules._state import State
from clorch.nn.modules._state import _IncompatibleKeys as _IncompatibleKeys
from clorch.nn.modules._state import _WrappedHook as _WrappedHook

__all__ = [
    "Module",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _blank_attributes() -> dict[str, Any]:
    """These have PyTorch's names, which pickles and other libraries rely on."""
    return {
        "training": True,
        "_parameters": {},
        "_buffers": {},
        "_modules": {},
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
        **{table: OrderedDict() for table in _HOOK_TABLES},
    }


def _forward_unimplemented(self: Module, *input: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} cannot be called: it defines no forward()")


class Module(Calling, State, Conversion):
    """A function with state. Subclasses assign parameters and other modules as attributes, and define `forward`.

    Subclasses may use any name that PyTorch leaves free, so the helpers in the base classes have mangled names.
    """

    training: bool
    # Whether `__init__` goes on to the next base class.
    call_super_init = False
    dump_patches = False
    forward: Callable[..., Any] = _forward_unimplemented

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() got unexpected arguments: {[*args, *kwargs]}")
        self.__dict__.update(_blank_attributes())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # A compiled call is bound to this very module.
        return {name: value for name, value in self.__dict__.items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles from older releases of PyTorch lack some of the tables.
        self.__dict__.update(_blank_attributes() | self.__dict__ | state)

    def _replicate_for_data_parallel(self) -> Self:
        """A shallow copy with tables of its own, and no parameters yet. A subclass resets what must not be shared."""
        replica = object.__new__(type(self))
        tables = {name: vars(self)[name].copy() for name in ("_buffers", "_modules")}
        vars(replica).update(Module.__getstate__(self) | tables, _parameters={})
        return replica

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Call `fn` on every module in the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train() takes a bool, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach_().zero_()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """`torch.compile` in place, with its options. The `state_dict` keys stay, and copies are not compiled."""
        from clorch.compiler import _compile

        vars(self)["_compiled_call_impl"] = _compile.compile(self._call_impl, *args, **kwargs)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        settings = self.extra_repr()
        if not self._modules and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        return _block(self._get_name(), [settings, *children] if settings else children)


def _addindent(text: str, spaces: int) -> str:
    """Indent every line but the first."""
    return text.replace("\n", "\n" + " " * spaces)


def _block(name: str, entries: Iterable[str]) -> str:
    return _addindent("\n".join([f"{name}(", *entries]), 2) + "\n)"


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    options = (_global_forward_hooks_with_kwargs, with_kwargs), (_global_forward_hooks_always_called, always_call)
    return add_hook(_global_forward_hooks, hook, *options)


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_global_backward_hook(hook, full=True)


def register_module_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_global_backward_hook(hook, full=False)


def register_module_parameter_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, parameter)` at each registration. What it returns is registered instead."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    return add_hook(_global_module_registration_hooks, hook)

"""Saving a module's state to a flat dictionary, and loading it back."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from clorch import __future__ as switches
from clorch import utils
from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tensor.base import Tensor
from clorch._runtime.system.naming import shown_in
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules._members import Hooks, Members
from clorch.nn.parameter import Parameter
from clorch.overrides import is_tensor_like

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


@shown_in("torch.nn.modules.module")
class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WrappedHook:
    """Passes a hook its module, without the cycle that would keep the module alive. It survives copying."""

    __module__ = "clorch.nn.modules.module"  # Where PyTorch's pickles have it.

    def __init__(self, hook: Callable[..., Any], module: Members | None = None) -> None:
        self.hook, self.module = hook, None if module is None else weakref.ref(module)

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args) if self.module is None else self.hook(self.module(), *args)

    def __getstate__(self) -> dict[str, Any]:
        return {"hook": self.hook, "with_module": self.module is not None, "module": self.module and self.module()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.module = state["hook"], weakref.ref(state["module"]) if state["with_module"] else None


@dataclass(frozen=True)
class _InPlaceHook:
    """A hook that must edit the state dict that it is given."""

    hook: Callable[..., Any]

    def __call__(self, *args: Any) -> None:
        if self.hook(*args) is not None:
            raise RuntimeError("A state_dict post-hook returned a value. Change the dict in place instead")


class State(Members):
    """The part of `Module` that saves and loads. A key is a member's dotted path."""

    # Saved with the state, so that a class can tell the formats of its checkpoints apart.
    _version = 1
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to save any other object in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before saving."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after saving."""
        return self._register_state_dict_hook(_InPlaceHook(hook))

    def _register_state_dict_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook` before loading, with the module and the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def __saved_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self.__saved_tensors():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, *args: Any, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """The parameters and persistent buffers of the whole tree. The values share memory with them."""
        if args:
            warnings.warn("Positional arguments to state_dict() are deprecated", FutureWarning, stacklevel=2)
            positional: tuple[Any, ...] = (*args, *(None, "", False)[len(args) :])
            destination = positional[0] if destination is None else destination
            prefix, keep_vars = prefix or positional[1], keep_vars or positional[2]
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            returned = hook(self, destination, prefix, metadata)
            destination = destination if returned is None else returned
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and add what went wrong to the three lists."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        expected = []
        for name, tensor in self.__saved_tensors():
            expected.append(key := prefix + name)
            if key not in state_dict:
                continue
            if problem := _mismatch(key, state_dict[key], tensor):
                error_msgs.append(problem)
                continue
            try:
                self.__load_tensor(name, tensor, state_dict[key], local_metadata.get("assign_to_params_buffers", False))
            except RuntimeError as error:
                error_msgs.append(f'While copying the parameter named "{key}", an exception occurred: {error}')
        if type(self).set_extra_state is not State.set_extra_state:
            expected.append(key := prefix + _EXTRA_STATE_KEY_SUFFIX)
            if key in state_dict:
                self.set_extra_state(state_dict[key])
        if strict:
            missing_keys.extend(key for key in expected if key not in state_dict)
            claimed, children = set(expected), tuple(f"{prefix}{name}." for name in self._modules)
            own_keys = (key for key in state_dict if key.startswith(prefix) and not key.startswith(children))
            unexpected_keys.extend(key for key in own_keys if key not in claimed)

    def __load_tensor(self, name: str, tensor: Tensor, saved: Tensor, assign: bool) -> None:
        saved = saved if saved.shape == tensor.shape else saved[0]
        if tensor.is_meta and not saved.is_meta and not assign:
            warnings.warn(f"Copying into '{name}' on the meta device does nothing. Pass assign=True.", stacklevel=2)
        if switches.get_swap_module_params_on_conversion():
            _load_by_swapping(tensor, saved, assign)
        elif not assign:
            with no_grad():
                tensor.copy_(saved)
        elif isinstance(tensor, Parameter):
            parameter = saved if isinstance(saved, Parameter) else Parameter(saved, requires_grad=False)
            setattr(self, name, parameter.requires_grad_(tensor.requires_grad))
        else:
            setattr(self, name, saved)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy `state_dict` into the tree, or with `assign` adopt its tensors. With `strict`, the keys must match."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict() takes a dict-like object, not {type(state_dict)}.")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []
        _load_tree(self, OrderedDict(state_dict), "", metadata, assign, keys, errors)
        if strict:
            errors[:0] = [*_listed("Missing", keys.missing_keys), *_listed("Unexpected", keys.unexpected_keys)]
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys


def _load_tree(
    module: State,
    entries: dict[str, Any],
    prefix: str,
    metadata: Mapping[str, Any],
    assign: bool,
    keys: _IncompatibleKeys,
    errors: list[str],
) -> None:
    options = {**metadata.get(prefix[:-1], {}), **({"assign_to_params_buffers": True} if assign else {})}
    module._load_from_state_dict(entries, prefix, options, True, *keys, errors)
    for name, child in module._modules.items():
        if child is not None:
            path = f"{prefix}{name}."
            own = {key: value for key, value in entries.items() if key.startswith(path)}
            _load_tree(child, own, path, metadata, assign, keys, errors)
    for hook in list(module._load_state_dict_post_hooks.values()):
        if hook(module, keys) is not None:
            raise AssertionError("A load_state_dict post-hook must edit the keys in place and return None")


def _load_by_swapping(tensor: Tensor, saved: Tensor, assign: bool) -> None:
    with no_grad():
        loaded = tensor.module_load(saved, assign=assign)
    if loaded is tensor or loaded is saved:
        raise RuntimeError("module_load returned one of its arguments. Return its detach() instead")
    if isinstance(tensor, Parameter):
        loaded = loaded if isinstance(loaded, Parameter) else Parameter(loaded, requires_grad=False)
        loaded.requires_grad_(tensor.requires_grad)
    utils.swap_tensors(tensor, loaded)


def _mismatch(key: str, saved: Any, tensor: Tensor) -> str | None:
    if not is_tensor_like(saved):  # A lazy loader's entry becomes a tensor only when it is copied.
        return f'The entry "{key}" holds {type(saved)}, not a tensor'
    is_old_scalar = tensor.ndim == 0 and saved.shape == (1,)  # Early checkpoints had no 0-d tensors.
    if saved.shape == tensor.shape or is_old_scalar:
        return None
    return f"size mismatch for {key}: the checkpoint has {saved.shape}, but the model has {tensor.shape}."


def _listed(kind: str, keys: list[str]) -> list[str]:
    quoted = ", ".join(f'"{key}"' for key in keys)
    return [f"{kind} key(s) in state_dict: {quoted}. "] if keys else []

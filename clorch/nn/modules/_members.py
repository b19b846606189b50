"""How a module registers, finds and lists its parameters, buffers and children."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.nn.parameter import Buffer, Parameter

Hooks = OrderedDict[int, Callable[..., Any]]

_global_parameter_registration_hooks: Hooks = OrderedDict()
_global_buffer_registration_hooks: Hooks = OrderedDict()
_global_module_registration_hooks: Hooks = OrderedDict()

_TABLES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of `Module` that holds the tree. A member lives in one of three tables, never in `__dict__`."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        try:
            if name in (table := attributes["_parameters"]):
                return table[name]
            if name in (table := attributes["_modules"]):
                return table[name]
            return attributes["_buffers"][name]
        except KeyError:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'") from None

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter):
            self.__vacate(name, "_parameters")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members) or name in attributes.get("_modules", ()):
            _require(value, Members, "child module", name)
            self.__vacate(name, "_modules")
            self._modules[name] = self.__offered(_global_module_registration_hooks, name, value)
        elif isinstance(value, Buffer):
            self.__adopt_buffer(name, value)
        elif name in attributes.get("_buffers", ()):
            _require(value, Tensor, "buffer", name)
            self._buffers[name] = self.__offered(_global_buffer_registration_hooks, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def __adopt_buffer(self, name: str, buffer: Any) -> None:
        """Older subclasses override `register_buffer` without its last parameter."""
        if "persistent" in inspect.signature(self.register_buffer).parameters:
            self.register_buffer(name, buffer, buffer.persistent)
        elif buffer.persistent:
            self.register_buffer(name, buffer)
        else:
            raise RuntimeError(f"'{name}' is not persistent, and {type(self).__name__}.register_buffer cannot say so")

    def __table(self, table: str) -> dict[str, Any]:
        if table not in self.__dict__:
            raise AttributeError(f"cannot assign {table[1:]} before Module.__init__() call")
        return self.__dict__[table]

    def __vacate(self, name: str, new_table: str) -> None:
        """Drop whatever else goes by `name`. An entry in `new_table` stays, so that it keeps its position."""
        kept = self.__table(new_table)
        for table in (self.__dict__, self._parameters, self._buffers, self._modules):
            if table is not kept:
                table.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __require_usable(self, name: str, table: str) -> None:
        members, kind = self.__table(table), table[1:-1]
        if not isinstance(name, str):
            raise TypeError(f"{kind} name should be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"{kind} name can't be empty or contain a dot, got {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")

    def __offered(self, hooks: Hooks, name: str, member: Any) -> Any:
        """`member`, or what the registration hooks put in its place."""
        for hook in hooks.values():
            replacement = hook(self, name, member)
            member = member if replacement is None else replacement
        return member

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self.__require_usable(name, "_parameters")
        _require(param, Parameter, "parameter", name)
        if param is not None:
            if not param.is_leaf:
                raise ValueError(
                    f"The parameter '{name}' has to be a leaf, and this tensor was computed. Compute it in forward()."
                )
            param = self.__offered(_global_parameter_registration_hooks, name, param)
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Unless it is `persistent`, it stays out of `state_dict()`."""
        self.__require_usable(name, "_buffers")
        _require(tensor, Tensor, "buffer", name)
        self._buffers[name] = self.__offered(_global_buffer_registration_hooks, name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Members | None) -> None:
        self.__require_usable(name, "_modules")
        _require(module, Members, "child module", name)
        self._modules[name] = self.__offered(_global_module_registration_hooks, name, module)

    def register_module(self, name: str, module: Members | None) -> None:
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path. The empty path is this module."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Members):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Members, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, one must be there already."""
        if not target:
            raise ValueError("set_submodule(): target is empty")
        if not isinstance(module, Members):
            raise ValueError(f"set_submodule() takes an nn.Module, not {type(module)}")
        owner, name = self.__owner_of(target)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def get_parameter(self, target: str) -> Parameter:
        owner, name = self.__owner_of(target)
        parameter = getattr(owner, name)
        if not isinstance(parameter, Parameter):
            raise AttributeError(f"`{name}` is not an nn.Parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        owner, name = self.__owner_of(target)
        buffer = getattr(owner, name)
        if name not in owner._buffers:
            raise AttributeError(f"`{name}` is not a buffer")
        return buffer

    def __owner_of(self, target: str) -> tuple[Members, str]:
        path, _, name = target.rpartition(".")
        return self.get_submodule(path), name

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """This module and its descendants, parents first, leaving out those in `memo`."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Any]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return self._named_members(lambda module: module._modules.items(), recurse=False)

    def children(self) -> Iterator[Any]:
        return (child for _, child in self.named_children())

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen: dict[int, Any] = {}  # Holding each member keeps its id from being reused.
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, member in get_members_fn(owner):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen[id(member)] = member
                    yield joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


def _require(member: Any, kind: type, role: str, name: str) -> None:
    if member is not None and not isinstance(member, kind):
        expected = "Module" if kind is Members else kind.__name__
        raise TypeError(f"cannot assign '{type(member).__name__}' as {role} '{name}' ({expected} or None expected)")

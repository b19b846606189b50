"""Arguments and functions in a form that belongs to no library, and how to build them in one."""

from __future__ import annotations

import builtins
import functools
import importlib
import marshal
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_MOST_NUMPY_DIMS = 64


@dataclass(eq=False)
class Memory:
    """The elements of a storage. Dtypes that NumPy lacks are widened."""

    elements: Array
    users: int = 0


@dataclass(eq=False)
class Window:
    """A tensor."""

    memory: Memory
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    requires_grad: bool = False
    conjugated: bool = False
    layout: str = "strided"
    meta: bool = False
    # Of a sparse tensor, whose elements the fields above describe: its indices and values, as they are stored.
    parts: tuple[Window, ...] = ()
    is_coalesced: bool = False

    def array(self) -> Array:
        elements = self.memory.elements
        steps = [stride * elements.itemsize for stride in self.strides]
        window = np.lib.stride_tricks.as_strided(elements[self.offset :], self.shape, steps, writeable=False)
        return window.conj() if self.conjugated else window

    def __repr__(self) -> str:
        array = self.array() if len(self.shape) <= _MOST_NUMPY_DIMS else self.memory.elements
        values = " ".join(np.array2string(array, threshold=24, edgeitems=2, separator=", ").split())
        grad = ", requires_grad" if self.requires_grad else ""
        if self.parts:
            return f"<{self.layout} shape={self.shape} coalesced={self.is_coalesced}{grad}: {list(self.parts)}>"
        return f"<{self.dtype} shape={self.shape} strides={self.strides} offset={self.offset}{grad}: {values}>"


@dataclass(frozen=True)
class Name:
    """What lies at a dotted path below the library's top module."""

    path: str

    def __repr__(self) -> str:
        return f"torch.{self.path}"


@dataclass(frozen=True)
class Import:
    """A module that is no part of PyTorch."""

    name: str


@dataclass(frozen=True)
class Call:
    """What a call returns, such as a device, a Size or a layer."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __repr__(self) -> str:
        return f"{self.function!r}({spelled(self.args, self.kwargs)})"


@dataclass(frozen=True, repr=False)
class Function:
    """A Python function, with its globals, closure and defaults made portable too."""

    code: bytes
    names: dict[str, Any]
    closure: list[Any]
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None


def spelled(args: tuple[Any, ...], kwargs: dict[str, Any], separator: str = ", ") -> str:
    return separator.join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])


def configured(layer_type: type, /, **attributes: Any) -> Any:
    layer = layer_type()
    vars(layer).update(attributes)
    return layer


def resolve(lib: Any, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), lib) if path else lib


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to everything inside its containers."""
    if isinstance(tree, list):
        return [mapped(function, item) for item in tree]
    if isinstance(tree, tuple):
        return tuple(mapped(function, item) for item in tree)
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def leaves(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return [leaf for leaf in found if isinstance(leaf, kind)]


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= max(length, 1)
    return tuple(reversed(strides))


def window_of(array: Array, dtype: str) -> Window:
    return Window(Memory(array.reshape(-1), users=1), dtype, array.shape, dense_strides(array.shape))


def spaced(window: Window) -> Window:
    """The same values, with a gap before each that spoils any result which reads it."""
    elements = np.repeat(window.memory.elements, 2)
    elements[::2] = np.nan if elements.dtype.kind in "fc" else ~window.memory.elements
    strides = tuple(2 * stride for stride in window.strides)
    return replace(window, memory=Memory(elements), strides=strides, offset=2 * window.offset + 1)


def transposed(window: Window) -> Window:
    """The same values, with the first dimension varying fastest."""
    memory = Memory(window.array().flatten(order="F"))
    strides = dense_strides(window.shape[::-1])[::-1]
    return replace(window, memory=memory, strides=strides, offset=0, conjugated=False)


class Builder:
    """Builds portable things in one library. What shared a storage in PyTorch shares one within a builder."""

    def __init__(self, lib: Any, device: str, *, grad: bool = False) -> None:
        self.lib, self.device, self.grad = lib, device, grad
        self._built: dict[Memory | Window, Any] = {}

    def __call__(self, tree: Any) -> Any:
        return mapped(self._leaf, tree)

    def _leaf(self, leaf: Any) -> Any:
        match leaf:
            case Window():
                if leaf not in self._built:
                    self._built[leaf] = self._tensor(leaf)
                return self._built[leaf]
            case Name():
                return resolve(self.lib, leaf.path)
            case Import():
                return importlib.import_module(leaf.name)
            case Call():
                return self(leaf.function)(*self(leaf.args), **self(leaf.kwargs))
            case Function():
                return self._function(leaf)
            case str() if leaf == "cpu":
                return self.device
        return leaf

    def _sparse(self, window: Window) -> Any:
        parts = [*map(self._strided, window.parts)]
        if window.layout == "sparse_coo":
            return self.lib.sparse_coo_tensor(*parts, window.shape, is_coalesced=window.is_coalesced)
        return self.lib.sparse_compressed_tensor(*parts, window.shape, layout=getattr(self.lib, window.layout))

    def _tensor(self, window: Window) -> Any:
        tensor = self._sparse(window) if window.parts else self._strided(window)
        return tensor.requires_grad_() if self.grad and window.requires_grad else tensor

    def _strided(self, window: Window) -> Any:
        memory, dtype = window.memory, getattr(self.lib, window.dtype)
        whole = memory.elements.size == np.prod(window.shape) > 0 and window.strides == dense_strides(window.shape)
        if whole and memory.users == 1 and len(window.shape) <= _MOST_NUMPY_DIMS:
            tensor = self.lib.tensor(memory.elements.reshape(window.shape), dtype=dtype, device=self.device)
        else:
            if memory not in self._built:
                self._built[memory] = self.lib.tensor(memory.elements, dtype=dtype, device=self.device)
            tensor = self._built[memory].as_strided(window.shape, window.strides, window.offset).detach()
        if window.meta:
            tensor = tensor.to("meta")
        return tensor.conj() if window.conjugated else tensor

    def _function(self, portable: Function) -> Any:
        names = self(portable.names) | {"__builtins__": builtins}
        cells = tuple(types.CellType(item) for item in self(portable.closure))
        function = types.FunctionType(marshal.loads(portable.code), names, None, self(portable.defaults), cells)
        function.__kwdefaults__ = self(portable.keyword_defaults)
        return function

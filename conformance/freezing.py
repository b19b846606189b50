"""Makes PyTorch's arguments and functions portable. Nothing that comes out refers to PyTorch."""

from __future__ import annotations

import dataclasses
import dis
import functools
import marshal
import operator
import types
from typing import Any

import numpy as np
import torch

from conformance.portable import Call, Function, Import, Memory, Name, Window, configured, resolve
from conformance.snapshots import as_numpy, short_name

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, np.generic, np.ndarray)


def is_at(path: str, thing: Any) -> bool:
    try:
        return resolve(torch, path) is thing
    except AttributeError:
        return False


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor._indices(), tensor._values()] if tensor.is_sparse else []


class Freezer:
    """Tensors that share a storage still do when one freezer has frozen them."""

    def __init__(self, likely_paths: tuple[str, ...] = ()) -> None:
        self._likely_paths = likely_paths
        self._windows: dict[int, Window] = {}
        self._memories: dict[tuple[int, torch.dtype], Memory] = {}
        self._kept: list[torch.Tensor] = []  # The keys above are addresses, which must not be reused.

    def __call__(self, thing: Any) -> Any:
        match thing:
            case torch.Tensor():
                if id(thing) not in self._windows:
                    self._windows[id(thing)] = self._window(thing)
                return self._windows[id(thing)]
            case torch.Size():
                return Call(Name("Size"), (tuple(thing),), {})
            case torch.device():
                return Call(Name("device"), (str(thing),), {})
            case torch.dtype() | torch.layout() | torch.memory_format():
                return Name(short_name(thing))
            case list():
                return [self(item) for item in thing]
            case tuple():
                return tuple(self(item) for item in thing)
            case dict():
                return {key: self(item) for key, item in thing.items()}
            case slice():
                return slice(self(thing.start), self(thing.stop), self(thing.step))
            case types.ModuleType():
                top, _, below = thing.__name__.partition(".")
                return Name(below) if top == "torch" else Import(thing.__name__)
            case functools.partial():
                return Call(functools.partial, self((thing.func, *thing.args)), self(thing.keywords))
            case torch.nn.Module():
                settings = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
                return Call(configured, (self(type(thing)),), self(settings))
            case torch.nn.functional.ScalingType() | torch.nn.functional.SwizzleType():
                return Name(f"nn.functional.{type(thing).__name__.lstrip('_')}.{thing.name}")
            case _ if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
                fields = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
                return Call(self(type(thing)), (), self(fields))
        return thing if isinstance(thing, _PLAIN) else self._callable(thing)

    def _window(self, tensor: torch.Tensor) -> Window:
        dense = (tensor.detach() if tensor.layout is torch.strided else tensor.detach().to_dense()).resolve_neg()
        if dense.is_meta:
            dense = torch.zeros_like(dense, device="cpu")
        self._kept += [tensor, dense]
        storage = dense.untyped_storage()
        key = (storage._cdata, dense.dtype)
        if key not in self._memories:
            self._memories[key] = Memory(as_numpy(torch.empty(0, dtype=dense.dtype).set_(storage)))
        self._memories[key].users += 1
        return Window(
            self._memories[key],
            short_name(dense.dtype),
            tuple(dense.shape),
            dense.stride(),
            int(dense.storage_offset()),
            tensor.requires_grad,
            dense.is_conj(),
            short_name(tensor.layout),
            tensor.is_meta,
            tuple(map(self._window, _parts(tensor.detach()))),
            tensor.is_sparse and tensor.is_coalesced(),
        )

    def _callable(self, thing: Any) -> Any:
        name, module = getattr(thing, "__name__", ""), getattr(thing, "__module__", None) or ""
        if name == "wrapper_set_seed":  # The probes seed both libraries themselves.
            return operator.call
        for path in (*self._likely_paths, name, f"Tensor.{name}", f"nn.{name}", f"nn.functional.{name}"):
            if is_at(path, thing):
                return Name(path)
        if isinstance(thing, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return Name(f"ops.{thing}")
        if isinstance(thing, types.FunctionType) and module.startswith("torch.testing"):
            return self._function(thing)
        if module and module.partition(".")[0] != "torch":
            return thing
        if is_at(path := f"{module.removeprefix('torch.')}.{name}", thing):
            return Name(path)
        raise TypeError(f"{thing!r} cannot be rebuilt in another library")

    def _function(self, function: types.FunctionType) -> Function:
        used = _names_in(function.__code__) & function.__globals__.keys()
        return Function(
            marshal.dumps(function.__code__),
            {name: self(function.__globals__[name]) for name in used},
            [self(cell.cell_contents) for cell in function.__closure__ or ()],
            self(function.__defaults__),
            self(function.__kwdefaults__),
        )


def _names_in(code: types.CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))

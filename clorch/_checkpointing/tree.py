"""A state dict as JSON and a list of arrays. What JSON lacks is an object whose `type` is one of a fixed few."""

from __future__ import annotations

import base64
import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, wrap
from clorch._core.tensor.size import Size
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import layout_of, packed_strides
from clorch._runtime.memory.value import from_host_as

Array = np.ndarray[Any, Any]

_DEEPEST = 100
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "Size": Size, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in dtypes.by_name.values()}

# For each type that holds no others: the type, and the functions to JSON and back.
_ATOMS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda ends: range(*ends)),
    "dtype": (dtypes.dtype, lambda dtype: str(dtype).removeprefix("torch."), DTYPES.__getitem__),
    "device": (devices.device, str, devices.device),
}


class Encoder:
    """With `copying`, the arrays are a snapshot. Without, they must be written before anything else runs.

    Replicas lie on different GPUs, so for one of several ranks a device is stored without its index.
    """

    def __init__(self, copying: bool, is_replica: bool) -> None:
        self.copying, self.is_replica = copying, is_replica
        self.arrays: list[Array] = []
        self.windows: dict[Any, dict[str, Any]] = {}

    def encode(self, value: Any, path: str, depth: int = 0) -> Any:
        kind, name = type(value), type(value).__name__
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if depth == _DEEPEST:
            raise ValueError(f"Cannot save {path[:80]}...: it holds itself, or nests more than {_DEEPEST} levels deep")
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype in dtypes._by_numpy:
            return {"type": "ndarray" if kind is np.ndarray else "scalar", **self._array(value)}
        if kind is list or _COLLECTIONS.get(name) is kind:
            items = [self.encode(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(value)]
            return items if kind is list else {"type": name, "items": items}
        if _MAPPINGS.get(name) is kind:
            return self._mapping(value, path, depth + 1)
        if name in _ATOMS and _ATOMS[name][0] is kind:
            return {"type": name, "value": _ATOMS[name][1](value)}
        raise TypeError(
            f"Cannot save {path}, which is a {name}. A checkpoint holds no code, so a state dict must be made of "
            "tensors, numeric arrays, numbers, strings and built-in containers"
        )

    def _mapping(self, mapping: Any, path: str, depth: int) -> dict[str, Any]:
        items = [[self.encode(part, f"{path}[{pair[0]!r}]", depth) for part in pair] for pair in mapping.items()]
        node = {"type": type(mapping).__name__, "items": items}
        if hasattr(mapping, "_metadata"):  # The versions of a module's classes.
            node["metadata"] = self.encode(mapping._metadata, f"{path}._metadata", depth)
        return node

    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        if tensor.is_meta:
            raise TypeError(f"Cannot save {path}, which is on the meta device and has no data")
        window = (tensor._storage, tensor._layout, tensor._offset, tensor.requires_grad)
        if window not in self.windows:
            # A sharded tensor is stored whole, so that any number of ranks can divide it again.
            whole = getattr(type(tensor), "full_tensor", lambda same: same)(tensor)
            layout = whole._layout
            self.windows[window] = {
                "type": "Tensor",
                **self._array(on_host(whole)),
                "dtype": whole.dtype._name,
                "order": list(layout.order if layout.dense else range(tensor.ndim)),
                "device": tensor.device.type if self.is_replica else str(tensor.device),
                "requires_grad": tensor.requires_grad,
            }
        return self.windows[window]

    def _array(self, array: Any) -> dict[str, Any]:
        """An array with no elements is not stored, and a type that NumPy lacks is stored as its bits."""
        index = len(self.arrays) if array.size else None
        if array.size:
            packed = np.array(array, order="C", copy=self.copying or None)
            self.arrays.append(packed.view(stored_as(packed.dtype)))
        return {"array": index, "dtype": str(dtypes.of(array)).removeprefix("torch."), "shape": list(array.shape)}


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"u{dtype.itemsize}")


class Decoder:
    """Malformed JSON raises one of the errors that indexing and converting raise."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.tensors: dict[int, Tensor] = {}

    def decode(self, node: Any, depth: int = 0) -> Any:
        if not isinstance(node, list | dict):
            return node
        if depth == _DEEPEST:
            raise ValueError(f"it nests more than {_DEEPEST} levels deep")
        if isinstance(node, list):
            return [self.decode(item, depth + 1) for item in node]
        name = node["type"]
        if name == "Tensor":
            return self._tensor(node)
        if name in ("ndarray", "scalar"):
            return self._array(node) if name == "ndarray" else self._array(node).reshape(())[()]
        if name in _COLLECTIONS:
            return _COLLECTIONS[name]([self.decode(item, depth + 1) for item in node["items"]])
        if name in _MAPPINGS:
            return self._mapping(node, depth + 1)
        return _ATOMS[name][2](node["value"])

    def _mapping(self, node: dict[str, Any], depth: int) -> Any:
        items = {self.decode(key, depth): self.decode(value, depth) for key, value in node["items"]}
        mapping = _MAPPINGS[node["type"]](items)
        if "metadata" in node:
            mapping._metadata = self.decode(node["metadata"], depth)
        return mapping

    def _tensor(self, node: dict[str, Any]) -> Tensor:
        if node["array"] in self.tensors:
            return self.tensors[node["array"]]
        value, order = from_host_as(self._array(node), DTYPES[node["dtype"]]), node["order"]
        if sorted(order) != list(range(value.spec.ndim)):
            raise ValueError(f"{order} is not an order of {value.spec.ndim} dimensions")
        place = devices.device(node["device"])
        if place.type == "cuda" and (place.index or 0) < devices.gpu_count():
            value = value.moved_to(devices.resolve(place))
        tensor = wrap(value, layout_of(value.spec, packed_strides(value.spec.shape, order)))
        tensor.requires_grad_(node["requires_grad"])
        if node["array"] is not None:
            self.tensors[node["array"]] = tensor
        return tensor

    def _array(self, node: dict[str, Any]) -> Array:
        dtype, shape = DTYPES[node["dtype"]]._numpy, tuple(node["shape"])
        if node["array"] is None:
            return np.empty(0, dtype).reshape(shape)
        array = self.arrays[node["array"]]
        if (array.dtype, array.shape) != (stored_as(dtype), shape):
            raise ValueError(f"array {node['array']} should be {dtype} {shape}, but is {array.dtype} {array.shape}")
        return array.view(dtype)

"""Messages between a DataLoader and a worker: a pickle, then the arrays in it, over a socket."""

from __future__ import annotations

import copy
import io
import pickle
import socket
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow, on_host, wrap
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import from_host_as
from clorch._utils import _get_obj_state

Message = list[bytes]


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor):
            return NotImplemented
        if not obj.is_leaf:
            raise RuntimeError("A tensor with a history cannot leave a DataLoader worker. Return its detach() instead")
        if (
            type(obj) is Tensor
            and obj.is_cpu
            and obj.is_contiguous()
            and not (obj.requires_grad or _get_obj_state(obj))
        ):
            return _received, (np.ascontiguousarray(on_host(obj)).reshape(-1).view(np.uint8), obj.dtype, obj.shape)
        # A view must not bring the whole data set along.
        if not is_hollow(obj) and obj.nbytes < obj.untyped_storage().nbytes():
            window, obj = obj.detach().clone(), copy.copy(obj)
            obj.data = window
        return obj.__reduce_ex__(5)


def _received(data: np.ndarray[Any, Any], dtype: dtypes.dtype, shape: tuple[int, ...]) -> Tensor:
    return wrap(from_host_as(data.view(dtype._numpy).reshape(shape), dtype))


def encode(content: Any) -> Message:
    """A snapshot of `content`, which the data set is then free to overwrite."""
    head, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(head, 5, buffer_callback=buffers.append).dump(content)
    return [head.getvalue(), *(bytes(buffer.raw()) for buffer in buffers)]


def decode(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def send(channel: socket.socket, message: Message) -> None:
    sizes = np.array([len(message), *map(len, message)], np.int64)
    channel.sendall(sizes.tobytes() + message[0])
    for part in message[1:]:
        channel.sendall(part)


def receive(channel: socket.socket) -> list[Any]:
    """The parts of the next message. Raises EOFError if the other side has gone."""
    count = _read(channel, 8).view(np.int64).item()
    return [_read(channel, size) for size in _read(channel, 8 * count).view(np.int64).tolist()]


def _read(channel: socket.socket, size: int) -> np.ndarray[Any, Any]:
    data = np.empty(size, np.uint8)
    rest = data.data
    while rest:
        filled = channel.recv_into(rest)
        if not filled:
            raise EOFError
        rest = rest[filled:]
    return data

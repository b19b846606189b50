"""Tensors from JAX arrays, and back. A buffer that both sides have seen is marked as lent, so it is never donated."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture
from clorch._runtime.system import backends
from clorch._runtime.system.deferred import jax


def device_of(array: jax.Array) -> devices.device:
    place, *others = array.devices()
    if others:
        raise ValueError("A tensor lives on one device, but this array is sharded. Gather it with jax.device_put")
    is_simulated = backends.simulated_count() and place in devices.gpus() and place != devices.jax_device(devices.CPU)
    if place.platform == "cpu" and not is_simulated:
        return devices.CPU
    if place not in devices.gpus():
        raise RuntimeError(f"clorch has no device for {place}. Move the array to the CPU with jax.device_put")
    return devices.resolve(devices.gpus().index(place) if backends.own_index is None else backends.own_index)


def from_jax(array: jax.Array, /) -> Tensor:
    """A tensor that starts with the buffer of `array`. Writing to the tensor leaves the array as it is."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError("from_jax() needs an array with data, so it cannot be used under jax.jit, grad or vmap")
    if not isinstance(array, jax.Array):
        raise TypeError(f"expected jax.Array (got {type(array).__name__})")
    if array.is_deleted():
        raise RuntimeError("from_jax(): the array has been deleted or donated")
    spec = spec_of(array.shape, dtypes.of(array), device_of(array))
    sharding = jax.sharding.SingleDeviceSharding(devices.jax_device(spec.device))
    with jax.enable_x64(True):
        if array.weak_type:
            array = jax.lax.convert_element_type(array, array.dtype)
        if array.sharding != sharding:
            array = jax.device_put(array, sharding)
    value = Value(spec, array)
    value.lent = True
    return wrap(value)


def to_jax(self: Tensor) -> Any:
    """The present elements as a `jax.Array`, which later writes leave alone. It carries no gradient."""
    value = value_of(self)
    if value.data is None and capture.purity() is not None:  # Libraries call this just to see if JAX is tracing.
        raise RuntimeError("A tensor has no array while its model is being made a pure function. Use call_jax")
    data = value.array()
    if isinstance(data, jax.Array):
        value.lent = True
        return data
    with jax.enable_x64(True):
        # JAX may adopt host memory, and a storage may write to its own in place.
        return jax.device_put(np.array(data), devices.jax_device(self.device))


to_jax.__name__ = to_jax.__qualname__ = "jax"
Tensor.jax = to_jax  # type: ignore[attr-defined]

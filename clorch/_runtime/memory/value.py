"""A value: an immutable array that may not have been computed yet."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.bounds import Bounds
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.padded import Padded
from clorch._runtime.system.deferred import jax

_RECURRING_LAUNCHES = 3
_LARGE_BYTES, _XLA_ALIGNMENT = 1 << 18, 64
# Integers up to this many stay on the host when they move to a GPU, so that indices can be checked at the call.
MOST_KEPT_ON_HOST = 1 << 18

# Called before an accelerator's data is handed out. They raise if the program that wrote it has failed.
before_reading: list[Callable[[], None]] = []
# The values whose arrays XLA fills in the background, and so may yet fail to.
from_xla: set[weakref.ref[Value]] = set()
_forget, _ndarray = from_xla.discard, np.ndarray


class Value:
    """Either `data` is a NumPy array, a JAX array or a `Padded` one, or `source.run()` makes it one or raises."""

    __slots__ = (
        *("__weakref__", "bounds", "data", "is_spread", "launches", "lent"),
        *("replaces", "slot", "source", "spec", "uploaded"),
    )

    def __init__(self, spec: Spec, data: Any, source: Any = None, slot: int | None = None) -> None:
        self._begin(spec, source, slot)
        if data is not None:
            self.hold(data)

    def _begin(self, spec: Spec, source: Any, slot: int | None) -> None:
        # `slot` is its place among its segment's results, and None if it never was pending.
        self.spec, self.source, self.slot = spec, source, slot
        self.data: Any = None
        # For a pending value written over a computed one: that one's place among the segment's inputs.
        self.replaces: int | None = None
        self.bounds: Bounds | None = None  # Set when a check first asks for them.
        self.uploaded: Any = None
        self.launches = 0
        self.lent = False  # Code outside clorch has seen the buffer, so it is never donated.
        self.is_spread = False

    def hold(self, data: Any) -> None:
        """An array that is larger than the spec says is padded."""
        if type(data) is _ndarray:
            self.data = data
        else:
            is_padded = self.spec.device is not devices.CPU and data.shape != self.spec.shape
            self.data = Padded(data, self.spec.shape) if is_padded else data
            self.is_spread = type(getattr(data, "sharding", None)) is jax.sharding.NamedSharding
            from_xla.add(weakref.ref(self, _forget))

    def array(self) -> Any:
        if type(self.computed()) is Padded:
            self.data = self.data.exact()
        return self.data

    def computed(self) -> Any:
        """Its `data`."""
        source = self.source
        while self.data is None:
            source.run()
            source = self.source
        if before_reading and self.spec.device is not devices.CPU and type(self.data) is not _ndarray:
            for wait in tuple(before_reading):
                wait()
        return self.data

    def numpy(self) -> np.ndarray[Any, Any]:
        """The data on the host. It may be shared with other values, so never write to it."""
        array = self.computed()
        try:
            return array if type(array) is _ndarray else np.asarray(exhaustion.filled(array))
        except exhaustion.SUSPECTS as error:
            raise exhaustion.after_reading(array, error) from None

    def for_launch(self) -> Any:
        """The array for an executable.

        XLA takes in one of NumPy's at each launch, so one that recurs is converted. A large one that XLA would have to
        copy is converted at once, or a launch would hold two copies of all the weights.
        """
        if type(self.data) is _ndarray and self.spec.size > 1:
            self.launches += 1
            is_large = self.spec.nbytes >= _LARGE_BYTES and self.spec.device is devices.CPU
            if self.launches >= _RECURRING_LAUNCHES or (is_large and not _suits_xla(self.data)):
                return self._uploaded(is_large)
        return self.data

    def _uploaded(self, is_large: bool) -> Any:
        if self.spec.device is devices.CPU:
            self.data = exhaustion.filled(copied_to(devices.CPU, self.data, may_alias=self.lent or is_large))
            return self.data
        if self.uploaded is None:  # The host's copy stays, for checks.
            self.uploaded = copied_to(self.spec.device, self.data)
        return self.uploaded

    def moved_to(self, device: devices.device) -> Value:
        spec = spec_of(self.spec.shape, self.spec.dtype, device)
        if device is devices.META:
            return without_data(spec)
        if hasattr(self.source, "moved"):  # A capture has no data to move.
            moved: Value = self.source.moved(self, device)
            return moved
        if device is devices.CPU:
            return Value(spec, self.numpy())
        is_on_host = type(self.computed()) is _ndarray or self.spec.device is devices.CPU
        if is_on_host and spec.dtype._category <= dtypes.INTEGRAL and spec.size <= MOST_KEPT_ON_HOST:
            return Value(spec, np.array(self.numpy()))
        return Value(spec, copied_to(device, self.data.buffer if type(self.data) is Padded else self.data))


def _suits_xla(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.c_contiguous and array.ctypes.data % _XLA_ALIGNMENT == 0


def copied_to(device: devices.device, array: Any, may_alias: bool = False) -> Any:
    try:
        with jax.enable_x64(True):
            return jax.device_put(array, devices.jax_device(device), may_alias=may_alias)
    except exhaustion.SUSPECTS as error:
        raise exhaustion.after_reading(array, error) from None


class StandIn:
    """The source of a value that a kernel cannot take as it is."""

    def replacement(self) -> Value:
        raise NotImplementedError


class Absent:
    """The source of a value that can never be computed."""

    def __init__(self, error: type[Exception], message: str) -> None:
        self.error, self.message = error, message

    def run(self) -> None:
        raise self.error(self.message)


class Batch:
    """The source of a value under `vmap`: `whole` has one leading dimension for each level, oldest first."""

    def __init__(self, levels: tuple[Any, ...], whole: Value) -> None:
        self.levels, self.whole = levels, whole

    def run(self) -> None:
        raise RuntimeError(
            "vmap: this tensor holds one value for each example, so it cannot be read. That rules out item(), control "
            "flow that depends on data, and ops whose shape does, such as nonzero"
        )


def levels_of(operand: Any) -> tuple[Any, ...]:
    value = as_value(operand)
    return value.source.levels if value is not None and type(value.source) is Batch else ()


def pending(spec: Spec, source: Any, slot: int | None) -> Value:
    """A value with no data yet, which compiled code makes with no call through Python."""
    value = Value.__new__(Value)
    value._begin(spec, source, slot)
    return value


def as_value(operand: Any) -> Value | None:
    """A kernel's operand is a value or a number."""
    return operand if type(operand) is Value else None


_META = Absent(NotImplementedError, "A meta tensor has no data to copy or read")


def without_data(spec: Spec) -> Value:
    return Value(spec, None, _META)


def from_host_as(array: np.ndarray[Any, Any], dtype: dtypes.dtype) -> Value:
    """As `from_host`, for a dtype that the array's own may not tell, such as complex32."""
    return Value(spec_of(array.shape, dtype, devices.CPU), array)


def from_host(array: np.ndarray[Any, Any]) -> Value:
    """A CPU value that takes over `array`, which nobody may write to afterwards."""
    return Value(spec_of(array.shape, dtypes.of(array), devices.CPU), array)

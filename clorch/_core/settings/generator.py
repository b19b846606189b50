"""The Generator class, and each device's default generator."""

from __future__ import annotations

import functools
import operator
import secrets
from typing import Any, Self

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, wrap
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.memory.value import from_host
from clorch._runtime.random.streams import Counter, Twister
from clorch._runtime.record import capture

_DEFAULT_SEED = 67280421310721


class Generator:
    """A source of random numbers. On the CPU it gives PyTorch's numbers, and its states are PyTorch's."""

    __module__ = "clorch"

    def __init__(self, device: devices.DeviceLike = "cpu") -> None:
        self._device = devices.device(device)
        if self._device.type not in ("cpu", "cuda"):
            raise RuntimeError(f"Device type {self._device.type} is not supported for torch.Generator()")
        if self._device.type == "cuda" and not devices.gpu_count():
            raise RuntimeError("Cannot make a CUDA generator: JAX finds no GPU")
        self._stream = (Twister if self._device.type == "cpu" else Counter)(_DEFAULT_SEED)

    @property
    def device(self) -> devices.device:
        return self._device

    def manual_seed(self, seed: int) -> Self:
        capture.on_host(functools.partial(self._stream.reseed, _unsigned(seed, "manual_seed")))
        return self

    def seed(self) -> int:
        """Seed from the operating system's entropy, and return the seed."""
        return self.manual_seed(secrets.randbits(64)).initial_seed()

    def initial_seed(self) -> int:
        return self._stream.seed

    def get_state(self) -> Tensor:
        capture.refuse("reads a generator's state. Do that outside the function")
        return wrap(from_host(np.frombuffer(self._stream.state(), np.uint8).copy()))

    def set_state(self, new_state: Tensor) -> Self:
        if not (isinstance(new_state, Tensor) and new_state.dtype is dtypes.uint8 and new_state.is_cpu):
            raise TypeError("A generator's state is a uint8 CPU tensor, as get_state() returns it")
        if not new_state.is_contiguous():
            raise RuntimeError("RNG state must be contiguous")
        capture.on_host(functools.partial(self._stream.restore, on_host(new_state).tobytes()))
        return self

    def clone_state(self) -> Generator:
        """A generator that starts from this one's state and goes on by itself."""
        return Generator(self._device).set_state(self.get_state())

    def get_offset(self) -> int:
        return self._counter("an offset").offset

    def set_offset(self, offset: int) -> Self:
        counter, offset = self._counter("an offset"), _unsigned(offset, "set_offset")
        if offset % Counter.STEP:
            raise RuntimeError(f"The offset {offset} is not divisible by {Counter.STEP}")
        counter.offset = offset
        return self

    def graphsafe_get_state(self) -> Generator:
        """A generator that shares this one's state."""
        self._counter("a graph-safe state")
        return Generator(self._device).graphsafe_set_state(self)

    def graphsafe_set_state(self, state: Generator) -> Self:
        self._counter("a graph-safe state")
        self._stream = state._counter("a graph-safe state")
        return self

    def _counter(self, feature: str) -> Counter:
        if not isinstance(self._stream, Counter):
            raise NotImplementedError(f"A CPU generator does not have {feature}")
        return self._stream

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._device,), (self.initial_seed(), None, self.get_state())

    def __setstate__(self, state: tuple[int, int | None, Tensor]) -> None:
        # PyTorch pickles the seed and the offset beside the state, which holds both.
        self.set_state(state[2])


def _unsigned(given: Any, name: str) -> int:
    if isinstance(given, bool) or not isinstance(given, int | np.integer):
        raise RuntimeError(f"{name} expected a long, but got {type(given).__name__}")
    if not -(2**63) <= operator.index(given) < 2**64:
        raise ValueError(f"Overflow when unpacking long long: {given} does not fit in 64 bits")
    return operator.index(given) % 2**64


default_generator = Generator()
default_generator.seed()


class _CudaDefaults:
    """The GPUs' default generators. Each is made on first use, so that seeding them all starts no backend."""

    def __init__(self) -> None:
        self._made: dict[int, Generator] = {}
        self._seed = secrets.randbits(64)

    def __getitem__(self, index: int) -> Generator:
        if index not in self._made:
            generator = Generator(devices.resolve(index))
            generator._stream.reseed(self._seed)  # A capture would repeat `manual_seed` at each run.
            self._made.setdefault(index, generator)
        return self._made[index]

    def manual_seed(self, seed: int) -> None:
        self._seed = _unsigned(seed, "manual_seed")
        for generator in self._made.values():
            generator.manual_seed(seed)


cuda_generators = _CudaDefaults()


def default_generators() -> list[Generator]:
    """The CPU's, and those of the GPUs if any is in use."""
    count = devices.gpu_count() if devices.is_accelerator_in_use() else 0
    return [default_generator, *(cuda_generators[index] for index in range(count))]


def stream_for(generator: Generator | None, device: devices.device) -> Twister | Counter:
    """The stream that an op's `generator=` argument means, for a result on `device`."""
    if (purity := capture.purity()) is not None:
        if generator is not None:
            capture.refuse("draws from a generator of its own, where every draw must follow from the key")
        stream: Counter = purity.stream
        return stream
    if generator is None:
        return (default_generator if device.index is None else cuda_generators[device.index])._stream
    if not isinstance(generator, Generator):
        raise TypeError(f"argument 'generator' must be torch.Generator, not {type(generator).__name__}")
    if generator._device.type != device.type and device is not devices.META:
        raise RuntimeError(
            f"The generator is on '{generator._device.type}', but the draw is on "
            f"'{device.type}'. Make the generator on that device"
        )
    return generator._stream

"""Seeding, saving and restoring the default generators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from clorch._core.settings.generator import Generator, cuda_generators, default_generator
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices as _devices

__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
    "thread_safe_generator",
]


def thread_safe_generator() -> Generator | None:
    """None, which stands for the default generator: a DataLoader's workers are processes, and each has its own."""
    return None


def manual_seed(seed: int) -> Generator:
    """Seed every device's default generator, and return the CPU's."""
    cuda_generators.manual_seed(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed every device's default generator from the operating system's entropy, and return the seed."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator, which PyTorch can load too."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[_devices.DeviceLike] | None = None,
    enabled: bool = True,
    _caller: str = "fork_rng",
    _devices_kw: str = "devices",
    device_type: str | None = None,
) -> Iterator[None]:
    """On leaving, put back the default generators of the CPU and of `devices`, which is every GPU unless given."""
    kind = _devices.device(device_type or "cuda").type
    generators = []
    if enabled and kind != "meta":
        generators.append(default_generator)
        if devices is None:
            devices = range(_devices.gpu_count()) if kind == "cuda" else ()
        for given in devices:
            place = _devices.resolve(_devices.device(kind, given) if isinstance(given, int) else given)
            if place.index is not None:
                generators.append(cuda_generators[place.index])
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


__getattr__ = missing_names(__name__)

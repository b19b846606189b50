"""Seeding, saving and restoring the GPUs' default generators. Seeding is harmless where there is no GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from clorch._core.settings.generator import Generator, cuda_generators
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir.devices import DeviceLike
from clorch.cuda._devices import device_count, index_of, is_available

__all__ = [
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


class _DefaultGenerators(Sequence[Generator]):
    def __len__(self) -> int:
        return device_count()

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return tuple(map(_generator, chosen)) if isinstance(chosen, range) else _generator(chosen)


default_generators = _DefaultGenerators()


def _generator(device: DeviceLike | None = None) -> Generator:
    return cuda_generators[index_of(device)]


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator."""
    seed = int(seed)
    if is_available():
        _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    cuda_generators.manual_seed(int(seed))


def seed() -> None:
    """Seed the current GPU's generator from the operating system's entropy."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    return _generator().initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)

"""The states that decide what a sampler or a data set draws next."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clorch._core.settings.generator import Generator, default_generator

Sources = Mapping[str, Any]
States = dict[str, Any]

GLOBAL_SOURCES: Sources = {"torch": default_generator, "python": random, "numpy": np.random}

_GENERATORS = (Generator, random.Random, np.random.Generator, np.random.RandomState)
_WRAPPED = ("batch_sampler", "sampler", "dataset")
_DEEPEST_WRAPPING = 8


def sources_in(owner: Any, path: str = "") -> dict[str, Any]:
    """The generators and epoch numbers held by `owner`, and by the samplers and data sets that it wraps."""
    attributes = getattr(owner, "__dict__", {})
    found = {
        f"{path}.{name}": value
        for name, value in attributes.items()
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
    }
    if type(attributes.get("epoch")) is int and hasattr(type(owner), "set_epoch"):
        found[f"{path}.epoch"] = owner
    for name in _WRAPPED:
        if name in attributes and path.count(".") < _DEEPEST_WRAPPING:
            found |= sources_in(attributes[name], f"{path}.{name}")
    return found


def states_of(sources: Sources) -> States:
    return {name: _state_of(source) for name, source in sources.items()}


def set_states(sources: Sources, states: States) -> None:
    for name, source in sources.items():
        if name in states:
            _set_state(source, states[name])


@contextlib.contextmanager
def preserving(sources: Sources) -> Iterator[None]:
    states = states_of(sources)
    try:
        yield
    finally:
        set_states(sources, states)


def _state_of(source: Any) -> Any:
    if isinstance(source, Generator):
        return source._stream.state()
    if source is random or isinstance(source, random.Random):
        return source.getstate()
    if source is np.random or isinstance(source, np.random.RandomState):
        return source.get_state(legacy=False)
    return source.bit_generator.state if isinstance(source, np.random.Generator) else source.epoch


def _set_state(source: Any, state: Any) -> None:
    if isinstance(source, Generator):
        source._stream.restore(state)
    elif source is random or isinstance(source, random.Random):
        source.setstate(state)
    elif source is np.random or isinstance(source, np.random.RandomState):
        source.set_state(state)
    elif isinstance(source, np.random.Generator):
        source.bit_generator.state = state
    else:
        source.set_epoch(state)

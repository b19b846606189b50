"""The things whose state is saved, and how to load all of them or none."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from clorch._core.settings.generator import cuda_generators
from clorch._runtime.ir import devices
from clorch.compiler._compile import OptimizedModule
from clorch.nn import Module
from clorch.nn.parallel import DataParallel, DistributedDataParallel
from clorch.nn.parameter import is_lazy
from clorch.utils.data import DataLoader
from clorch.utils.data._utils import randomness
from clorch.utils.data._utils.position import Position


class RandomState:
    """The global generators of clorch, Python and NumPy."""

    def state_dict(self) -> dict[str, Any]:
        return randomness.states_of(self._sources())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        randomness.set_states(self._sources(), state)

    def _sources(self) -> randomness.Sources:
        on_gpus = {f"cuda:{index}": cuda_generators[index] for index in range(devices.gpu_count())}
        return {**randomness.GLOBAL_SOURCES, **on_gpus}


def stateful(objects: Mapping[str, Any]) -> dict[str, Any]:
    """The objects, each as something with `state_dict` and `load_state_dict`."""
    if not isinstance(objects, Mapping) or not all(isinstance(name, str) for name in objects):
        raise TypeError("objects must be a dict from names to objects, such as {'model': model}")
    found = {}
    for name, given in objects.items():
        if all(callable(getattr(given, method, None)) for method in ("state_dict", "load_state_dict")):
            found[name] = _unwrapped(given)
        elif isinstance(given, DataLoader):
            found[name] = Position(given)
        else:
            raise TypeError(
                f"'{name}' is a {type(given).__name__}, but must be a DataLoader or have state_dict and load_state_dict"
            )
    return found


def _unwrapped(given: Any) -> Any:
    """A wrapper puts a prefix before the module's keys, and the run that restores them may have none."""
    if type(given) in (DataParallel, DistributedDataParallel):
        return _unwrapped(given.module)
    return _unwrapped(given._orig_mod) if isinstance(given, OptimizedModule) else given


def load_all(loads: Sequence[tuple[str, Any, Any]], undo: contextlib.ExitStack[Any]) -> None:
    """Load each named object's state. Closing `undo` puts all back to how they were."""
    for name, target, state in loads:
        # Copying a tensor takes no memory until one side is written to.
        undo.callback(_put_back, target, copy.deepcopy(target.state_dict()), dict(getattr(target, "__dict__", {})))
        try:
            target.load_state_dict(state)
        except Exception as error:
            error.add_note(f"This happened while restoring {name}")
            raise


def _put_back(target: Any, state: Any, attributes: dict[str, Any]) -> None:
    lazy = [name for name, value in state.items() if is_lazy(value)] if isinstance(target, Module) else []
    for name in lazy:
        del state[name]
    try:
        target.load_state_dict(state, **({"strict": False} if lazy else {}))
    finally:
        if hasattr(target, "__dict__"):  # Loading may have added attributes, or replaced lists that the script holds.
            vars(target).clear()
            vars(target).update(attributes)

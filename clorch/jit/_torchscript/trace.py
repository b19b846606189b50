"""A trace: the Python state that a function found, so that every later call can find the same and change none."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from clorch._core.settings.generator import default_generators
from clorch.jit._settings import places
from clorch.jit._settings.places import Place, is_same
from clorch.jit._settings.search import Search
from clorch.jit._torchscript import reads
from clorch.nn import Module
from clorch.utils.checkpoint._conditions import Conditions

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")
# Held while a place shows its old value, so that no other traced call takes that for the present one.
_exchanging = threading.RLock()


def _places_of(root: Module) -> list[Place]:
    tables = [table for module in root.modules() for table in (vars(module), *map(vars(module).get, _TABLES))]
    return [places.contents("a module", table) for table in tables if table is not None]


class Trace:
    def __init__(self, module: Module | None) -> None:
        """Later calls run on a copy of `module`, so its own attributes need no exchanging."""
        self._module, self._log = module, reads.Log()
        self._conditions = Conditions(with_random_state=False)
        self._read: list[Place] = []
        self._written: list[Place] = []
        self.changes_its_module = False

    def record(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module, self._module = self._module, None
        own, others = [] if module is None else _places_of(module), list[Place]()
        search = Search(lambda other: others.extend(_places_of(other)))
        if module is None:
            search.start_from([function])
        else:
            search.start_within(module)
        with reads.kept_in(self._log, is_recording=True), search.following_calls():
            returned = function(*args, **kwargs)
        found = [place for place in search.places.values() if place.write is not None]
        drawn = [stream for stream in search.streams if stream.has_changed()]
        self._read = [place for place in found if place.is_read and not place.is_length] + others + drawn
        self._written = [place for place in (*found, *others, *drawn) if place.has_changed()]
        self.changes_its_module = any(place.has_changed() for place in own)
        self._tensors, self._generators = search.tensors, search.generators
        return returned

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.as_traced(), self._conditions.restored(), reads.kept_in(self._log, is_recording=False):
            return function(*args, **kwargs)

    @contextlib.contextmanager
    def as_traced(self) -> Iterator[None]:
        with _exchanging:
            stale = [place for place in self._read if place.has_changed()]
            if stale or self._written:
                with _exchanged(stale, self._written):
                    yield
                return
        yield

    def tensor_state(self, module: Module | None) -> list[Any]:
        """What differs after a call that draws random numbers or writes to a tensor."""
        tensors = [*self._tensors, *([] if module is None else [*module.parameters(), *module.buffers()])]
        streams = [generator._stream.state() for generator in (*default_generators(), *self._generators)]
        return [*streams, *(tensor._version for tensor in tensors if not tensor.is_inference())]

    def __deepcopy__(self, memo: dict[int, Any]) -> Trace:
        return self

    def __reduce__(self) -> NoReturn:
        raise RuntimeError("A trace cannot be pickled. Save its state_dict(), or the module that was traced")


@contextlib.contextmanager
def _exchanged(stale: list[Place], written: list[Place]) -> Iterator[None]:
    present = {place: place.read() for place in (*stale, *written)}
    try:
        for place in stale:
            _put(place, place.seen)
        yield
    finally:
        # Any other change is another thread's, and stays. Places overlap, so all are judged before one is put back.
        for place in reversed([place for place in present if place in written or not place.has_changed()]):
            _put(place, present[place])


def _put(place: Place, value: Any) -> None:
    if place.write is not None and not is_same(place.read(), value):
        place.write(value)

"""What a recording depends on besides its tensors: the settings that its Python read, and the attributes of modules."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices
from clorch._runtime.record import capture
from clorch._runtime.record.capture import Capture, Watch
from clorch.backends.mha import get_fastpath_enabled
from clorch.jit._settings.places import Place, is_same
from clorch.jit._settings.search import Search
from clorch.nn.modules import _calling
from clorch.nn.modules.module import Module, register_module_forward_pre_hook
from clorch.nn.parameter import is_lazy
from clorch.optim._capturing import READS_A_RATE, stepped_schedulers

_TABLES = (
    "_parameters",
    "_buffers",
    "_modules",
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
)
_identity = operator.attrgetter("_storage", "_layout", "_offset", "_requires_grad", "_backward_hooks")


class _PlacesWatch(Watch):
    def __init__(self, places: list[Place]) -> None:
        self.places, self.reads = places, [place.read for place in places]
        self.subject, self.seen = "a setting", [place.seen for place in places]

    def holds(self) -> bool:
        found = list(map(operator.call, self.reads))
        for place, now in itertools.compress(
            zip(self.places, found, strict=True), map(operator.is_not, found, self.seen)
        ):
            if not is_same(now, place.seen):
                self.subject = place.subject
                return False
        return True


class _Broken(Watch):
    """For a call that changed what it depends on. A replay would leave that change out."""

    def __init__(self, subject: str) -> None:
        self.subject = subject

    def holds(self) -> bool:
        return False


def call_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and have the present capture watch whatever it may have read."""
    recording = capture.current()
    assert recording is not None
    modules = _Modules(recording)
    search = Search(modules.watch)

    def before_forward(module: Module, args: Any) -> None:
        if capture.current() is recording:
            search.start_from([module])

    recording.watches.append(Watch("the default device, or a hook or switch for all modules", _process_settings))
    search.start_from([*(leaf for leaf in trees.leaves((args, kwargs)) if not isinstance(leaf, Tensor)), function])
    with register_module_forward_pre_hook(before_forward), search.following_calls():
        returned = function(*args, **kwargs)
    _refuse_reading_schedules(recording, search)
    settings = _PlacesWatch([place for place in search.places.values() if place.is_read])
    unwatched = [tensor for tensor in search.tensors if id(tensor) not in modules.tensors]
    changed = [watch.subject for watch in (settings, *modules.attributes) if not watch.holds()]
    changed += [f"the random generator in {place.subject}" for place in search.streams if place.has_changed()]
    recording.watches += [*map(_Broken, changed[:1]), settings, _tensors_watch("a tensor that it names", unwatched)]
    return returned


def _refuse_reading_schedules(recording: Capture, search: Search) -> None:
    """A scheduler steps when the recording is run, so the function would have seen the rate of the step before."""
    for scheduler in stepped_schedulers(recording):
        keys = [(id(vars(scheduler)), "last_epoch")]
        if scheduler.optimizer._can_skip_unread():  # The program's own optimizer reads its rate in any case.
            keys += [(id(group), "lr") for group in scheduler.optimizer.param_groups]
        if any(key in search.places for key in keys):
            raise recording.refusal(READS_A_RATE)


class _Modules:
    def __init__(self, recording: Capture) -> None:
        self.recording = recording
        self.seen: set[Module] = set()
        self.attributes: list[Watch] = []
        self.tensors: set[int] = set()

    def watch(self, root: Module) -> None:
        if root in self.seen:
            return
        modules = [module for module in root.modules() if module not in self.seen]
        self.seen.update(modules)
        tables = [table for module in modules for table in (vars(module), *map(vars(module).get, _TABLES))]
        views = [table.values() for table in tables if table is not None]
        subject = f"an attribute of {type(root).__name__} or of one of its layers"
        tensors = [x for view in views for x in view if isinstance(x, Tensor)]
        self.tensors.update(map(id, tensors))
        self.attributes.append(Watch(subject, lambda: itertools.chain.from_iterable(views)))
        self.recording.watches += [self.attributes[-1], _tensors_watch(subject, tensors)]


def _tensors_watch(subject: str, tensors: list[Tensor]) -> Watch:
    tensors = [tensor for tensor in tensors if not is_lazy(tensor)]
    hooks = [tensor._backward_hooks.values() for tensor in tensors if tensor._backward_hooks is not None]
    return Watch(subject, lambda: itertools.chain(*hooks, itertools.chain.from_iterable(map(_identity, tensors))))


def _process_settings() -> Iterable[Any]:
    return (
        sys.intern(str(devices.selection.defaults[-1])),
        devices.selection.cuda_index,
        get_fastpath_enabled(),
        *_calling._global_forward_pre_hooks.values(),
        *_calling._global_forward_hooks.values(),
        *_calling._global_backward_pre_hooks.values(),
        *_calling._global_backward_hooks.values(),
    )

"""The hot executor: a whole program as one XLA executable."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._runtime.execute import cache, compiler, disk, relaying, spreading, xla_threads
from clorch._runtime.execute.lowering import Lowering
from clorch._runtime.ir import devices, numerics
from clorch._runtime.ir.program import Program
from clorch._runtime.memory import exhaustion
from clorch._runtime.observe import timeline
from clorch._runtime.system import interrupts, malloc, thread_count, tuning
from clorch._runtime.system.deferred import jax

# For a program that allocates less, asking whether there is room would take a noticeable part of its run.
_LARGE_BYTES = 1 << 20
# A shorter program takes little memory to compile.
_FEW_STEPS = 64
_AS_IT_IS = contextlib.nullcontext()

Key = tuple[Program, numerics.Numerics, spreading.Placement | None]

# A lock for each program that some thread is building.
_building: dict[Any, threading.RLock] = {}
# For each thread and device, a result of the latest launch.
_in_flight: dict[tuple[int, devices.device], Any] = {}


class Executable:
    """A compiled program. Its scalars travel in one array for each dtype, so they can change freely."""

    def __init__(self, program: Program, settings: numerics.Numerics, placement: spreading.Placement | None) -> None:
        self.program, self.settings, self.key = program, settings, (program, settings, placement)
        self.placement = placement
        self.device: devices.device = program.steps[0][0].device
        self.lowering = Lowering(program, settings)
        self.has_run = False
        self.target = devices.jax_device(self.device)
        self.is_on_cpu = self.target.platform == "cpu"
        if self.is_on_cpu:
            xla_threads.prepare()
        members = (self.target,) if placement is None else placement.devices
        self.device_count, self.is_claimed = len(members), False
        start = time.perf_counter()
        name = None if placement is not None else compiler.name_of(program, self.target, settings)
        counts = len(self.lowering.specs), len(program.outputs) + self.is_on_cpu
        with disk.one_rank_at_a_time(name):
            made = None if name is None else compiler.load(name, *counts, members)
            if made is None:
                made, compiling = spreading.with_fallback(lambda: self._compiled(members, name))
        self.compiled, self.nbytes, was_stored = made
        timeline.report("load" if was_stored else "compile", program, start if was_stored else compiling)
        self.seconds = time.perf_counter() - start
        self.allocated_bytes = _allocated_bytes(self.compiled)

    def _compiled(self, members: Sequence[Any], name: str | None) -> tuple[compiler.Made, float]:
        """And the time at which tracing ended."""
        with timeline.span("trace", self.program):
            if self.placement is None:
                lowered = self.lowering.lowered(self.target)
            else:
                lowered = self.lowering.lowered_for_several(self.placement, self.is_on_cpu)
        start = time.perf_counter()
        return compiler.compile(lowered, members, self.settings, name), start

    def launch(
        self, inputs: Sequence[Any], scalars: Sequence[Any], delivered: list[Any], may_donate: bool = True
    ) -> None:
        """Start a run, and append the list of its results to `delivered`, where a Ctrl-C cannot lose them."""
        arguments = self.lowering.arguments(inputs, scalars)
        lane = (threading.get_ident(), self.device)
        # Waiting for the previous run lets recording overlap execution, yet keeps one run's memory in use at a time.
        # A GPU's runs share memory by taking turns on one stream, and it would stand idle during the launch.
        if self.target.platform != "gpu":
            _wait_for(lane)
        is_sure_to_fit = self._has_room() and self.has_run if self.device is devices.CPU else self._made_room(lane)
        with jax.enable_x64(True):
            if not (is_sure_to_fit and may_donate):
                self._run_on_copies(arguments, delivered)
            elif timeline.listener is None:
                self._run_donating(arguments, delivered)
            else:
                with timeline.span("run", self.program):
                    self._run_donating(arguments, delivered)
                    _in_flight[lane] = delivered[-1][-1]
                    _wait_for(lane)
        cache.counters.hits += self.has_run  # The first run was counted when the program was compiled or loaded.
        self.has_run = True
        _in_flight[lane] = delivered[-1][-1]

    def _has_room(self) -> bool:
        if self.allocated_bytes < _LARGE_BYTES:
            return True
        on_host = self.device is devices.CPU
        return (
            exhaustion.host_has_room(self.allocated_bytes)
            if on_host
            else exhaustion.has_room(self.target, self.allocated_bytes)
        )

    def _made_room(self, lane: tuple[int, devices.device]) -> bool:
        """An accelerator says what it has left, and a trial on copies of the state would need far more."""
        if not self._has_room():
            _wait_for(lane)  # Earlier runs may still hold buffers.
            if not self._has_room():
                raise MemoryError(f"a program needs {self.allocated_bytes:,} bytes more on {self.device}")
        return True

    def _run_donating(self, arguments: list[Any], delivered: list[Any]) -> None:
        """The inputs are gone once the run has begun, and its results return through JAX's Python frames."""
        interrupts.run_whole(lambda: self._start(arguments, delivered))

    def _run_on_copies(self, arguments: list[Any], delivered: list[Any]) -> None:
        """For a run that may not fit in memory: it fails now or not at all, and leaves its inputs as they were."""
        donated = len(self.program.donated)
        started: list[Any] = []
        with timeline.span("run", self.program):
            copies = jax.block_until_ready([_spare_copy(array) for array in arguments[:donated]])
            self._start([*copies, *arguments[donated:]], started)
            delivered += jax.block_until_ready(started)

    def _start(self, arguments: list[Any], delivered: list[Any]) -> None:
        if self.placement is not None:
            arguments = self.placement.placed(arguments, self.lowering.order)
        if self.is_on_cpu:
            with malloc.reusing(self.allocated_bytes) if self.allocated_bytes > malloc.SMALL_BYTES else _AS_IT_IS:
                xla_threads.launch(self.compiled, arguments, delivered, self.device_count)
        else:
            delivered.append(self.compiled(*arguments))


def _allocated_bytes(compiled: Any) -> int:
    """What a run needs besides its inputs, or 0 if the backend does not say."""
    analysis = compiled.memory_analysis()
    if analysis is None:
        return 0
    return int(analysis.temp_size_in_bytes + analysis.output_size_in_bytes - analysis.alias_size_in_bytes)


def _spare_copy(array: Any) -> Any:
    return jax.device_put(array, may_alias=False) if isinstance(array, jax.Array) else array


def key_for(program: Program, placement: spreading.Placement | None = None) -> Key:
    on_cpu = numerics.EXACT_ON_ONE_THREAD if thread_count.for_xla() == 1 else numerics.EXACT
    return program, on_cpu if program.steps[0][0].device is devices.CPU else numerics.on_accelerators, placement


def prepare(program: Program, placement: spreading.Placement | None = None) -> relaying.Launchable:
    """For a run."""
    tuning.require_usable_backend()
    return _claimed(program, None) if placement is None else relaying.Relay(program, placement, _claimed)


def _claimed(program: Program, placement: spreading.Placement | None) -> Executable:
    """The first run is charged with making the executable, whichever thread did that."""
    executable = executable_for(key_for(program, placement))
    if not executable.is_claimed:
        executable.is_claimed, (programs, seconds) = True, cache.prepared.so_far
        cache.prepared.so_far = (programs + 1, seconds + executable.seconds)
    return executable


def executable_for(key: Key) -> Executable:
    executable: Executable | None = cache.recall(key)
    if executable is not None:
        return executable
    try:
        with _building.setdefault(key, threading.RLock()):
            return cache.recall(key) or _built(*key)
    finally:
        _building.pop(key, None)


def _built(program: Program, settings: numerics.Numerics, placement: spreading.Placement | None) -> Executable:
    is_small = len(program.steps) < _FEW_STEPS and sum(step[0].elements for step in program.steps) < _LARGE_BYTES
    with _AS_IT_IS if is_small else malloc.handing_back():
        executable = Executable(program, settings, placement)
    cache.remember(executable)
    return executable


def run(program: Program, inputs: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    delivered: list[list[Any]] = []
    placement = spreading.placement_of(program, inputs)
    prepare(program, placement).launch(inputs, scalars, delivered)
    return delivered[0]


def wait() -> None:
    """Block until everything that was launched has finished."""
    for lane in list(_in_flight):
        _wait_for(lane)


def progress(device: devices.device, threads: Iterable[int]) -> Callable[[bool], bool]:
    """A function that says whether the threads' launches so far have finished. Given True, it waits for them."""
    lanes = [(thread, device) for thread in threads]
    latest = {lane: weakref.ref(result) for lane in lanes if (result := _in_flight.get(lane)) is not None}

    def has_finished(waits: bool) -> bool:
        for lane, launched in list(latest.items()):
            result = launched()
            if result is None or result.is_deleted():  # A later launch has taken its place, and ends after it.
                result = _in_flight.get(lane)
            if result is None:
                continue
            if not (waits or result.is_deleted() or result.is_ready()):
                return False
            _wait_for(lane, result)
        latest.clear()
        return True

    return has_finished


def _wait_for(lane: tuple[int, devices.device], earlier_result: Any = None) -> None:
    result = _in_flight.get(lane) if earlier_result is None else earlier_result
    if result is None:
        return
    try:
        result.block_until_ready()
    except (RuntimeError, ValueError) as error:
        if not result.is_deleted():  # Otherwise it was donated to another thread's run.
            _in_flight.pop(lane, None)
            raise exhaustion.arrived_late(error) from None
    if _in_flight.get(lane) is result:
        _in_flight.pop(lane, None)


def forget_thread(thread: int) -> None:
    """It has ended, so nothing will replace its latest results. Those that are still running must be waited for."""
    for lane, result in list(_in_flight.items()):
        if lane[0] == thread and (result.is_deleted() or result.is_ready()):
            _in_flight.pop(lane, None)


def forget_failed_launches() -> None:
    """Their failure is being reported, and must not be again."""
    for lane, result in list(_in_flight.items()):
        if exhaustion.is_unusable(result):
            _in_flight.pop(lane, None)

"""`python -m benchmarks.recording`: the time for each op on tensors too small to matter, beside PyTorch's.

For PyTorch it is all of the work. For clorch it is the recording, or all of the work of an op that runs at once.
"""

from __future__ import annotations

import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.running import print_heading, print_row

LAYERS, STEPS, CALLS = 25, 400, 100

# A layer takes the library, the activations and a weight.
Layer = Callable[[Any, Any, Any], Any]
# For ever, the microseconds for each op in each part of one round.
Rounds = Iterator[dict[str, float]]


def _arithmetic(torch: Any, x: Any, weight: Any) -> Any:
    return x + torch.tanh(torch.nn.functional.linear(x, weight)) * 0.5


def _mix(torch: Any, x: Any, weight: Any) -> Any:
    return torch.tanh(torch.nn.functional.linear(x[:, :4], weight)).view(2, 8).view(4, 4).t()


def _checked(torch: Any) -> Layer:
    rows = torch.tensor([3, 0, 2, 1])
    columns = rows.expand(4, 4).contiguous()
    return lambda torch, x, weight: x.gather(1, columns) * torch.nn.functional.embedding(rows, weight)


def training(torch: Any, layer: Layer, ops: int) -> Rounds:
    weights = [torch.full((4, 4), 0.1, requires_grad=True) for _ in range(LAYERS)]
    optimizer, scale = torch.optim.SGD(weights), 1e6 / (LAYERS * ops)
    while True:
        optimizer.zero_grad()
        x = torch.ones(4, 4)
        start = time.perf_counter()
        for weight in weights:
            x = layer(torch, x, weight)
        middle = time.perf_counter()
        x.backward(x.detach())
        end = time.perf_counter()
        optimizer.step()
        x.tolist()
        yield {"forward": (middle - start) * scale, "backward": (end - middle) * scale}


def at_once(torch: Any) -> Rounds:
    x, row, source, index = torch.zeros(CALLS, 8), torch.ones(8), torch.ones(3), torch.tensor([1, 5, 1])
    calls: dict[str, Callable[[int], Any]] = {
        "`a + b`": lambda i: row + row,
        "`x[i].add_(...)`": lambda i: x[i].add_(row),
        "`x[i].index_add_(...)`": lambda i: x[i].index_add_(0, index, source),
    }
    while True:
        yield {name: _microseconds(call, range(CALLS)) for name, call in calls.items()}


def new_shapes(torch: Any) -> Rounds:
    """Each call has a size that no earlier one had."""
    functional = torch.nn.functional
    row, weight, filters = (torch.ones(shape, requires_grad=True) for shape in [(4,), (5, 4), (2, 1, 1, 1)])
    calls: dict[str, Callable[[Any], Any]] = {
        "`mul`": lambda x: x * row,
        "`linear`": lambda x: functional.linear(x, weight),
        "`conv2d`": lambda x: functional.conv2d(x, filters),
    }
    for size in range(1, sys.maxsize, 10):
        operands = [torch.ones(1, 1, rows, 4) for rows in range(size, size + 10)]
        yield {name: _microseconds(call, operands) for name, call in calls.items()}


def _microseconds(call: Callable[[Any], Any], arguments: Any) -> float:
    start = time.perf_counter()
    for argument in arguments:
        call(argument)
    return (time.perf_counter() - start) * 1e6 / len(arguments)


JOBS: dict[str, tuple[Callable[[Any], Rounds], int]] = {
    "Arithmetic": (lambda torch: training(torch, _arithmetic, 4), STEPS),
    "Indexing, `linear`, `tanh` and views": (lambda torch: training(torch, _mix, 6), STEPS),
    "Ops with checks": (lambda torch: training(torch, _checked(torch), 3), STEPS),
    "At once": (at_once, STEPS),
    "A new shape": (new_shapes, 30),
}


def main() -> None:
    libraries = [importlib.import_module(name) for name in ("torch", "clorch")]
    print_heading(["Ops", "PyTorch", "clorch", "Ratio"])
    for job, (rounds_of, count) in JOBS.items():
        # The libraries take turns, so that a change in the machine's speed reaches both.
        running = [rounds_of(library) for library in libraries]
        rounds: list[list[dict[str, float]]] = [[], []]
        for _ in range(count // 10):
            for found, each in zip(rounds, running, strict=True):
                found += [next(each) for _ in range(10)]
        for part in rounds[0][0]:
            theirs, ours = (statistics.median(each[part] for each in found) for found in rounds)
            print_row(f"{job}, {part}", f"{theirs:.1f} µs", f"{ours:.1f} µs", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()

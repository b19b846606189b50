"""Runs one seeded program on PyTorch and on the compiled loops, with operands that lie in memory in many ways."""

import contextlib
import math
import os
import random

import numpy as np
import pytest
import torch

import clorch
from clorch._runtime.loops.library import loops

DEFAULT_PROGRAMS = 40
PROGRAMS = int(os.environ.get("CLORCH_TEST_PROGRAMS", DEFAULT_PROGRAMS))
# As a share of a result's largest element.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "bfloat16": 2**-7}
SPECIALS = (0.0, -0.0, math.nan, math.inf, -math.inf, 1e-45, -1e-40, 1.0, -2.5, 3e38, -3e38)

needs_loops = pytest.mark.skipif(loops is None, reason="no compiled loops are in use")


def seeds(count=9):
    """That many by default, and more or fewer in proportion to `PROGRAMS`."""
    return pytest.mark.parametrize("seed", range(math.ceil(count * PROGRAMS / DEFAULT_PROGRAMS)))


@contextlib.contextmanager
def threads(count):
    earlier = clorch.get_num_threads()
    clorch.set_num_threads(count)
    try:
        yield
    finally:
        clorch.set_num_threads(earlier)


@contextlib.contextmanager
def calls_of(names):
    """Gives the set of those loops that have been called."""
    called = set()

    def noting(name, loop):
        return lambda *arguments: (called.add(name), loop(*arguments))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(loops, name, noting(name, getattr(loops, name)))
        yield called


class Trial(random.Random):
    """A program's library and its choices. With `is_exact`, operands are rounded to the dtype and held in float64."""

    def __init__(self, lib, seed, dtype="float32", is_exact=False):
        super().__init__(seed)
        self.lib, self.F, self.dtype, self.is_exact = lib, lib.nn.functional, dtype, is_exact
        self.numbers, self.leaves, self.expected = np.random.default_rng(seed), [], set()

    def uses(self, *names):
        """The loops that the program must reach."""
        self.expected.update(names)

    def chance(self, probability=0.5):
        return self.random() < probability

    def size(self, *edges):
        """A small size, or one at or beside an edge."""
        return self.choice([1, self.randint(2, 9), *[max(1, edge + self.randint(-1, 1)) for edge in edges]])

    def sizes(self, most, *edges):
        """One for each tuple of edges, whose product is at most `most`."""
        while math.prod(shape := [self.size(*each) for each in edges]) > most:
            pass
        return shape

    def of(self, values, grad=False):
        tensor = self.lib.tensor(np.asarray(values, np.float32)).to(getattr(self.lib, self.dtype))
        tensor = tensor.double() if self.is_exact else tensor
        if grad:
            self.leaves.append(tensor.requires_grad_())
        return tensor

    def normal(self, *shape, scale=1.0, shift=0.0, grad=False):
        return self.of(self.numbers.standard_normal(shape, np.float32) * scale + shift, grad)

    def tensor(self, *shape, expands=True, grad=True, **options):
        """Normal values in a random layout."""
        return self.laid_out(lambda sizes: self.normal(*sizes, grad=grad, **options), shape, expands)

    def laid_out(self, make, shape, expands=True):
        rank, kind = len(shape), self.choice(["plain", "plain", "permuted", "last", "sliced", "flipped", "expanded"])
        if not rank or kind == "plain" or (kind == "expanded" and not expands):
            return make(shape)
        axis = self.randrange(rank)
        if kind == "flipped":  # NumPy gives the loops a negative stride.
            return make(shape).flip(axis)
        if kind == "expanded":
            return make([1 if dim == axis else size for dim, size in enumerate(shape)]).expand(*shape)
        if kind == "sliced":
            step = self.choice([1, 2])
            whole = make([size * step + 3 if dim == axis else size for dim, size in enumerate(shape)])
            return whole[(slice(None),) * axis + (slice(1, 1 + shape[axis] * step, step),)]
        order = [0, *range(2, rank), 1] if kind == "last" and rank > 2 else self.sample(range(rank), rank)
        return make([shape[dim] for dim in order]).permute(np.argsort(order).tolist())

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        return [1 if self.chance(0.3) else size for size in shape[self.choice([0, 0, self.randint(0, len(shape))]) :]]

    def run(self, program):
        """The results, and the gradients of a weighted sum of them, as float64 arrays."""
        self.lib.manual_seed(0)
        results = program(self)
        results = list(results) if isinstance(results, tuple | list) else [results]
        outputs = [each for each in results if each.requires_grad]
        if outputs:
            weights = [self.tensor(*each.shape, grad=False) for each in outputs]
            wanted = [leaf for leaf in self.leaves if self.chance(0.85)] or self.leaves
            results += self.lib.autograd.grad(outputs, wanted, weights, materialize_grads=True)
        return [as_array(each) for each in results]


def as_array(tensor):
    return np.array(tensor.detach().double().numpy())


def _largest(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def check(program, seed, dtype="float32", executor="cold", thread_counts=(2, 1, 5)):
    """It is about as near to float64 as PyTorch is, reaches its loops, and has the same bits on any thread count."""
    exact, theirs = (Trial(torch, seed, dtype, is_exact).run(program) for is_exact in (True, False))
    is_looped = loops is not None and executor == "cold" and dtype != "float64"
    plan = Trial(clorch, seed, dtype)
    with clorch.executor(executor), calls_of(_LOOP_NAMES if is_looped else ()) as called, threads(thread_counts[0]):
        ours = plan.run(program)
    assert len(ours) == len(exact)
    for index, (own, wanted, other) in enumerate(zip(ours, exact, theirs, strict=True)):
        assert own.shape == wanted.shape, f"result {index}"
        with np.errstate(invalid="ignore"):
            allowed = TOLERANCES[dtype] * max(1, _largest(wanted)) + 4 * _largest(other - wanted)
            is_near = (abs(own - wanted) <= allowed).all()
        if not is_near:  # This is slower, but takes NaN for NaN and says what differs.
            np.testing.assert_allclose(own, wanted, 0, allowed, err_msg=f"result {index}")
    if not is_looped:
        return
    assert plan.expected <= called
    for count in thread_counts[1:] if plan.expected else ():
        with clorch.executor(executor), threads(count):
            again = Trial(clorch, seed, dtype).run(program)
        assert [each.tobytes() for each in again] == [each.tobytes() for each in ours], f"on {count} threads"


def check_specials(program, dtype="float32", signs=False):
    """NaN and infinities are where PyTorch has them in the same dtype, and so are the signs of zeros if asked."""
    with clorch.executor("cold"):
        ours, theirs = (Trial(lib, 0, dtype).run(program) for lib in (clorch, torch))
    for index, (own, wanted) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = TOLERANCES[dtype]
        np.testing.assert_allclose(own, wanted, tolerance, 0 if signs else tolerance, err_msg=f"result {index}")
        if signs:
            np.testing.assert_array_equal(np.signbit(own[wanted == 0]), np.signbit(wanted[wanted == 0]))


_LOOP_NAMES = [name for name in dir(loops) if not name.startswith("_") and callable(getattr(loops, name))]

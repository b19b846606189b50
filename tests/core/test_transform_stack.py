"""vmap, forward mode, `grad`, captures and Python modes share one stack, and nest in any order."""

import itertools
import threading

import pytest

import clorch
from clorch._runtime.record.threads import this_thread
from tests.oracle import agree, sample


def _doubling_sines(lib):
    class Mode(lib.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return result * 2 if func is lib.sin else result

    return Mode()


def _under_mode(lib, function):
    def call(x):
        with _doubling_sines(lib):
            return function(x)

    return call


# Each maps a function from a tensor to one of the same shape to another such function.
TRANSFORMS = {
    "vmap": lambda lib, f: lambda x: lib.func.vmap(f)(lib.stack([x, x * 0.5])).sum(0),
    "jvp": lambda lib, f: lambda x: lib.func.jvp(f, (x,), (x.cos(),))[1],
    "grad": lambda lib, f: lib.func.grad(lambda x: f(x).square().sum()),
    "mode": _under_mode,
}


def _nested(lib, names):
    function = lambda x: lib.sin(x) * x  # noqa: E731
    for name in names:
        function = TRANSFORMS[name](lib, function)
    return function


@pytest.mark.parametrize("names", list(itertools.permutations(TRANSFORMS)), ids="-".join)
def test_any_order_gives_pytorchs_values(names):
    agree(lambda lib: _nested(lib, names)(sample(lib, 3, dtype="float64")), executors=["cold"])
    assert this_thread().transforms == ()


@pytest.mark.parametrize("depth", range(4))
def test_a_capture_may_stand_anywhere_among_them(depth):
    names, x = ["jvp", "mode", "vmap"], sample(clorch, 3, dtype="float64")
    function = clorch.jit(_nested(clorch, names[:depth]))
    for name in names[depth:]:
        function = TRANSFORMS[name](clorch, function)
    for scale in (1, 2, 3):
        clorch.testing.assert_close(function(x * scale), _nested(clorch, names)(x * scale))
    assert this_thread().transforms == ()


def test_a_captured_function_obeys_the_modes_around_each_call():
    function, x = clorch.jit(lambda x: clorch.sin(x)), clorch.ones(2)
    plain = function(x)
    with _doubling_sines(clorch):
        doubled = function(x)
    assert (doubled.tolist(), function(x).tolist()) == ((plain * 2).tolist(), plain.tolist())


def test_a_level_may_end_before_a_mode_that_began_inside_it():
    def body(lib):
        forward_ad, mode = lib.autograd.forward_ad, _doubling_sines(lib)
        forward_ad.enter_dual_level()
        with mode:
            forward_ad.exit_dual_level()
            inside = lib.sin(lib.ones(2))
        return inside, lib.sin(lib.ones(2))

    agree(body, executors=["cold"])


def test_another_thread_sees_none_of_them():
    seen = []

    def inside(x):
        thread = threading.Thread(target=lambda: seen.append((this_thread().transforms, clorch.sin(clorch.ones(())))))
        thread.start()
        thread.join()
        return x

    function = TRANSFORMS["mode"](clorch, TRANSFORMS["vmap"](clorch, TRANSFORMS["jvp"](clorch, inside)))
    function(clorch.ones(2))
    assert [(stack, round(sine.item(), 3)) for stack, sine in seen] == [((), 0.841)]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_error_takes_a_transform_off_the_stack(name):
    with pytest.raises(ZeroDivisionError):
        TRANSFORMS[name](clorch, lambda x: 1 / 0)(clorch.ones(2))
    assert this_thread().transforms == ()

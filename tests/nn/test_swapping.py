"""`utils.swap_tensors`, and the switches in `__future__` that make modules use it."""

import contextlib
import importlib
import weakref

import pytest

from tests.oracle import agree, fail_alike, sample

COLD = {"executors": ("cold",)}


@contextlib.contextmanager
def switched_on(lib, switch):
    setter = getattr(importlib.import_module(f"{lib.__name__}.__future__"), f"set_{switch}_module_params_on_conversion")
    setter(True)
    try:
        yield
    finally:
        setter(False)


def test_swapped_tensors_exchange_everything_but_their_identity():
    def body(lib):
        first, second = lib.nn.Parameter(sample(lib, 2)), lib.arange(3)
        first.note = "moved"
        (first * 2).sum().backward()
        lib.utils.swap_tensors(first, second)
        (second * 3).sum().backward()
        return first, second, second.grad, second.note, [type(each).__name__ for each in (first, second)], vars(first)

    agree(body, **COLD)


def stale_graph(lib):
    leaf = sample(lib, 2, grad=True)
    result = leaf * 2
    lib.utils.swap_tensors(leaf, lib.ones(2))
    result.sum().backward()


def weakly_held(lib):
    tensor = lib.ones(2)
    held = weakref.ref(tensor)
    lib.utils.swap_tensors(held(), lib.ones(2))


def other_slots(lib):
    slotted = type("Slotted", (lib.Tensor,), {"__slots__": ("a",)})
    lib.utils.swap_tensors(lib.ones(2), lib.ones(2).as_subclass(slotted))


@pytest.mark.parametrize("body", [stale_graph, weakly_held, other_slots])
def test_unsafe_swaps_are_refused(body):
    fail_alike(body, match="swap_tensors")


@pytest.mark.parametrize("switch", ["overwrite", "swap"])
def test_the_switches_decide_what_becomes_of_old_parameters(switch):
    def body(lib):
        layer = lib.nn.Linear(2, 3)
        layer(sample(lib, 2)).sum().backward()
        weight, bias = layer.weight, layer.bias
        with switched_on(lib, switch):
            layer.double()
            converted = layer.weight is weight, weight.dtype, layer.weight.grad.clone()
            layer.load_state_dict({name: each + 1 for name, each in layer.state_dict().items()})
            layer.load_state_dict({"bias": lib.ones(3)}, strict=False, assign=True)
        return converted, layer.bias is bias, layer.weight, layer.bias

    agree(body, **COLD)

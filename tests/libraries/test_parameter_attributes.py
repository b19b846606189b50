"""Libraries rebuild parameters from their `__dict__`, which on PyTorch holds only what Python code has put there."""

import copy
import pickle

from tests.oracle import agree


def test_a_parameter_is_rebuilt_from_its_dict():
    def body(lib):
        old = lib.nn.Parameter(lib.ones(2))
        old.sum().backward()
        keywords = old.__dict__
        keywords["requires_grad"] = False
        return type(old)(old + 1, **keywords), old, old.grad

    agree(body, executors=["cold"])


def test_copying_the_dict_copies_only_attributes():
    def body(lib):
        old, updated, replaced = (lib.nn.Parameter(lib.full([2], number)) for number in (1.0, 2.0, 3.0))
        old.sum().backward()
        old.label, updated.own, replaced.own = "old", 1, 2
        vars(updated).update(vars(old))
        replaced.__dict__ = copy.deepcopy(old.__dict__)
        restored = pickle.loads(pickle.dumps(updated))
        return [(each, each.grad, each.label, dict(vars(each))) for each in (updated, replaced, restored)]

    agree(body, executors=["cold"])

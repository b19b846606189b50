"""DataParallel without a GPU, and the steps that it takes with several."""

import dataclasses
import math
import random

import pytest
import torch

import clorch
from clorch.nn.parallel import _side_effects


def network(lib):
    lib.manual_seed(0)
    return lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4), lib.nn.Linear(4, 2))


@pytest.mark.skipif(clorch.cuda.is_available(), reason="it describes a machine with no GPU")
def test_without_a_gpu_it_only_calls_the_module():
    ours, theirs = (lib.nn.DataParallel(network(lib), [0, 1]) for lib in (clorch, torch))
    assert (repr(ours), list(ours.state_dict()), ours.device_ids) == (repr(theirs), list(theirs.state_dict()), [])
    x = clorch.randn(5, 3)
    assert clorch.equal(ours(input=x), ours.module(x))


def test_replicas_send_their_gradients_to_the_original_and_only_the_first_updates_buffers():
    parallel, places = clorch.nn.parallel, ["cpu", "cpu"]
    model, reference, x = network(clorch), network(clorch), clorch.randn(7, 3)
    outputs = parallel.parallel_apply(parallel.replicate(model, places), parallel.scatter((x,), places))
    parallel.gather([{"y": output, "loss": output.square().sum()} for output in outputs], -1)["loss"].sum().backward()
    reference(x[:4]).square().sum().backward()
    clorch.testing.assert_close(model[1].running_var, reference[1].running_var)
    reference(x[4:]).square().sum().backward()
    clorch.testing.assert_close(*([each.grad for each in net.parameters()] for net in (model, reference)))


@dataclasses.dataclass
class Settings:
    scale: float = 2.0
    history: list = dataclasses.field(default_factory=list)

    def note(self, x):
        self.history.append(x)


class Calling(clorch.nn.Module):
    shared = []  # noqa: RUF012

    def __init__(self, function):
        super().__init__()
        self.function, self.settings, self.layers = function, Settings(), network(clorch)

    def forward(self, x):
        return self.function(self, x)


KEPT, count = {}, 0


def counting_globally(module, x):
    global count
    count += 1


def counting_in_a_closure():
    calls = 0

    def function(module, x):
        nonlocal calls
        calls += 1

    return function


@clorch.no_grad()
def decorated(module, x):
    KEPT["x"] = x


def assigning(module, x):
    module.settings.scale = 3.0


@pytest.mark.parametrize(
    "function",
    [
        lambda module, x: KEPT.update(x=x),
        lambda module, x: [KEPT.update(x=each) for each in x],
        lambda module, x: module.shared.append(x),
        lambda module, x: module.settings.note(x),
        lambda module, x, kept=[]: kept.append(x),
        lambda module, x: print(x.shape),
        lambda module, x: x * random.random(),
        lambda module, x: setattr(Calling, "last", x),
        counting_globally,
        counting_in_a_closure(),
        decorated,
        assigning,
    ],
)
def test_one_call_does_not_stand_for_replicas_with_side_effects(function):
    assert not _side_effects.has_none(clorch.nn.Sequential(Calling(function)), [])


def test_one_call_stands_for_replicas_that_only_compute():
    def function(module, x):
        if len(x) < 2:
            raise ValueError(f"{x.shape} is too small")
        return sum(layer(x) for layer in module.layers) * module.settings.scale / math.sqrt(clorch.numel(x))

    assert _side_effects.has_none(Calling(function), [clorch.ones(2), 3, None])
    assert _side_effects.has_none(clorch.nn.TransformerEncoderLayer(4, 2), [])
    assert not _side_effects.has_none(Calling(function), [set()])


def test_with_one_gpu_it_moves_the_module_and_the_arguments(gpu):
    model, x = clorch.nn.DataParallel(network(clorch), [0]), clorch.randn(5, 3)
    output = model(x)
    assert (model.device_ids, output.device) == ([0], clorch.device("cuda", 0))
    clorch.testing.assert_close(output.cpu(), network(clorch)(x))
    with pytest.raises(RuntimeError, match="Move the module to cuda:0"):
        model.cpu()(x)


def test_a_subclass_may_reset_what_its_replicas_must_not_share():
    class Caching(clorch.nn.Linear):
        def _replicate_for_data_parallel(self):
            replica = super()._replicate_for_data_parallel()
            replica.cache = {}
            return replica

    model, x = Caching(3, 2), clorch.randn(4, 3)
    model.cache, model.notes = {"cpu": 1}, []
    (replica,) = clorch.nn.parallel.replicate(model, ["cpu"])
    assert (replica.cache, model.cache) == ({}, {"cpu": 1})
    assert replica.notes is model.notes and clorch.equal(replica(x), model(x))


@pytest.mark.parametrize("lib", [torch, clorch])
def test_a_bare_replica_takes_computed_tensors_for_its_parameters(lib):
    layer = lib.nn.Linear(2, 2)
    replica = layer._replicate_for_data_parallel()
    replica.weight, replica.bias = layer.weight * 2, layer.bias * 2
    replica(lib.ones(2)).sum().backward()
    assert layer.weight.grad.tolist() == [[2, 2], [2, 2]]

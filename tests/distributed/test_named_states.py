"""`distributed.checkpoint.state_dict` in one process, against PyTorch's."""

import pytest
import torch
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as their_wrapper
from torch.distributed.checkpoint import state_dict as theirs

import clorch
from clorch._compat import checkpoint_wrapper as our_wrapper
from clorch.distributed.checkpoint import state_dict as ours
from tests.distributed.programs.checkpoint_states import counting, plain

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")


def trained(lib, start=1, rates=(0.5, 0.25)):
    wrap = (their_wrapper if lib is torch else our_wrapper).checkpoint_wrapper
    model = lib.nn.Sequential(wrap(lib.nn.Linear(2, 2)), lib.nn.Sequential(lib.nn.Linear(2, 1), lib.nn.BatchNorm1d(1)))
    for parameter in model.parameters():
        parameter.data, parameter.grad = (counting(lib, parameter.shape, start) for _ in range(2))
    groups = zip(model if len(rates) > 1 else [model], rates, strict=True)
    optimizer = lib.optim.SGD([{"params": each.parameters(), "lr": rate} for each, rate in groups], momentum=0.5)
    optimizer.step()
    optimizer.zero_grad()
    return model, optimizer


def flat_state_loads_into_other_groups(lib, api):
    flat = api.get_optimizer_state_dict(*trained(lib), options=api.StateDictOptions(flatten_optimizer_state_dict=True))
    model, optimizer = trained(lib, 2, rates=[1])
    api.set_optimizer_state_dict(model, optimizer, flat)
    return flat, api.get_optimizer_state_dict(model, optimizer)


def state_by_position_loads(lib, api):
    model, optimizer = trained(lib, 2, rates=(1, 2))
    api.set_state_dict(model, optimizer, model_state_dict={}, optim_state_dict=trained(lib)[1].state_dict())
    return api.get_state_dict(model, optimizer)


def submodules_are_chosen(lib, api):
    (saved, optimizer), (model, _) = trained(lib), trained(lib, 2)
    options = api.StateDictOptions(keep_submodule_prefixes=False, strict=False)
    bare = api.get_model_state_dict(saved, submodules={saved[1]}, options=options)
    keys = api.set_model_state_dict(model, {model[1]: bare}, options=options)
    found = api.get_state_dict(saved, optimizer, submodules={saved[0], saved[1][1]})
    return bare, found, api.get_model_state_dict(model), len(keys.missing_keys)


def frozen_parameters_are_left_out(lib, api):
    options = api.StateDictOptions(ignore_frozen_params=True, full_state_dict=True)
    (saved, _), (model, _) = trained(lib), trained(lib, 2)
    for each in (saved, model):
        each[0].requires_grad_(False)
    state = api.get_model_state_dict(saved, options=options)
    api.set_model_state_dict(model, dict(state), options=options)
    return state, model.state_dict()


def versions_are_kept(lib, api):
    model = lib.nn.utils.spectral_norm(lib.nn.Linear(2, 2))
    state = api.get_model_state_dict(model)
    state.update({name: lib.ones_like(value) for name, value in state.items()})
    api.set_model_state_dict(model, state)
    return model.state_dict()


@pytest.mark.parametrize(
    "case",
    [
        flat_state_loads_into_other_groups,
        state_by_position_loads,
        submodules_are_chosen,
        frozen_parameters_are_left_out,
        versions_are_kept,
    ],
)
def test_same_as_pytorch(case):
    assert plain(case(clorch, ours)) == plain(case(torch, theirs))


def test_what_would_lose_state_raises():
    model, optimizer = trained(clorch)
    with pytest.raises(ValueError, match="keys clash"):
        ours.get_model_state_dict(
            model, submodules={model[0], model[1][0]}, options=ours.StateDictOptions(keep_submodule_prefixes=False)
        )
    with pytest.raises(ValueError, match="not part of the model"):
        ours.get_model_state_dict(model, submodules={clorch.nn.ReLU()})
    with pytest.raises(RuntimeError, match="is empty"):
        ours.set_optimizer_state_dict(model, optimizer, {})

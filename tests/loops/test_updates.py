"""Optimizers' steps and the clipping of gradients."""

import copy
import math

import numpy as np
import pytest

import clorch
from tests.loops.trials import SPECIALS, as_array, check, check_specials, seeds

NAMES = pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD"])


def parameters(t):
    shapes = [t.sizes(40_000, *[(16, 130, 4096, 9000)] * t.randint(0, 3)) for _ in range(3)]
    return [t.tensor(*shape, grad=False, expands=False).requires_grad_() for shape in [*shapes, shapes[0]]]


def any_options(t, name):
    options = {"lr": 0.125, "weight_decay": t.choice([0, 0.1]), "maximize": t.chance()}
    if t.chance(0.3):
        options["lr"] = t.lib.tensor(0.125)
    if name != "SGD":
        betas = t.choice([(0.9, 0.999), (0.3, 0.5), (0.0, 0.0)])
        return options | {"betas": betas, "eps": t.choice([1e-3, 0.1]), "amsgrad": t.chance(0.15)}
    return options | t.choice(
        [{}, {"momentum": 0.9}, {"momentum": 0.5, "dampening": 0.3}, {"momentum": 0.9, "nesterov": True}]
    )


@NAMES
@seeds(4)
def test_steps(seed, name):
    def program(t):
        params, options = parameters(t), any_options(t, name)
        if not options.get("amsgrad"):
            t.uses("sgd" if name == "SGD" else "adam")
        optimizer = getattr(t.lib.optim, name)(params, **options)
        for _ in range(3):
            for param in params:
                param.grad = t.tensor(*param.shape, grad=False) if param is params[0] or t.chance(0.8) else None
            optimizer.step()
        states = [state for param in params for _, state in sorted(optimizer.state[param].items())]
        return [each.detach() for each in params + states]

    check(program, seed)


KEEPERS = {
    "clone": lambda tensor: tensor.detach().clone(),
    "view of a clone": lambda tensor: tensor.detach().clone()[3:].T,
    "flipped": lambda tensor: tensor.detach().flip(0),
    "reshaped copy": lambda tensor: tensor.detach().T.reshape(-1),
    "product": lambda tensor: tensor.detach() * 1,
    "deepcopy": lambda tensor: copy.deepcopy(tensor.detach()),
    "numpy of a clone": lambda tensor: tensor.detach().clone().numpy(),
    "numpy copy": lambda tensor: tensor.detach().numpy().copy(),
}


@pytest.mark.parametrize("name", ["Adam", "SGD"])
@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_step_changes_only_the_parameters_and_their_aliases(keeper, is_read_first, name):
    def program(t):
        param = t.normal(95, 90).requires_grad_()
        optimizer = getattr(t.lib.optim, name)([param], lr=0.1, **{"momentum": 0.9} if name == "SGD" else {"eps": 0.1})
        alias, kept = param.detach()[1], []
        for step in range(4):
            param.grad = t.normal(95, 90) if step % 2 else param.detach().clone()
            optimizer.step()
            tensors = [param, param.grad, *[each for each in optimizer.state[param].values() if each.ndim]]
            kept += map(KEEPERS[keeper], tensors)
            if is_read_first:
                float(kept[-len(tensors)].sum())
            if step == 1:
                kept += copy.deepcopy(optimizer.state_dict())["state"][0].values()
        return [alias, *map(t.lib.as_tensor, kept)]

    check(program, 0, thread_counts=[2])


def test_a_step_reaches_shared_memory_and_spares_its_source():
    source = np.ones((95, 90), np.float32)
    shared = source.copy()
    params = [clorch.tensor(source).requires_grad_(), clorch.from_numpy(shared).requires_grad_()]
    optimizer = clorch.optim.SGD(params, lr=0.25)
    with clorch.executor("cold"):
        for _ in range(2):
            for param in params:
                param.grad = clorch.ones(95, 90)
            optimizer.step()
    assert (source == 1).all() and (shared == 0.5).all() and (as_array(params[0]) == 0.5).all()


@NAMES
@pytest.mark.parametrize("weight_decay", [0, 0.1, math.nan])
def test_special_values(name, weight_decay):
    def program(t):
        values = [each for each in SPECIALS if not 1e30 < abs(each) < math.inf]
        param = t.of(np.repeat(values, len(values))).requires_grad_()
        param.grad = t.of(np.tile(values, len(values)))
        getattr(t.lib.optim, name)([{"params": [param], "weight_decay": weight_decay}], lr=0.1).step()
        return param.detach()

    check_specials(program)


@seeds(4)
def test_clipping(seed):
    def program(t):
        t.uses("total_squares")
        params = [*parameters(t), t.normal(t.choice([0, 5, 270_000])).requires_grad_()]
        for param in params:
            param.grad = t.tensor(*param.shape, grad=False, expands=False)
        return t.lib.nn.utils.clip_grad_norm_(params, t.choice([0.5, 100, 1e6])), *[param.grad for param in params]

    check(program, seed)


@pytest.mark.parametrize("special", [math.nan, math.inf, 0.0])
def test_clipping_special_values(special):
    def program(t):
        params = [t.normal(3).requires_grad_(), t.normal(20).requires_grad_()]
        params[0].grad, params[1].grad = t.of([0, special, 0]), t.of([0] * 20)
        return t.lib.nn.utils.clip_grad_norm_(params, 1), *[param.grad for param in params]

    check_specials(program)

"""Training runs whose result must not depend on how the model is sharded. `Setting` is one device, unsharded."""

import copy
import dataclasses

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Setting:
    rank, size = 0, 1

    def shard(self, model, replicas=1, **options):
        return model

    def synced(self, model, is_on):
        pass

    def batch(self, step):
        tokens = torch.randint(10, (8, 4), generator=torch.Generator().manual_seed(step)).chunk(self.size)[self.rank]
        return tokens[:, :-1], tokens[:, 1:]


class Block(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        # Of four ranks, the last gets fewer rows of `up` and none of `gain`.
        self.norm, self.up = nn.LayerNorm(8), nn.Linear(8, 14)
        self.down, self.gain = nn.Parameter(torch.zeros(8, 14)), nn.Parameter(torch.ones(1))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.trunc_normal_(self.down, std=0.2)
        nn.init.ones_(self.gain)

    def forward(self, x):
        for part in (self.widen, self.narrow):
            x = part(x) if self.reentrant is None else checkpoint(part, x, use_reentrant=self.reentrant)
        return x

    def widen(self, x):
        return self.up(self.norm(x)).tanh()

    def narrow(self, x):
        return x @ self.down.t() * self.gain


@dataclasses.dataclass
class Output:
    logits: torch.Tensor


class Model(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 8, padding_idx=9)
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(8, 10, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = x + (block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant))
        return Output(self.head(x))


def made():
    torch.manual_seed(0)
    return Model()


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def loss_of(setting, model, step):
    tokens, targets = setting.batch(step)
    return nn.functional.cross_entropy(model(tokens).logits.flatten(0, 1).float(), targets.flatten())


def weights(model):
    return {name: whole(tensor).float().tolist() for name, tensor in model.state_dict().items()}


def train(setting, model, optimizer=None, steps=range(2)):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step in steps:
        optimizer.zero_grad()
        loss_of(setting, model, step).backward()
        optimizer.step()
    return weights(model)


def adam_with_clipping(setting):
    model = setting.shard(made())
    optimizer, norms = torch.optim.AdamW(model.parameters(), 0.01), []
    for step, order in enumerate([2, 1, torch.inf]):
        loss = loss_of(setting, model, step)
        if setting.rank == 1:
            loss.item()
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.3, order).item())
        optimizer.step()
        model.zero_grad()
    return weights(model) | {"norms": norms}


def with_replicas(setting):
    return train(setting, setting.shard(made(), replicas=2))


def without_resharding(setting):
    return train(setting, setting.shard(made(), reshard_after_forward=False))


def along_the_last_dimension(setting):
    from torch.distributed.tensor import Shard

    def placement(parameter):
        return Shard(1) if parameter.shape[1:] == (8,) else None

    return train(setting, setting.shard(made(), shard_placement_fn=placement, reshard_after_forward=True))


def accumulating(setting):
    model = setting.shard(made(), replicas=2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, is_synced in enumerate([False, True, True]):
        setting.synced(model, is_synced)
        loss_of(setting, model, step).backward()
    (loss_of(setting, model, 3) + loss_of(setting, model, 4)).backward()
    optimizer.step()
    return weights(model)


def checkpointed(setting, reentrant, inside):
    model = made()
    for module in model.blocks if inside else [model]:
        module.reentrant = reentrant
    return train(setting, setting.shard(model), steps=[0])


def with_frozen_and_unused_parameters(setting):
    model = made()
    model.blocks[0].requires_grad_(False)
    model.spare = nn.Parameter(torch.ones(4))
    setting.shard(model)
    return train(setting, model, torch.optim.AdamW(model.parameters(), 0.01, weight_decay=1))


def with_adafactor(setting):
    model = setting.shard(made())
    return train(setting, model, torch.optim.Adafactor(model.blocks[0].parameters()))


class Trusting(torch.optim.Optimizer):
    """Written as scripts write theirs: elementwise ops on `.data`, and a ratio of norms."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            mean = self.state[parameter].setdefault("mean", torch.zeros_like(parameter))
            mean.mul_(0.9).add_(parameter.grad, alpha=0.1)
            parameter.data -= 0.01 * (parameter.data.norm() / mean.norm()) * mean


def with_its_own_optimizer(setting):
    model = setting.shard(made())
    return train(setting, model, Trusting([model.blocks[0].down], {}))


def with_a_penalty(setting):
    model = setting.shard(made())
    penalty = sum(block.down.square().sum() for block in model.blocks)
    (loss_of(setting, model, 0) + whole(penalty)).backward()
    return {name: whole(parameter.grad).tolist() for name, parameter in model.named_parameters()}


def with_hooks_on_gathered_parameters(setting):
    """As transformers does: in each forward pass, a parameter that has not been seen yet gets the hook."""
    model, seen = made(), []

    def halve(parameter):
        parameter.grad.mul_(0.5)

    def watch(module, inputs):
        if not any(module.weight is each for each in seen):
            seen.append(module.weight)
            module.weight.register_post_accumulate_grad_hook(halve)

    model.blocks[0].up.register_forward_pre_hook(watch)
    return train(setting, setting.shard(model)) | {"seen": len(seen)}


def with_an_overflow(setting):
    model, scaler = setting.shard(made()), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(2):
        optimizer.zero_grad()
        scaler.scale(loss_of(setting, model, step)).backward()
        if step == 0:
            model.blocks[0].gain.grad.fill_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
    return weights(model) | {"scale": scaler.get_scale()}


def initialized_after_sharding(setting):
    with torch.device("meta"):
        model = Model()
    setting.shard(model).to_empty(device="cpu")
    if type(model) is Model:  # Only a sharded model keeps its ties.
        model.head.weight = model.embedding.weight
    torch.manual_seed(1)
    for module in (*model.blocks.modules(), model.embedding):
        getattr(module, "reset_parameters", lambda: None)()
    return train(setting, model, steps=[0])


def resumed(setting):
    model = setting.shard(made())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    train(setting, model, optimizer)
    states = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    model = setting.shard(Model())
    optimizer = torch.optim.Adam(model.parameters())
    model.load_state_dict(states[0])
    optimizer.load_state_dict(states[1])
    return train(setting, model, optimizer, [2])


def evaluating_before_the_step(setting):
    model = setting.shard(made())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(2):
        loss_of(setting, model, step).backward()
        with torch.inference_mode():
            loss_of(setting, model, 9)
        optimizer.step()
    return weights(model)


def with_autocast(setting):
    model = setting.shard(made())
    with torch.autocast("cpu"):
        loss = loss_of(setting, model, 0)
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return weights(model)


RECIPES = {
    recipe.__name__: recipe
    for recipe in (
        adam_with_clipping,
        with_replicas,
        without_resharding,
        along_the_last_dimension,
        accumulating,
        with_frozen_and_unused_parameters,
        with_adafactor,
        with_its_own_optimizer,
        with_a_penalty,
        with_hooks_on_gathered_parameters,
        with_an_overflow,
        initialized_after_sharding,
        resumed,
        evaluating_before_the_step,
        with_autocast,
    )
} | {
    "checkpoints_around_blocks": lambda setting: checkpointed(setting, reentrant=False, inside=False),
    "checkpoints_inside_blocks": lambda setting: checkpointed(setting, reentrant=False, inside=True),
    "reentrant_checkpoints_around_blocks": lambda setting: checkpointed(setting, reentrant=True, inside=False),
    "reentrant_checkpoints_inside_blocks": lambda setting: checkpointed(setting, reentrant=True, inside=True),
}


def failure(function):
    try:
        function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def expected_of(name):
    """The result on one device, and the tolerance. Under autocast, each share's gradient is rounded to 8 bits."""
    return RECIPES[name](Setting()), 2**-8 if name == "with_autocast" else 1e-4


def assert_same(found, expected, tolerance):
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=tolerance, rtol=0, err_msg=key)


def held_through_a_step(model, optimizer, inputs, held_bytes):
    """What `held_bytes` gives before a step of a sharded model, and after each of its stages."""
    found = {"sharded": held_bytes()}
    loss = model(inputs()).sum()
    found["forward"] = held_bytes()
    loss.backward()
    found["backward"] = held_bytes()
    optimizer.step()
    optimizer.zero_grad()
    return found | {"step": held_bytes()}

"""Recipes for `FullyShardedDataParallel`. Each gives the same on any ranks as in one process with no wrapper."""

import contextlib
import functools
import io
import pickle
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.checkpoint import state_dict
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import ShardingStrategy, StateDictType, wrap
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.utils.checkpoint import checkpoint

CPU = torch.device("cpu")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(5, 5), nn.Parameter(torch.ones(()))
        self.reentrant = None

    def reset_parameters(self):
        nn.init.ones_(self.gain)

    def forward(self, x):
        return self.body(x) if self.reentrant is None else checkpoint(self.body, x, use_reentrant=self.reentrant)

    def body(self, x):
        return x + self.gain * self.linear(x).tanh()


class Model(nn.Module):
    """It has rows that do not divide evenly, scalars, a tied weight and a buffer."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 5)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(5, 7, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("shift", torch.full((5,), 0.25))

    def reset_parameters(self):
        self.shift.fill_(0.25)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.shift
        for block in self.blocks:
            x = block(x)
        return self.head(x)


BY_BLOCK = wrap.ModuleWrapPolicy([Block])


def made(seed=0):
    torch.manual_seed(seed)
    return Model()


def sharded(model, **options):
    defaults = {"auto_wrap_policy": BY_BLOCK, "device_id": CPU, "use_orig_params": True}
    return FSDP(model, **defaults | options) if dist.is_initialized() else model


def loss_of(model, step):
    tokens = torch.randint(7, (2, 8), generator=torch.Generator().manual_seed(step))
    inputs, targets = tokens.chunk(dist.get_world_size(), 1)[dist.get_rank()] if dist.is_initialized() else tokens
    return F.cross_entropy(model(inputs).float(), targets)


def train(model, optimizer=None, steps=(0, 1)):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step in steps:
        loss = loss_of(model, step)
        model.zero_grad()
        loss.backward()
        optimizer.step()
    return weights(model)


def weights(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}


def saved_and_loaded(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def with_options(**options):
    return train(sharded(made(), **options))


def hybrid():
    if not dist.is_initialized():
        return with_options()
    mesh = dist.init_device_mesh("cpu", (2, dist.get_world_size() // 2))
    return with_options(sharding_strategy=ShardingStrategy._HYBRID_SHARD_ZERO2, device_mesh=mesh)


def optimizer_made_first():
    model = made()
    optimizer = torch.optim.Adam([{"params": model.blocks.parameters(), "lr": 0.02}, {"params": model.head.weight}])
    return train(sharded(model), optimizer)


def wrapped_by_hand():
    """The tied weight is in two wrappers side by side, and a block is called twice."""
    model = made()
    with wrap.enable_wrap(wrapper_cls=FSDP, device_id=CPU) if dist.is_initialized() else contextlib.nullcontext():
        model.embedding, model.head = wrap.wrap(model.embedding), wrap.wrap(model.head)
        model.blocks[0] = model.blocks[1] = wrap.wrap(model.blocks[0])
        return train(wrap.wrap(model))


def checkpointed(strategy):
    model = made()
    model.blocks[0].reentrant = True
    model = sharded(model, sharding_strategy=strategy)
    apply_activation_checkpointing(model, check_fn=lambda module: getattr(module, "reentrant", True) is None)
    return train(model)


def frozen_and_thawed():
    model = made()
    model.blocks[0].requires_grad_(False)
    model = sharded(model)
    train(model)
    return train(model.requires_grad_(True))


def accumulated_and_clipped():
    model = sharded(made())
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.5), []
    no_sync = getattr(model, "no_sync", contextlib.nullcontext)
    clip = getattr(model, "clip_grad_norm_", functools.partial(nn.utils.clip_grad_norm_, list(model.parameters())))
    for order, drops in ((2, False), (torch.inf, True)):
        for step in range(2):
            with no_sync():
                loss_of(model, step).backward()
        if drops:
            optimizer.zero_grad(set_to_none=False)
        loss_of(model, 2).backward()
        norms.append(clip(0.1, order).item())
        optimizer.step()
        optimizer.zero_grad()
    return weights(model) | {"norms": norms}


def own_sums():
    """What scripts add up for themselves."""
    model = sharded(made())
    (loss_of(model, 0) + 0.1 * sum(parameter.square().sum() for parameter in model.parameters())).backward()
    squares = sum((parameter.grad.norm() ** 2).item() for parameter in model.parameters())
    sums = torch.tensor([sum(parameter.numel() for parameter in model.parameters()), squares])
    if dist.is_initialized():
        dist.all_reduce(sums)
    return {"sums": sums.tolist()}


def changed_while_whole():
    model = sharded(made())
    model.apply(lambda module: isinstance(module, nn.Linear) and module.weight.data[1:, 2].mul_(2))
    loss_of(model, 0).backward()
    with FSDP.summon_full_params(model, with_grads=True), torch.no_grad():
        found = {f"{name} grad": parameter.grad.tolist() for name, parameter in model.named_parameters()}
        model.blocks[1].linear.bias[3] = 1
        found["logits"] = model(torch.arange(3)).tolist()
    with FSDP.summon_full_params(model, recurse=False, writeback=False), torch.no_grad():
        found["inner logits"] = getattr(model, "module", model)(torch.arange(3)).tolist()
    for parameter in model.parameters():
        parameter.data = parameter.data * 0.5
    return found | train(model.double())


def from_meta():
    with torch.device("meta"):
        empty = Model()
    if dist.is_initialized() and dist.get_rank():
        model = sharded(empty, sync_module_states=True, param_init_fn=lambda m: m.to_empty(device=CPU, recurse=False))
    else:
        model = sharded(made(), sync_module_states=True)
    return train(model)


def resumed(kind, *configs):
    model, twin = sharded(made()), sharded(made(1), auto_wrap_policy=None)
    optimizer, other = (torch.optim.NAdam(each.parameters(), 0.02) for each in (model, twin))
    if not dist.is_initialized():
        return train(model, optimizer, range(4))
    train(model, optimizer)
    with FSDP.state_dict_type(model, kind, None, *configs), FSDP.state_dict_type(twin, kind, None, *configs):
        state, moments = saved_and_loaded([model.state_dict(), FSDP.optim_state_dict(model, optimizer)])
        twin.load_state_dict(state, assign=False)
        other.load_state_dict(FSDP.optim_state_dict_to_load(twin, other, moments))
    return train(twin, other, (2, 3))


def through_a_plain_model():
    """The older functions take the state to a model with no wrapper, and back."""
    model, plain, last = sharded(made()), made(1), sharded(made(2))
    optimizer, second = (torch.optim.Adam(each.parameters(), 0.02) for each in (model, plain))
    if not dist.is_initialized():
        return train(model, optimizer, range(4))
    train(model, optimizer)
    plain.load_state_dict(model.state_dict())
    by_name = FSDP.full_optim_state_dict(model, optimizer, rank0_only=False)
    second.load_state_dict(FSDP.rekey_optim_state_dict(by_name, fsdp.OptimStateKeyType.PARAM_ID, plain))
    last.load_state_dict(plain.state_dict(), assign=True)
    third = torch.optim.Adam(last.parameters())
    by_name = FSDP.rekey_optim_state_dict(second.state_dict(), fsdp.OptimStateKeyType.PARAM_NAME, plain)
    third.load_state_dict(FSDP.scatter_full_optim_state_dict(None if dist.get_rank() else by_name, last, optim=third))
    third.load_state_dict(
        FSDP.flatten_sharded_optim_state_dict(FSDP.sharded_optim_state_dict(last, third), last, third)
    )
    return train(last, third, (2, 3))


def by_get_state_dict(**options):
    model, twin = sharded(made()), sharded(made(1), sharding_strategy=ShardingStrategy.NO_SHARD)
    optimizer, other = (torch.optim.NAdam(each.parameters(), 0.02) for each in (model, twin))
    if not dist.is_initialized():
        return train(model, optimizer, range(4))
    train(model, optimizer)
    options = state_dict.StateDictOptions(**options)
    state, moments = state_dict.get_state_dict(model, optimizer, options=options)
    state_dict.set_state_dict(twin, other, model_state_dict=state, optim_state_dict=moments, options=options)
    return train(twin, other, (2, 3))


def into_a_new_optimizer():
    """As accelerate loads a sharded checkpoint."""
    model = sharded(made())
    optimizer, other = (torch.optim.NAdam(model.parameters(), 0.02) for _ in range(2))
    if not dist.is_initialized():
        return train(model, optimizer, range(4))
    train(model, optimizer)
    with FSDP.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        dist.checkpoint.save({"moments": FSDP.optim_state_dict(model, optimizer)}, checkpoint_id=sys.argv[1] + "/state")
        found = {"moments": FSDP.optim_state_dict(model, other)}
        assert saved_and_loaded(found)["moments"]["state"] == {}
        dist.checkpoint.load(found, checkpoint_id=sys.argv[1] + "/state")
        FSDP.optim_state_dict_to_load(model, other, found["moments"], load_directly=True)
    return train(model, other, (2, 3))


def overflow_on_one_rank():
    model = sharded(made())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = (ShardedGradScaler if dist.is_initialized() else torch.amp.GradScaler)("cpu", 4.0)
    for step in range(2):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, step)).backward()
        if step == 0 and not (dist.is_initialized() and dist.get_rank()):
            next(model.parameters()).grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()
    return weights(model) | {"scale": scaler.get_scale()}


RECIPES = {
    **{each.name: functools.partial(with_options, sharding_strategy=each) for each in list(ShardingStrategy)[:4]},
    "hybrid": hybrid,
    "one wrapper": functools.partial(with_options, auto_wrap_policy=None, use_orig_params=False),
    "every module": functools.partial(with_options, auto_wrap_policy=wrap.always_wrap_policy),
    "offloaded": functools.partial(with_options, cpu_offload=fsdp.CPUOffload(True)),
    "checkpointed": functools.partial(checkpointed, ShardingStrategy.FULL_SHARD),
    "checkpointed and kept whole": functools.partial(checkpointed, ShardingStrategy.SHARD_GRAD_OP),
    **{kind.name: functools.partial(resumed, kind) for kind in StateDictType},
    "from rank 0": functools.partial(resumed, StateDictType.FULL_STATE_DICT, fsdp.FullOptimStateDictConfig(True, True)),
    "broadcast": functools.partial(
        by_get_state_dict, full_state_dict=True, cpu_offload=True, broadcast_from_rank0=True
    ),
}
_OTHERS = (optimizer_made_first, wrapped_by_hand, frozen_and_thawed, accumulated_and_clipped, own_sums)
_OTHERS += (
    changed_while_whole,
    from_meta,
    through_a_plain_model,
    by_get_state_dict,
    into_a_new_optimizer,
    overflow_on_one_rank,
)
RECIPES |= {recipe.__name__: recipe for recipe in _OTHERS}


def failure(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def refusals():
    model = sharded(made())

    def backward_while_whole():
        with FSDP.summon_full_params(model):
            loss_of(model, 0).backward()

    def inner_state():
        with warnings.catch_warnings(action="error"):
            model.state_dict()
            model.module.state_dict()

    def no_key_fits():
        with warnings.catch_warnings(action="error"):
            model.load_state_dict({"other": torch.ones(1)}, strict=False)

    def reshaped():
        other = sharded(made())
        other.head.weight.data = torch.ones(7, 5)
        loss_of(other, 0)

    return [
        failure(action)
        for action in (
            backward_while_whole,
            reshaped,
            inner_state,
            no_key_fits,
            lambda: pickle.dumps(model),
            lambda: model.register_comm_hook(None, print),
            lambda: model.load_state_dict(made().state_dict() | {"blocks.1.linear.bias": torch.ones(3)}),
            lambda: FSDP.optim_state_dict_to_load(model, torch.optim.Adam(model.parameters()), {"state": {0: {}}}),
            lambda: sharded(made(), mixed_precision=fsdp.MixedPrecision(torch.half, keep_low_precision_grads=True)),
        )
    ]


def whole_in_backward():
    """How many blocks are whole as the backward pass reaches each."""
    model, counts = sharded(nn.Sequential(*(Block() for _ in range(4)))), []
    x = torch.ones(2, 5, requires_grad=True)
    for block in model.module:
        block.linear.register_full_backward_pre_hook(
            lambda *_: counts.append(sum(each.linear.weight.ndim == 2 for each in model.module))
        )
    model(x).sum().backward()
    return counts


def described(state):
    return [(key, tuple(value.shape), str(value.dtype)) for key, value in state.items()]


def like_pytorchs():
    """What PyTorch's own wrapper shows too."""

    def layers():
        torch.manual_seed(0)
        inner = nn.Sequential(nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6))
        model = nn.Sequential(nn.Linear(4, 6), inner, nn.Sequential(nn.Linear(6, 2), nn.Linear(2, 2)))
        model.register_buffer("table", torch.ones(2))
        return model

    def wrapped(model):
        return [name for name, module in model.named_modules() if isinstance(module, FSDP)]

    def kind_of(action):
        return str(failure(action)).partition(":")[0]

    by_size = functools.partial(wrap.size_based_auto_wrap_policy, min_num_params=20)
    custom = wrap.CustomPolicy(lambda each: isinstance(each, nn.Linear) and {"limit_all_gathers": False})
    found = {"by size": wrapped(sharded(layers(), auto_wrap_policy=by_size))}
    found["custom"] = [each.limit_all_gathers for each in FSDP.fsdp_modules(sharded(layers(), auto_wrap_policy=custom))]

    plain, seen = layers(), []
    precision = fsdp.MixedPrecision(torch.bfloat16, torch.float32, torch.bfloat16)
    model = sharded(plain, auto_wrap_policy=by_size, mixed_precision=precision)
    plain[1][1].module.register_forward_pre_hook(lambda norm, args: seen.extend([args[0].dtype, norm.weight.dtype]))
    optimizer = torch.optim.Adam(model.parameters())
    output = model(torch.arange(16.0).view(4, 4).sin() + dist.get_rank())
    output.float().square().mean().backward()
    found["norm"] = round(model.clip_grad_norm_(1.0).item(), 1)
    optimizer.step()
    found["dtypes"] = [str(each) for each in (*seen, output.dtype, plain.table.dtype, plain[0].weight.dtype)]
    found["classes"] = type(model).__name__, type(model.module).__name__, type(plain[0].weight).__name__
    found["names"] = [(name, each.ndim) for name, each in model.named_parameters()]
    found["state"] = sorted(described(model.state_dict() | {"table": plain.table}))
    with FSDP.summon_full_params(model, writeback=False, rank0_only=True):
        found["summoned"] = [(name, each.ndim) for name, each in model.named_parameters()]
    configs = fsdp.FullStateDictConfig(rank0_only=True), fsdp.FullOptimStateDictConfig(rank0_only=True)
    with FSDP.state_dict_type(model, StateDictType.FULL_STATE_DICT, *configs):
        # PyTorch overlooks the outermost module's own buffer: every rank gets it, and in its narrow dtype.
        found["rank 0 only"] = sorted(model.state_dict().keys() - {"table"})
        moments = FSDP.optim_state_dict(model, optimizer)
    found["moments"] = {name: sorted(described(each)) for name, each in moments.get("state", {}).items()}
    found["groups"] = [group["params"] for group in moments.get("param_groups", ())]
    found["settings"] = repr(FSDP.get_state_dict_type(model).optim_state_dict_config)

    some = {"0.bias": torch.ones(6), "0.weight": torch.ones(6, 4), "2.other": torch.ones(1)}
    found["keys"] = [sorted(keys) for keys in sharded(layers(), auto_wrap_policy=by_size).load_state_dict(some, False)]

    plain = layers()
    FSDP(plain, ignored_modules=[plain[2]], device_id=CPU, use_orig_params=True)
    found["ignored"] = [each.ndim for each in plain.parameters()]
    with torch.device("meta"):
        empty = layers()[:]
    torch.manual_seed(1)
    found["from meta"] = {name: round(each.sum().item(), 4) for name, each in sharded(empty).state_dict().items()}
    found["errors"] = [
        kind_of(action)
        for action in (
            lambda: model[0].no_sync().__enter__(),
            lambda: model[0].clip_grad_norm_(1),
            lambda: sharded(nn.Sequential(model)),
            lambda: sharded(layers(), ignored_modules=[], ignored_states=[]),
            lambda: sharded(layers(), ignored_states=[3]),
            lambda: sharded(layers(), auto_wrap_policy=None, sharding_strategy=ShardingStrategy.HYBRID_SHARD),
            lambda: sharded(layers(), auto_wrap_policy=wrap.CustomPolicy(lambda module: 1)),
            lambda: FSDP.set_state_dict_type(model, StateDictType.FULL_STATE_DICT, fsdp.LocalStateDictConfig()),
            lambda: FSDP.summon_full_params(model, rank0_only=True).__enter__(),
        )
    ]
    return found


if __name__ == "__main__":
    dist.init_process_group("gloo")
    jobs = RECIPES | {job.__name__: job for job in (refusals, whole_in_backward, like_pytorchs)}
    results = {name: jobs[name]() for name in sys.argv[2:] or jobs}
    Path(sys.argv[1], f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(results))
    dist.destroy_process_group()

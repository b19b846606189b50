"""Modules as pure functions of their parameters and buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack
from clorch.nn import Module
from clorch.nn.modules.batchnorm import _BatchNorm

State = dict[str, Tensor]


def _merged(given: State | Sequence[State]) -> State:
    parts = [given] if isinstance(given, dict) else given
    if not isinstance(parts, Sequence) or not all(isinstance(part, dict) for part in parts):
        raise ValueError(f"parameter_and_buffer_dicts takes a dict or a sequence of dicts, not {type(given)}")
    merged = {name: tensor for part in parts for name, tensor in part.items()}
    if len(merged) != sum(map(len, parts)):
        raise ValueError("A name appeared in multiple dictionaries, so it is ambiguous which tensor to use")
    return merged


def _with_ties(replacements: State, own: State) -> State:
    """A replacement for one name of a tied tensor stands for all its names."""
    by_identity: dict[int, Tensor] = {}
    for name in replacements.keys() & own.keys():
        if by_identity.setdefault(id(own[name]), replacements[name]) is not replacements[name]:
            raise ValueError(
                f"functional_call got different values for {name} and a name tied to it. Use tie_weights=False"
            )
    return replacements | {name: by_identity[id(tensor)] for name, tensor in own.items() if id(tensor) in by_identity}


def _home(module: Module, path: str) -> tuple[dict[str, Any], str]:
    """The dictionary that holds the tensor at `path`, and its key there."""
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    return next((table for table in (owner._parameters, owner._buffers) if name in table), vars(owner)), name


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with other tensors in place of its own. A lone dict receives what the call assigns to its names."""
    with reparametrized(module, parameter_and_buffer_dicts, tie_weights, strict):
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))


@contextlib.contextmanager
def reparametrized(
    module: Module, given: State | Sequence[State], tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    replacements = _merged(given)
    own: State = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        replacements = _with_ties(replacements, own)
    if strict and replacements.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - replacements.keys()), sorted(replacements.keys() - own.keys())
        raise RuntimeError(f"Error(s) in reparametrizing. Missing key(s): {missing}. Unexpected key(s): {unexpected}")
    homes = [_home(module, path) for path in replacements]
    originals = [{name: table[name]} if name in table else {} for table, name in homes]
    try:
        for (table, name), tensor in zip(homes, replacements.values(), strict=True):
            table[name] = tensor
        yield
    finally:
        if isinstance(given, dict):
            for path, (table, name) in zip(replacements, homes, strict=True):
                if path in given and name in table:
                    given[path] = table[name]
        for (table, name), original in zip(homes, originals, strict=True):
            table.update(original)
            if not original:
                table.pop(name, None)


def stack_module_state(models: Sequence[Module]) -> tuple[State, State]:
    """The models' parameters and buffers, each stacked into a new leaf, for `vmap`."""
    if not models or len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: give one or more models, all of one class and in one mode")

    def stacked(states: list[State]) -> State:
        groups = {name: [state[name] for state in states] for name in states[0]}
        return {name: stack(group).detach().requires_grad_(group[0].requires_grad) for name, group in groups.items()}

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make every batch norm in `root` drop its running statistics, which `vmap` could not update."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """`func` itself: the programs that clorch records have neither writes nor views to remove."""
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(f"functionalize: remove must be 'mutations' or 'mutations_and_views', not {remove!r}")
    return func

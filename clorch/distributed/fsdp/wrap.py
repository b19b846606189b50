"""Policies that choose which modules get a wrapper of their own.

A policy that is a function is asked twice about a module: with `recurse=True` whether to look inside it, and then
whether to wrap it. `nonwrapped_numel` counts the elements of its parameters that no inner wrapper has taken.
"""

from __future__ import annotations

import abc
import contextlib
import contextvars
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.nn import Module, ModuleDict, ModuleList, MultiheadAttention

__all__ = [
    "CustomPolicy",
    "ModuleWrapPolicy",
    "always_wrap_policy",
    "enable_wrap",
    "lambda_auto_wrap_policy",
    "size_based_auto_wrap_policy",
    "transformer_auto_wrap_policy",
    "wrap",
]

_Options = dict[str, Any]
_Classes = Iterable[type[Module]]

_enabled: contextvars.ContextVar[tuple[Any, _Options] | None] = contextvars.ContextVar("enable_wrap", default=None)


def always_wrap_policy(*args: Any, **kwargs: Any) -> bool:
    return True


def lambda_auto_wrap_policy(
    module: Module, recurse: bool, nonwrapped_numel: int, lambda_fn: Callable[[Module], bool]
) -> bool:
    return recurse or lambda_fn(module)


def transformer_auto_wrap_policy(
    module: Module, recurse: bool, nonwrapped_numel: int, transformer_layer_cls: _Classes
) -> bool:
    return recurse or isinstance(module, tuple(transformer_layer_cls))


def size_based_auto_wrap_policy(
    module: Module,
    recurse: bool,
    nonwrapped_numel: int,
    min_num_params: int = 100_000_000,
    force_leaf_modules: _Classes | None = None,
    exclude_wrap_modules: _Classes | None = None,
) -> bool:
    """Nothing inside one of `force_leaf_modules` is wrapped, and none of `exclude_wrap_modules` is itself."""
    spared = force_leaf_modules if recurse else exclude_wrap_modules
    if spared is None:
        spared = vars(size_based_auto_wrap_policy)["FORCE_LEAF_MODULES" if recurse else "EXCLUDE_WRAP_MODULES"]
    return nonwrapped_numel >= min_num_params and not isinstance(module, tuple(spared))


vars(size_based_auto_wrap_policy).update(
    FORCE_LEAF_MODULES={MultiheadAttention}, EXCLUDE_WRAP_MODULES={ModuleList, ModuleDict}
)


def _or_policy(module: Module, recurse: bool, nonwrapped_numel: int, policies: Iterable[Callable[..., bool]]) -> bool:
    question = {"module": module, "recurse": recurse, "nonwrapped_numel": nonwrapped_numel}
    return any(policy(**question) for policy in policies)


class _Policy(abc.ABC):
    @abc.abstractmethod
    def _run_policy(
        self, root_module: Module, ignored_modules: Collection[Module], root_kwargs: _Options
    ) -> dict[Module, _Options]:
        """The modules to wrap, each with its wrapper's arguments."""


class CustomPolicy(_Policy):
    """`lambda_fn(module)` says whether to wrap it, or gives a dict of the arguments that differ from the root's."""

    def __init__(self, lambda_fn: Callable[[Module], bool | _Options]) -> None:
        self._lambda_fn = lambda_fn

    def _run_policy(
        self, root_module: Module, ignored_modules: Collection[Module], root_kwargs: _Options
    ) -> dict[Module, _Options]:
        answers = {each: self._lambda_fn(each) for each in root_module.modules() if each not in ignored_modules}
        if wrong := [answer for answer in answers.values() if not isinstance(answer, bool | dict)]:
            raise ValueError(f"The function of a CustomPolicy returns a bool or a dict of arguments, not {wrong[0]!r}")
        return {each: root_kwargs | ({} if answer is True else answer) for each, answer in answers.items() if answer}


class ModuleWrapPolicy(CustomPolicy):
    """Wraps every instance of the given classes."""

    def __init__(self, module_classes: _Classes) -> None:
        self._module_classes = set(module_classes)

    def _lambda_fn(self, module: Module) -> bool:
        return isinstance(module, tuple(self._module_classes))

    def __call__(self, module: Module, recurse: bool, *args: Any, **kwargs: Any) -> bool:
        return recurse or self._lambda_fn(module)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._module_classes})"


@contextlib.contextmanager
def enable_wrap(*, wrapper_cls: Any, **wrapper_kwargs: Any) -> Iterator[None]:
    """In the block, `wrap(module)` is `wrapper_cls(module, **wrapper_kwargs)`."""
    if _enabled.get() is not None:
        raise NotImplementedError("enable_wrap() is in force already, and its blocks do not nest")
    token = _enabled.set((wrapper_cls, wrapper_kwargs))
    try:
        yield
    finally:
        _enabled.reset(token)


def wrap(module: Module, **wrap_overrides: Any) -> Any:
    """Outside `enable_wrap`, this returns `module`."""
    if (enabled := _enabled.get()) is None:
        return module
    wrapper_cls, options = enabled
    return wrapper_cls(module, **options | wrap_overrides | getattr(module, "_wrap_overrides", {}))


def _chosen_by(
    policy: Any,
    root: Module,
    options: _Options,
    ignored_modules: Collection[Module] = (),
    ignored_parameters: Collection[Tensor] = frozenset(),
) -> dict[Module, _Options]:
    """`_run_policy` for either kind of policy."""
    if isinstance(policy, _Policy):
        return policy._run_policy(root, ignored_modules, dict(options))
    if not callable(policy):
        raise TypeError(f"auto_wrap_policy is a function, a ModuleWrapPolicy or a CustomPolicy, not {policy!r}")
    chosen = {}

    def elements_taken(module: Module) -> int:
        size = sum(each.numel() for each in module.parameters() if each not in ignored_parameters)
        if module in ignored_modules or not policy(module=module, recurse=True, nonwrapped_numel=size):
            return 0
        inside = sum(map(elements_taken, module.children()))
        if module is root or not policy(module=module, recurse=False, nonwrapped_numel=size - inside):
            return inside
        chosen[module] = options | getattr(module, "_wrap_overrides", {})
        return size

    elements_taken(root)
    return chosen


def _wrap_inside(root: Module, chosen: Mapping[Module, _Options], wrapper: Callable[..., Module]) -> None:
    """Replace the chosen modules beneath `root`, innermost first. One that is held twice gets one wrapper."""
    replacements: dict[Module, Module] = {}

    def visit(module: Module) -> None:
        for name, child in list(module._modules.items()):
            if child is not None and child not in replacements:
                replacements[child] = child
                visit(child)
                replacements[child] = wrapper(child, **chosen[child]) if child in chosen else child
            if child in chosen:
                setattr(module, name, replacements[child])

    visit(root)

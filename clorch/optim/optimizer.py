"""The base class of optimizers: parameter groups, state, checkpoints and hooks."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tensor.base import Tensor
from clorch._runtime.execute.policy import Cut
from clorch._runtime.record import capture, segment
from clorch.optim._capturing import captured_step
from clorch.optim._sharding import sharded_like

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict = dict[str, Any]
_Hook = Callable[..., Any]
_Hooks = OrderedDict[int, _Hook]

_HOOK_KINDS = ("step", "state_dict", "load_state_dict")
_global_optimizer_pre_hooks: _Hooks = OrderedDict()
_global_optimizer_post_hooks: _Hooks = OrderedDict()


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()
"""The default of an option that every parameter group must give."""


class _Stepping(threading.local):
    def __init__(self) -> None:
        self.optimizers: list[int] = []


_stepping = _Stepping()


def register_optimizer_step_pre_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before every optimizer's step."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after every optimizer's step."""
    return add_hook(_global_optimizer_post_hooks, hook)


def _step_hooks(optimizer: Any) -> list[_Hook]:
    own = [vars(optimizer).get(f"_optimizer_step_{moment}_hooks", {}) for moment in ("pre", "post")]
    return [
        hook for table in (_global_optimizer_pre_hooks, *own, _global_optimizer_post_hooks) for hook in table.values()
    ]


def _call_with_hooks(step: _Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    optimizer = args[0]
    own = vars(optimizer)  # A wrapper around another optimizer may never have called `__init__`.
    for hook in (*_global_optimizer_pre_hooks.values(), *own.get("_optimizer_step_pre_hooks", {}).values()):
        replaced = hook(optimizer, args, kwargs)
        if isinstance(replaced, tuple) and len(replaced) == 2:
            args, kwargs = replaced
        elif replaced is not None:
            raise RuntimeError(f"A step pre-hook returned {replaced}. Return (args, kwargs), or None to keep them")
    own["_opt_called"] = True
    result = step(*args, **kwargs)
    for hook in (*own.get("_optimizer_step_post_hooks", {}).values(), *_global_optimizer_post_hooks.values()):
        hook(optimizer, args, kwargs)
    return result


def _placed_like(param: Tensor, value: Any, key: Any = None) -> Any:
    """Saved state on its parameter's device, and in its dtype if that is a float. A step count stays as it is."""
    if isinstance(value, Tensor):
        if key == "step":
            return value
        return sharded_like(param, value.to(param.device, param.dtype if param.is_floating_point() else value.dtype))
    if isinstance(value, dict):
        return {name: _placed_like(param, item, name) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        container: Any = type(value)
        return container(_placed_like(param, item) for item in value)
    return value


class Optimizer:
    """Updates `params`, which are tensors, named tensors, or dictionaries that override `defaults` for a group.

    A subclass defines `step`. When the outermost `step` returns, the work recorded so far is launched as one program.
    """

    defaults: dict[str, Any]
    state: defaultdict[Any, Any]
    param_groups: list[dict[str, Any]]
    # During `_step_if`: a flag without which the step changes nothing.
    _allowed: Tensor | None = None
    _optimizer_step_pre_hooks: _Hooks
    _optimizer_step_post_hooks: _Hooks
    _optimizer_state_dict_pre_hooks: _Hooks
    _optimizer_state_dict_post_hooks: _Hooks
    _optimizer_load_state_dict_pre_hooks: _Hooks
    _optimizer_load_state_dict_post_hooks: _Hooks

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._patch_step_function()

    @classmethod
    def _patch_step_function(cls) -> None:
        """Wrappers of other optimizers call this in place of `__init__`."""
        if not getattr(cls.step, "hooked", False):
            cls.step = cls.profile_hook_step(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params takes an iterable of tensors or of groups. Put a single tensor in a list")
        self.defaults, self.state, self.param_groups = defaults, defaultdict(dict), []
        self._add_missing_hook_tables()
        given: list[Any] = list(params)
        if not given:
            raise ValueError("Nothing to optimize: params is an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    @staticmethod
    def _group_tensors_by_device_and_dtype(tensorlistlist: Any, with_indices: bool = False) -> Any:
        from clorch._compat import optimizers

        return optimizers._group_tensors_by_device_and_dtype(tensorlistlist, with_indices)

    def _add_missing_hook_tables(self) -> None:
        for kind in _HOOK_KINDS:
            for moment in ("pre", "post"):
                vars(self).setdefault(f"_optimizer_{kind}_{moment}_hooks", OrderedDict())

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._add_missing_hook_tables()
        self.defaults.setdefault("differentiable", False)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines += [""] * (index > 0) + [f"Parameter Group {index}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a `step` so that it runs the hooks once, and ends the pending program if it is the outermost."""

        @functools.wraps(func)
        def step(*args: Any, **kwargs: Any) -> Any:
            active = _stepping.optimizers
            if id(args[0]) in active:
                return func(*args, **kwargs)
            try:
                _stepping.optimizers = [*active, id(args[0])]
                recording = capture.current()
                with contextlib.nullcontext() if recording is None else captured_step(recording, args[0], _step_hooks):
                    result = _call_with_hooks(func, args, kwargs)
            finally:
                _stepping.optimizers = active
            if not active:
                segment.flush(Cut.STEP)
            return result

        vars(step)["hooked"] = True
        return step

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def _can_skip_unread(self) -> bool:
        """Whether `step` honours `_allowed`, and nothing in Python could tell that from a step that was not taken."""
        return False

    def _step_if(self, allowed: Tensor, /, **kwargs: Any) -> Any:
        """Take a step if the flag is true. Where possible the step's program decides, and the flag is not read."""
        if not self._can_skip_unread():
            return self.step(**kwargs) if allowed else None
        try:
            self._allowed = allowed
            return self.step(**kwargs)
        finally:
            del self._allowed

    def _runs_only(self, step: Callable[..., Any]) -> bool:
        """Whether `self.step()` runs the given function, with no override, patch or hook around it."""
        hooks = (self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks)
        hooked = any((*hooks, _global_optimizer_pre_hooks, _global_optimizer_post_hooks))
        return getattr(self.step, "__func__", None) is step and not hooked

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                grad = param._grad
                if set_to_none or grad is None:
                    param._grad = None
                else:
                    (grad.requires_grad_(False) if grad.grad_fn is None else grad.detach_()).zero_()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group. Options that it lacks come from `defaults`."""
        if not isinstance(param_group, dict):
            raise TypeError(f"add_param_group() takes a dict, not {type(param_group)}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("A set of parameters changes its order between runs. Pass a list")
        given = [given] if isinstance(given, Tensor) else list(given)
        params = [item[1] if isinstance(item, tuple) else item for item in given]
        names = [item[0] for item in given if isinstance(item, tuple)]
        self._check_new_params(params, names)
        for option, default in self.defaults.items():
            if default is required and option not in param_group:
                raise ValueError(f"A parameter group lacks the option {option}, which has no default")
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        if self.param_groups and ("param_names" in param_group) != ("param_names" in self.param_groups[0]):
            raise ValueError("Some parameter groups name their parameters and some do not. Name all or none")
        self.param_groups.append(param_group)

    def _check_new_params(self, params: list[Any], names: list[str]) -> None:
        if names and len(names) != len(params):
            raise ValueError("Some parameters of this group have names and some do not. Name all or none")
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"params holds a {type(param).__name__}, which is not a tensor")
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError(
                    "params holds a non-leaf Tensor, which gets no gradient. Pass the leaf "
                    "it was computed from, or its detach(). If fully_shard has gathered it, call reshard() first"
                )
        identities = set(map(id, params))
        if len(identities) != len(params):
            warnings.warn("This group has duplicate parameters. List each one once", stacklevel=4)
        if any(id(param) in identities for group in self.param_groups for param in group["params"]):
            raise ValueError("A parameter of this group already belongs to another group")

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its position. Tensors are not copied."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        positions: dict[int, int] = {}
        groups, first = [], 0
        for group in self.param_groups:
            positions |= {id(p): at for at, p in enumerate(group["params"], first) if id(p) not in positions}
            options = {key: value for key, value in group.items() if key != "params"}
            groups.append(options | {"params": [positions[id(param)] for param in group["params"]]})
            first += len(group["params"])
        state = {positions[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return self._through(self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups})

    def _through(self, hooks: _Hooks, state_dict: StateDict) -> StateDict:
        for hook in list(hooks.values()):
            replaced = hook(self, state_dict)
            state_dict = state_dict if replaced is None else replaced
        return state_dict

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Restore what `state_dict()` returned. Parameters are matched by position."""
        state_dict = self._through(self._optimizer_load_state_dict_pre_hooks, state_dict.copy())
        groups = copy.deepcopy(state_dict["param_groups"])
        if len(groups) != len(self.param_groups):
            raise ValueError("The saved state and this optimizer differ in how many parameter groups they have")
        params: dict[Any, Tensor] = {}
        for saved, present in zip(groups, self.param_groups, strict=True):
            if len(saved["params"]) != len(present["params"]):
                raise ValueError("A saved parameter group and this optimizer's differ in how many parameters they hold")
            params.update(zip(saved["params"], present["params"], strict=True))
            saved["params"] = present["params"]
            if "param_names" in present:
                saved.setdefault("param_names", present["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _placed_like(params[key], value) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)` may return a new `(args, kwargs)`."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)` runs after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer)` runs before the state is collected."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend=prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer, state_dict)` may change the dictionary or return another."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend=prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer, state_dict)` gets a shallow copy, and may change it or return another."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend=prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer)` runs once the state is loaded."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend=prepend)

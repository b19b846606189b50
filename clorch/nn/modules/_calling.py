"""Calling a module, and the hooks around the call."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch.nn.modules._backward_hooks import HookedCall, hook_last_op
from clorch.nn.modules._members import Hooks, Members

Flags = OrderedDict[int, bool]

_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Flags = OrderedDict()
_global_forward_hooks_always_called: Flags = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_hooks_are_full = True


def add_global_backward_hook(hook: Callable[..., Any], *, full: bool) -> RemovableHandle:
    global _global_hooks_are_full
    if _global_backward_hooks and _global_hooks_are_full != full:
        raise RuntimeError("There cannot be both regular and full backward hooks that apply to all modules")
    _global_hooks_are_full = full
    return add_hook(_global_backward_hooks, hook)


class Calling(Members):
    """The part of `Module` that runs `forward`. Global hooks run before the module's own."""

    forward: Callable[..., Any]
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Flags
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Flags
    _forward_hooks_always_called: Flags
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None
    _compiled_call_impl: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
        ):
            return _CallWithHooks(self, args, kwargs).run()
        return self.forward(*args, **kwargs)

    def _wrapped_call_impl(self, *args: Any, **kwargs: Any) -> Any:
        return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        return _CallWithHooks(self, args, kwargs).run()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # In PyTorch a call goes through `_call_impl`. Only classes that override it pay for that step here.
        if "_call_impl" in vars(cls) and cls.__call__ is Calling.__call__:
            cls.__call__ = Calling._wrapped_call_impl  # type: ignore[method-assign]

    def _get_backward_pre_hooks(self) -> list[Callable[..., Any]]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Callable[..., Any]], list[Callable[..., Any]]]:
        """The full hooks, and those of the older kind."""
        full: list[Callable[..., Any]] = []
        older: list[Callable[..., Any]] = []
        (full if _global_hooks_are_full else older).extend(_global_backward_hooks.values())
        (full if self._is_full_backward_hook else older).extend(self._backward_hooks.values())
        return full, older

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`. What it returns replaces the arguments."""
        return add_hook(
            self._forward_pre_hooks, hook, (self._forward_pre_hooks_with_kwargs, with_kwargs), prepend=prepend
        )

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], result)` after `forward`. What it returns replaces the result."""
        options = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, hook, *options, prepend=prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when gradients reach the outputs. What it returns replaces them."""
        return add_hook(self._backward_pre_hooks, hook, prepend=prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when gradients reach the inputs. It may replace `grad_input`."""
        self.__commit_to_backward_hooks(full=True)
        return add_hook(self._backward_hooks, hook, prepend=prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Like `register_full_backward_hook`, but `grad_input` is that of the module's last op."""
        self.__commit_to_backward_hooks(full=False)
        return add_hook(self._backward_hooks, hook)

    def __commit_to_backward_hooks(self, *, full: bool) -> None:
        if self._is_full_backward_hook not in (None, full):
            raise RuntimeError("This module would mix both regular and full backward hooks. Register only one kind")
        self._is_full_backward_hook = full


class _CallWithHooks:
    def __init__(self, module: Calling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs
        self.result: Any = None

    def run(self) -> Any:
        module = self.module
        pre_hooks, (full_hooks, older_hooks) = module._get_backward_pre_hooks(), module._get_backward_hooks()
        backward = HookedCall(module, pre_hooks, full_hooks) if pre_hooks or full_hooks else None
        remaining = self._forward_hooks()
        try:
            self._run_pre_hooks()
            if backward is not None:
                self.args = backward.watch_inputs(self.args)
            self.result = module.forward(*self.args, **self.kwargs)
            for key, hook in remaining:
                self._run_forward_hook(key, hook)
        except Exception:
            self._run_after_failure(remaining)
            raise
        if older_hooks:
            hook_last_op(module, self.result, older_hooks)
        return self.result if backward is None else backward.watch_result(self.result)

    def _run_pre_hooks(self) -> None:
        module = self.module
        for key, hook in [*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
            if key not in module._forward_pre_hooks_with_kwargs:
                returned = hook(module, self.args)
                if returned is not None:
                    self.args = returned if isinstance(returned, tuple) else (returned,)
            elif (returned := hook(module, self.args, self.kwargs)) is not None:
                if not isinstance(returned, tuple) or len(returned) != 2:
                    raise RuntimeError(
                        f"A forward pre-hook returned {returned}. Return (args, kwargs), or None to keep them"
                    )
                self.args, self.kwargs = returned

    def _forward_hooks(self) -> Iterator[tuple[int, Callable[..., Any]]]:
        """A generator, so that it includes hooks added during `forward` and remembers which have run."""
        yield from [*_global_forward_hooks.items(), *self.module._forward_hooks.items()]

    def _run_forward_hook(self, key: int, hook: Callable[..., Any]) -> None:
        if key in self.module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs:
            returned = hook(self.module, self.args, self.kwargs, self.result)
        else:
            returned = hook(self.module, self.args, self.result)
        if returned is not None:
            self.result = returned

    def _run_after_failure(self, remaining: Iterator[tuple[int, Callable[..., Any]]]) -> None:
        for key, hook in remaining:
            if key in self.module._forward_hooks_always_called or key in _global_forward_hooks_always_called:
                try:
                    self._run_forward_hook(key, hook)
                except Exception as error:
                    warnings.warn(f"A hook with always_call=True failed after an earlier error: {error}", stacklevel=4)

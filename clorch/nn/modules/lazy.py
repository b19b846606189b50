"""Modules that take some of their sizes from their first input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from clorch._core.tensor.base import Tensor
from clorch.nn.parameter import is_lazy

if TYPE_CHECKING:
    from clorch.nn.modules.module import Module as _Base
else:
    _Base = object

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin(_Base):
    """Goes before a module class. The first call runs `initialize_parameters` on its arguments.

    That must materialize every uninitialized parameter and buffer. The module then turns into `cls_to_become`, if set.
    """

    cls_to_become: type[Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def __uninitialized(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        members = self._parameters | self._buffers
        return ((prefix + name, member) for name, member in members.items() if is_lazy(member))

    def has_uninitialized_params(self) -> bool:
        return any(self.__uninitialized())

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"initialize_parameters is not implemented for {type(self).__name__}")

    def _infer_parameters(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        module.initialize_parameters(*args, **(kwargs or {}))
        if module.has_uninitialized_params():
            raise RuntimeError(f"{module._get_name()} still has uninitialized parameters or buffers")
        for handle in ("_load_hook", "_initialize_hook"):
            vars(module).pop(handle).remove()
        module.__class__ = module.cls_to_become or type(module)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        entries: dict[str, Any] = {}
        super()._save_to_state_dict(entries, prefix, True)
        for key, value in entries.items():
            is_kept = keep_vars or is_lazy(value) or not isinstance(value, Tensor)
            destination[key] = value if is_kept else value.detach()

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for key, member in self.__uninitialized(prefix):
            if isinstance(saved := state_dict.get(key), Tensor):
                member.materialize(saved.shape)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # What was saved uninitialized has nothing to copy, and is not missing either.
        still_lazy = {key for key, _ in self.__uninitialized(prefix) if is_lazy(state_dict.get(key))}
        for key in still_lazy:
            del state_dict[key]
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        missing_keys[:] = [key for key in missing_keys if key not in still_lazy]

"""A wrapper's state dicts, which have the keys of the model without its wrappers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch._runtime.observe import callsite
from clorch.distributed.fsdp import api
from clorch.distributed.fsdp._first.carrier import Carrier
from clorch.distributed.fsdp._first.parts import Part, Place
from clorch.distributed.fsdp._first.wrapper import PREFIX, Wrapper, clean_name, own_modules
from clorch.distributed.fsdp.api import OptimStateDictConfig, StateDictConfig, StateDictSettings, StateDictType
from clorch.nn import Module
from clorch.overrides import is_tensor_like

_CONFIGS = {
    StateDictType.FULL_STATE_DICT: (api.FullStateDictConfig, api.FullOptimStateDictConfig),
    StateDictType.LOCAL_STATE_DICT: (api.LocalStateDictConfig, api.LocalOptimStateDictConfig),
    StateDictType.SHARDED_STATE_DICT: (api.ShardedStateDictConfig, api.ShardedOptimStateDictConfig),
}


def _settings_of(kind: StateDictType, *given: Any) -> StateDictSettings:
    if kind not in _CONFIGS:
        raise KeyError(f"Expected a StateDictType, but got {kind!r}")
    configs = [wanted() if config is None else config for wanted, config in zip(_CONFIGS[kind], given, strict=True)]
    for wanted, config in zip(_CONFIGS[kind], configs, strict=True):
        if type(config) is not wanted:
            raise RuntimeError(f"{kind.name} takes a {wanted.__name__}, not a {type(config).__name__}")
    return StateDictSettings(kind, *configs)


class ModelState(Wrapper):
    def __init__(self) -> None:
        super().__init__()
        self._settings = _settings_of(StateDictType.FULL_STATE_DICT, None, None)
        # The dtypes that buffers had before mixed precision converted them, and in which they are saved.
        self._buffer_dtypes: dict[Place, dtypes.dtype] = {}
        self._register_state_dict_hook(ModelState._finish_state_dict)
        self.register_load_state_dict_post_hook(ModelState._finish_loading)

    @staticmethod
    def get_state_dict_type(module: Module) -> Any:
        """The settings that a model's wrappers share, or None if it has no wrapper."""
        found = [wrapper._settings for wrapper in Wrapper.fsdp_modules(module)]
        if any(settings != found[0] for settings in found):
            raise AssertionError("The wrappers' state dict settings differ. Call set_state_dict_type() on the model")
        return StateDictSettings(**vars(found[0])) if found else None

    @staticmethod
    def set_state_dict_type(
        module: Module,
        state_dict_type: StateDictType,
        state_dict_config: StateDictConfig | None = None,
        optim_state_dict_config: OptimStateDictConfig | None = None,
    ) -> Any:
        """Choose what `state_dict` and `optim_state_dict` give. Returns the earlier settings."""
        before = ModelState.get_state_dict_type(module)
        settings = _settings_of(state_dict_type, state_dict_config, optim_state_dict_config)
        for wrapper in Wrapper.fsdp_modules(module):
            wrapper._settings = settings
        return before

    @staticmethod
    @contextlib.contextmanager
    def state_dict_type(
        module: Module,
        state_dict_type: StateDictType,
        state_dict_config: StateDictConfig | None = None,
        optim_state_dict_config: OptimStateDictConfig | None = None,
    ) -> Iterator[None]:
        """`set_state_dict_type` for one block."""
        before = ModelState.set_state_dict_type(module, state_dict_type, state_dict_config, optim_state_dict_config)
        try:
            yield
        finally:
            if before is not None:
                ModelState.set_state_dict_type(module, **vars(before))

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """All ranks must call this."""
        config = self._settings.state_dict_config
        with contextlib.ExitStack() as stack:
            if isinstance(config, api.FullStateDictConfig):
                stack.enter_context(self._summoned(False, config.rank0_only, config.offload_to_cpu, False))
            else:
                self._show_dtensors(stack)
            for (module, name), dtype in self._buffer_dtypes.items():
                if (buffer := module._buffers.get(name)) is not None:
                    stack.callback(module._buffers.__setitem__, name, buffer)
                    module._buffers[name] = buffer.to(dtype)
            return super().state_dict(*args, **kwargs)

    def _show_dtensors(self, stack: contextlib.ExitStack) -> None:
        self._carrier.settle()
        for part in self._carrier.parts.values():
            local = part.local_of(part.parameter.detach()) if part.is_summoned() else part.parameter
            stack.callback(part.hide)
            part.show(part.sharded_of(local))

    def _finish_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any) -> None:
        config = self._settings.state_dict_config
        is_kept = not (getattr(config, "rank0_only", False) and self.rank)
        own = {part.parameter for part in self._carrier.parts.values()}
        for key in [key for key in state if key.startswith(prefix + PREFIX)]:
            value = state.pop(key)
            if is_kept and isinstance(value, Tensor):
                value = value.detach() if value in own else value  # With `keep_vars`, it is about to be a part again.
                value = value.cpu() if config.offload_to_cpu else value
            if is_kept:
                state[prefix + key.removeprefix(prefix + PREFIX)] = value

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes whole tensors and DTensors, whatever the settings."""
        self._carrier.settle()
        parts = {place: part for part in self._carrier.parts.values() for place in part.places}
        errors = rest[-1]
        for path, module in own_modules(self._fsdp_wrapped_module):
            for name in module._parameters:
                key, part = prefix + clean_name(path + name), parts.get((module, name))
                if part is not None and is_tensor_like(state_dict.get(key)):
                    state_dict[key] = _fitted(part, clean_name(key), state_dict[key], errors)
        entries = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        state_dict.update({prefix + PREFIX + key.removeprefix(prefix): value for key, value in entries.items()})
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _finish_loading(self, incompatible: Iterable[list[str]]) -> None:
        self._carrier.settle()
        for keys in incompatible:
            keys[:] = map(clean_name, keys)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        keys = super().load_state_dict(state_dict, strict, assign)
        # peft guesses a prefix from the names of the parameters, and drops the result.
        if state_dict and len(keys.unexpected_keys) == len(state_dict):
            callsite.warn(f"Nothing was loaded: the model has none of the keys, such as {keys.unexpected_keys[0]!r}")
        return keys


def warn_of_parts(carrier: Carrier, *arguments: Any) -> None:
    """A hook for a wrapped module's `state_dict`. Only one rank may be calling, so it cannot gather."""
    if not carrier.is_summoned and any(part.is_seen_flattened() for part in carrier.parts.values()):
        callsite.warn(
            "This state dict holds only this rank's parts of some parameters, so it is no checkpoint. Call "
            "state_dict() on the FullyShardedDataParallel wrapper, on all ranks, and not on its module"
        )


def _fitted(part: Part, key: str, saved: Any, errors: list[str]) -> Tensor:
    if tuple(saved.shape) not in (part.shape, part.stored_shape):
        errors.append(f"size mismatch for {key}: the checkpoint has {saved.shape}, but the model has {part.shape}.")
        unchanged: Tensor = part.parameter
        return unchanged
    if not isinstance(saved, Tensor):  # A lazy loader's entry becomes a tensor when it is copied.
        saved = empty(tuple(saved.shape), dtype=saved.dtype, device="cpu").copy_(saved)
    if part.is_summoned():
        whole: Tensor = saved.full_tensor() if hasattr(saved, "full_tensor") else saved
        return whole
    return part.local_of(saved.detach()).to(part.home, copy=True)

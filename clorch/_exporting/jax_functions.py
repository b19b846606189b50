"""`clorch.to_jax`: a module as a tree of arrays and a pure function."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._exporting.derivatives import Differentiable
from clorch._exporting.graphs import checks_so_far
from clorch._exporting.modules import Lender
from clorch._operators.comparison import where
from clorch._operators.joining import stack
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.record.capture import CaptureError
from clorch._runtime.system.deferred import jax, jnp
from clorch.nn.modules.module import Module

State = dict[str, dict[str, Any]]

_MOST_SIGNATURES = 64
_PLAIN = (bool, int, float, complex, str, bytes)


def to_jax(module: Module) -> tuple[State, Callable[..., tuple[Any, State]]]:
    """The module's tensors as a tree of JAX arrays, and a pure function that runs it in its present mode.

    The state has three dicts by name: "parameters", "frozen" for those that need no gradient, and "buffers".
    `apply(state, *args, rng=None, **kwargs)` returns the module's result and the new state. `rng` is a JAX key.
    """
    if not isinstance(module, Module):
        raise TypeError(f"to_jax() takes a Module, not {type(module).__name__}")
    function = _PureModule(module)
    state: State = {"parameters": {}, "frozen": {}, "buffers": {}}
    for (group, name), tensor in zip(function.names, function.tensors, strict=True):
        state[group][name] = _array_of(name, tensor)
    return state, function.apply


def _array_of(name: str, tensor: Tensor) -> Any:
    if tensor.is_meta or tensor.is_sparse:
        raise TypeError(f"to_jax() needs dense tensors with data, but {name} is not one")
    wide = np.array(on_host(tensor))
    narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype))
    if narrow.dtype != wide.dtype and (wide.dtype.kind in "fc" or not np.array_equal(narrow, wide)):
        raise TypeError(f"{name} is {tensor.dtype}, which JAX would narrow. Turn on jax_enable_x64, or convert it")
    return jnp.asarray(narrow)


class _Array(NamedTuple):
    """Marks an array's place among the arguments or in the result."""

    position: int


class _PureModule:
    def __init__(self, module: Module) -> None:
        self.lender = lender = Lender(module)
        self.names = [
            ("parameters" if each.requires_grad else "frozen", name) for name, each in lender.parameters.items()
        ]
        self.names += [("buffers", name) for name in lender.buffers if name not in lender.parameters]
        self.tensors = [lender.state[name] for _, name in self.names]
        self.device = next((each.device for each in self.tensors if not each.is_cpu), devices.CPU)
        self._call_for = functools.lru_cache(_MOST_SIGNATURES)(functools.partial(_Call, self))

    def apply(self, state: Mapping[str, Mapping[str, Any]], /, *args: Any, rng: Any = None, **kwargs: Any) -> Any:
        arrays = self._flat(state)
        specs = [self._state_spec(array, index) for index, array in enumerate(arrays)]
        leaves, structure = jax.tree.flatten((args, kwargs))
        statics: list[Any] = []
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                raise TypeError("A function from to_jax() takes JAX arrays. Convert a tensor with its jax() method")
            is_array = isinstance(leaf, jax.Array | np.ndarray)
            # Types keep 1, 1.0 and True apart.
            statics.append((_Array, len(arrays)) if is_array else (type(leaf), leaf))
            if is_array:
                arrays.append(jnp.asarray(leaf))
                specs.append(spec_of(leaf.shape, _argument_dtype(leaf), self.device))
        call = self._call_for(tuple(specs), structure, tuple(statics))
        results = call.run(_seed(rng, call.random_line), arrays)
        new_state = {group: dict(members) for group, members in state.items()}
        for index, array in zip(call.changed, results[len(results) - len(call.changed) :], strict=True):
            group, name = self.names[index]
            new_state[group][name] = jax.lax.stop_gradient(array).astype(arrays[index].dtype)
        leaves = [results[each.position] if type(each) is _Array else each for each in call.result_leaves]
        return call.result_structure.unflatten(leaves), new_state

    def _flat(self, state: Mapping[str, Mapping[str, Any]]) -> list[Any]:
        if not isinstance(state, Mapping) or not all(isinstance(members, Mapping) for members in state.values()):
            raise TypeError('The first argument is the whole state, as in {**state, "parameters": parameters}')
        given, own = {(group, name) for group in state for name in state[group]}, set(self.names)
        if given != own:
            group, name = min(given ^ own)
            problem = "lacks" if (group, name) in own else "has the unknown entry"
            raise ValueError(f"The state {problem} [{group!r}][{name!r}]")
        arrays = [(group, jnp.asarray(state[group][name])) for group, name in self.names]
        return [array if group == "parameters" else jax.lax.stop_gradient(array) for group, array in arrays]

    def _state_spec(self, array: Any, index: int) -> Spec:
        tensor = self.tensors[index]
        if array.shape != tensor.shape:
            raise ValueError(f"{self.names[index][1]} has the shape {array.shape}, not {tuple(tensor.shape)}")
        is_own = array.dtype == jax.dtypes.canonicalize_dtype(tensor.dtype._numpy)
        return spec_of(array.shape, tensor.dtype if is_own else dtypes.of(array), tensor.device)


def _argument_dtype(array: Any) -> dtypes.dtype:
    """Outside its 64-bit mode, JAX's int32 stands for the int64 that PyTorch's labels and indices have."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return dtypes.int64 if dtype == jax.dtypes.canonicalize_dtype(np.int64) else dtypes.of(np.empty(0, dtype))


def _seed(rng: Any, random_line: str | None) -> Any:
    if rng is not None:
        return jax.random.bits(rng, (2,), np.uint32)
    if random_line is not None:
        raise TypeError(
            f"Pass a key as rng=, or call eval() before to_jax(). Random numbers are drawn at\n{random_line}"
        )
    return np.zeros(2, np.uint32)


class _Call:
    """The module for one set of shapes and of Python arguments."""

    def __init__(self, owner: _PureModule, specs: Sequence[Spec], structure: Any, statics: Sequence[Any]) -> None:
        self.owner, self.structure, self.statics = owner, structure, statics
        self.result_structure: Any = None
        function = Differentiable(self._on_tensors, specs, owner.lender.borrowed)
        self.random_line = function.graph.random_line
        self.run = jax.jit(lambda seed, arrays: function.call(seed, arrays, None))

    def _on_tensors(self, tensors: list[Tensor]) -> list[Tensor]:
        """The tensors of the result, then those of the state that changed."""
        names, lender = self.owner.names, self.owner.lender
        # Modules choose paths by these flags, and must choose alike whether or not JAX asks for a gradient.
        for (group, _), tensor in zip(names, tensors, strict=False):
            tensor.requires_grad_(tensor.requires_grad or group == "parameters")
        state = {name: tensor for (_, name), tensor in zip(names, tensors, strict=False)}
        before = [tensor._storage.value for tensor in state.values()]
        lender.hold(state)
        leaves = [tensors[each].clone() if kind is _Array else each for kind, each in self.statics]
        args, kwargs = self.structure.unflatten(leaves)
        results = self._note_result(lender.module(*args, **kwargs))
        if passed := [flag for flag, _ in checks_so_far()]:  # JAX cannot raise, and marks a bad index with NaN.
            poison = where(stack([flag.to(passed[0].device) for flag in passed]).all(), 1.0, math.nan)
            results = [each * poison if each.is_floating_point() else each for each in results]
        after, self.changed = lender.held(), []
        for index, (name, tensor) in enumerate(state.items()):
            now = after[name]
            if now is None or now.shape != self.owner.tensors[index].shape:
                raise CaptureError(f"This model cannot become a pure function. It changes the shape of {name}")
            if now is not tensor or now._storage.value is not before[index]:
                self.changed.append(index)
                results.append(now.detach())
        return results

    def _note_result(self, result: Any) -> list[Tensor]:
        leaves, self.result_structure = jax.tree.flatten(_in_plain_containers(result))
        tensors: list[Tensor] = []
        self.result_leaves = []
        for leaf in leaves:
            if not isinstance(leaf, (Tensor, *_PLAIN)):
                raise TypeError(
                    f"The module returns a {type(leaf).__name__}, which JAX cannot. "
                    "Leave it out, as use_cache=False does in transformers, or register it with jax.tree_util"
                )
            self.result_leaves.append(_Array(len(tensors)) if isinstance(leaf, Tensor) else leaf)
            tensors += [leaf] if isinstance(leaf, Tensor) else []
        return tensors


def _in_plain_containers(tree: Any) -> Any:
    """JAX knows only exact types, and models return subclasses of dict and tuple."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return _in_plain_containers(dict(leaf))
        return _in_plain_containers(tuple(leaf)) if isinstance(leaf, tuple | list) else leaf

    return jax.tree.map(plain, tree)

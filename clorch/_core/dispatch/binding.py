"""How an op's arguments reach its body: which are inputs of the kernel, and what they are converted to."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.dispatch import promotion
from clorch._core.dispatch.promotion import Promote
from clorch._core.dispatch.signature import Role, Signature, as_number, needs_uint64
from clorch._core.dispatch.traits import Traits
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes, half_complex, keys
from clorch._runtime.ir.arrays import cast, xp
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.ir.outlines import Parameters

_ndarray = np.ndarray


class Slot(NamedTuple):
    """One input of the kernel. Only the dtype, the device and the rank of its spec hold for every call."""

    parameter: str
    role: Role
    spec: Spec
    number_type: type | None = None


@functools.cache
def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class Binding:
    """What the calls of an op share if they differ only in sizes, strides and ints."""

    def __init__(
        self, body: Callable[..., Any], signature: Signature, traits: Traits, arguments: Sequence[Any]
    ) -> None:
        self.body, self.signature, self.traits = body, signature, traits
        self.slots: list[Slot] = []
        # For each parameter that is not static, the index of its slot. For a sequence a list of them, or of None.
        self.places: dict[str, Any] = {}
        for position, argument in enumerate(arguments):
            if not is_static(signature, position, argument):
                self._place(position, argument)
        self.device = self._common_device(dict(zip(signature.names, arguments, strict=True)).get("device"))
        self.compute, self.result = self._dtypes()
        self.packed_slots = [index for index, slot in enumerate(self.slots) if slot.spec.dtype is dtypes.complex32]
        self.packs_results = self._is_for_half_complex(arguments)
        # Whether the body and the rules see complex64 in place of complex32.
        self.unpacks = self.packs_results or bool(self.packed_slots)
        self.conversions = self._conversions()
        self.is_widened = self.compute is not self.result
        # All that decides what the body computes, besides its static arguments and the specs.
        self.detail = (body, self.places, self.conversions, self.compute, self.result, dtypes.default, traits.residuals)
        # These are learnt from the body's first run.
        self.returns_several = False
        self.result_dtypes: list[dtypes.dtype] | None = None
        self.derivative: Any = None
        self.advisor: Any = None
        # The same for bindings that differ only in how many like tensors their sequences hold.
        self.family: Any = None

    @property
    def key(self) -> str | None:
        return keys.key_of(self.detail)

    def _place(self, position: int, argument: Any) -> None:
        signature = self.signature
        name, role = signature.names[position], signature.roles[position]
        if not signature.takes_sequence[position]:
            self.places[name] = self._add_slot(name, role, argument)
        elif isinstance(argument, tuple | list):
            skips_none = signature.takes_none[position]
            self.places[name] = [
                None if item is None and skips_none else self._add_slot(name, role, item) for item in argument
            ]
        else:
            raise self._wrong_type(name, "tuple of Tensors", argument)

    def _add_slot(self, name: str, role: Role, argument: Any) -> int:
        number_type = type(as_number(argument))
        if isinstance(argument, Tensor) and (role is not Role.SCALAR or argument.ndim == 0):
            self.slots.append(Slot(name, role, argument._layout.spec))
        elif role is not Role.ARRAY and number_type in (bool, int, float, complex):
            dtype = dtypes.uint64 if needs_uint64(argument) else dtypes.resolve(number_type)
            self.slots.append(Slot(name, role, spec_of((), dtype, devices.CPU), number_type))
        else:
            raise self._wrong_type(name, "Number" if role is Role.SCALAR else "Tensor", argument)
        return len(self.slots) - 1

    def _wrong_type(self, name: str, expected: str, argument: Any) -> TypeError:
        return TypeError(
            f"{self.signature.name}(): argument '{name}' must be {expected}, not {type(argument).__name__}"
        )

    def _common_device(self, named: devices.device | None) -> devices.device:
        specs = [slot.spec for slot in self.slots]
        found = list(dict.fromkeys(spec.device for spec in specs if spec.ndim or spec.device is not devices.CPU))
        if len(found) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {found[0]} and {found[1]}")
        return named or (found[0] if found else devices.CPU)

    def _dtypes(self) -> tuple[dtypes.dtype | None, dtypes.dtype | None]:
        promoted = [slot.number_type or slot.spec for slot in self.slots if slot.role in (Role.ARRAY, Role.OPERAND)]
        if not promoted:
            return None, None
        compute = result = None
        if self.traits.promote is not Promote.NONE:
            compute, result = promotion.decide(self.traits.promote, self.signature.name, promoted, self.device)
        seen = result or self.slots[0].spec.dtype
        if seen._category in self.traits.refuses:
            raise NotImplementedError(f'"{self.signature.name}" not implemented for {seen}')
        return compute, result

    def _is_for_half_complex(self, arguments: Sequence[Any]) -> bool:
        """A dtype that is asked for decides, then promotion, then the first complex tensor."""
        deciding = [argument for argument in arguments if type(argument) is dtypes.dtype]
        deciding += [self.result] if self.result is not None else []
        deciding += [slot.spec.dtype for slot in self.slots if slot.spec.dtype.is_complex and not slot.number_type]
        return bool(deciding) and deciding[0] is dtypes.complex32

    def _conversions(self) -> list[tuple[int, dtypes.dtype]]:
        """Each slot that is converted, and to what, in order."""
        found = [(index, dtypes.complex64) for index in self.packed_slots]
        for index, slot in enumerate(self.slots):
            target = self._conversion(slot)
            if target is not None and target is not slot.spec.dtype:
                found.append((index, target))
        compute, result = self.compute, self.result
        if self.traits.rounds_operands and compute and result and result is not compute and self.device is devices.CPU:
            for index, slot in enumerate(self.slots):
                if slot.role is Role.OPERAND and slot.spec.dtype is not result:
                    found += [(index, result), (index, compute)]
        return found

    def _conversion(self, slot: Slot) -> dtypes.dtype | None:
        if slot.role is Role.RAW or self.compute is None:
            return None
        if slot.role is Role.SCALAR and slot.spec.dtype._category > max(self.compute._category, dtypes.INTEGRAL):
            raise RuntimeError(
                f"{self.signature.name}: for {self.result} tensors, argument {slot.parameter} must not be "
                f"a {'complex' if slot.spec.dtype.is_complex else 'floating point'} number"
            )
        return self.compute

    def slots_of(self, names: Collection[str]) -> list[int]:
        return [index for name in names for index, slot in enumerate(self.slots) if slot.parameter == name]

    def converted(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if not self.conversions:
            return arrays
        converted = list(arrays)
        for index in self.packed_slots:
            converted[index] = half_complex.unpacked(converted[index])
        for index, dtype in self.conversions:
            if converted[index] is not None:
                converted[index] = cast(converted[index], dtype)
        return converted

    def narrow(self, array: Any) -> Any:
        """Round a result that was computed in a wider dtype."""
        if self.is_widened and self.compute and self.result and array.dtype == self.compute._numpy:
            return cast(array, self.result)
        return array

    def widen(self, arrays: Sequence[Any]) -> Any:
        if self.is_widened and self.compute and self.result:
            wide, narrow = self.compute, self.result._numpy
            arrays = [array if array is None or array.dtype != narrow else cast(array, wide) for array in arrays]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def rounded(self, array: Any) -> Any:
        return self.widen([self.narrow(array)])


def is_static(signature: Signature, position: int, argument: Any) -> bool:
    """Whether the body gets the argument as a Python object. It does so too for an operand that was left out."""
    if signature.are_static[position] or argument is signature.defaults[position]:
        return True
    return argument is None and signature.takes_none[position]


class Call:
    """A kernel's function: the body, given the static arguments of one call."""

    def __init__(self, binding: Binding, statics: dict[str, Any], specs: list[Spec]) -> None:
        self.binding, self.statics, self.specs = binding, statics, specs

    def __call__(self, *arrays: Any) -> list[Any]:
        results = self._results(arrays)
        if self.binding.packs_results:
            for index in range(len(results) - self.binding.traits.residuals):
                results[index] = _halved(results[index])
        return results

    def unpacked(self, *arrays: Any) -> list[Any]:
        """As `half_complex.without_packing` needs it."""
        return self._results(arrays)

    def _results(self, arrays: Sequence[Any]) -> list[Any]:
        binding = self.binding
        returned = binding.body(**self._arguments(binding.converted(arrays)))
        if type(returned) is _ndarray and not binding.is_widened:  # The commonest case on the cold path.
            return [returned]
        if not isinstance(returned, (tuple, list)):
            return [binding.narrow(xp.asarray(returned))]
        binding.returns_several = True
        results = [xp.asarray(result) for result in returned]
        visible = len(results) - binding.traits.residuals
        return [binding.narrow(result) for result in results[:visible]] + results[visible:]

    def parameters(self) -> Parameters:
        """As `outlines.Resizable` has it."""
        sizes: list[int] = []
        constants: list[int] = []
        declared = self.binding.traits.sizes
        rest = [
            _without_ints(static, sizes if name in declared else constants) for name, static in self.statics.items()
        ]
        return Parameters((self.binding, *rest), sizes, constants)

    def resized(self, sizes: Iterator[Any], inputs: list[Spec], outputs: list[Spec]) -> tuple[Call, list[Spec]]:
        declared = self.binding.traits.sizes
        statics = {name: _with_ints(each, sizes) if name in declared else each for name, each in self.statics.items()}
        return Call(self.binding, statics, inputs), inputs

    def overwrite(self, arrays: list[Any]) -> None:
        function: Any = self.binding.traits.overwrite
        function(**self._arguments(arrays))

    def in_place(self, *arrays: Any) -> list[Any]:
        self.overwrite(list(arrays))
        return [arrays[0]]

    def _arguments(self, arrays: Sequence[Any]) -> dict[str, Any]:
        arguments = _unpacked_statics(self.statics) if self.binding.unpacks else self.statics.copy()
        for name, place in self.binding.places.items():
            arguments[name] = _picked(place, arrays)
        return arguments

    def named(self, names: Sequence[str], by_slot: Sequence[Any]) -> dict[str, Any]:
        """The arguments for a rule that has these parameters, given something for each input of the kernel."""
        arguments, statics, specs = {}, self.statics, self.specs
        if self.binding.unpacks:
            statics, specs = _unpacked_statics(statics), list(map(half_complex.unpacked_spec, specs))
        for name in names:
            is_spec = name.endswith("_spec")
            parameter = name[:-5] if is_spec else name
            place = self.binding.places.get(parameter)
            source = specs if is_spec else by_slot
            arguments[name] = statics[parameter] if place is None else _picked(place, source)
        return arguments


def _unpacked_statics(statics: dict[str, Any]) -> dict[str, Any]:
    return {name: dtypes.complex64 if static is dtypes.complex32 else static for name, static in statics.items()}


def _halved(result: Any) -> Any:
    if result.dtype == np.complex64:
        return half_complex.packed(result)
    return cast(result, dtypes.float16) if result.dtype == np.float32 else result


def _without_ints(static: Any, found: list[int]) -> Any:
    if type(static) is int:
        found.append(static)
        return int
    return tuple([_without_ints(item, found) for item in static]) if type(static) is tuple else static


def _with_ints(static: Any, others: Iterator[Any]) -> Any:
    if type(static) is int:
        return next(others)
    return tuple([_with_ints(item, others) for item in static]) if type(static) is tuple else static


def _picked(place: Any, by_slot: Sequence[Any]) -> Any:
    return by_slot[place] if type(place) is int else [None if index is None else by_slot[index] for index in place]

"""Builds the plan for one kind of call of an op."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.dispatch import promotion
from clorch._core.dispatch.plan import Check, Derivative, Plan, Rule
from clorch._core.dispatch.promotion import Promote
from clorch._core.dispatch.signature import Role, Signature, as_number, frozen
from clorch._core.tensor import checks, formats
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import bounds, devices, dtypes
from clorch._runtime.ir.arrays import cast, xp
from clorch._runtime.ir.bounds import Bounds
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Layout, Spec, spec_of
from clorch._runtime.observe.callsite import is_ours

Gradient = Callable[..., Any] | Mapping[str | tuple[str, ...], Callable[..., Any] | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What an op declares besides its body.

    Gradient rules, checks and bounds are functions whose parameters are picked by name from the op's own.
    `<name>_spec` gives an operand's shape and dtype without keeping its data. A gradient rule may also take `grad`,
    `result`, `residuals`, and `rounded`, a function that marks where PyTorch stores an intermediate in the result's
    dtype.
    """

    promote: Promote = Promote.NONE
    # The tensors broadcast against each other, and the result's strides follow theirs.
    pointwise: bool = False
    # The body, the rules and their helpers use `xp` alone, so they run on NumPy without being traced.
    portable: bool = False
    # On the CPU, a number or a 0-d tensor is rounded to a half result's dtype before the op computes.
    rounds_operands: bool = False
    # The dtype categories that the op refuses after promotion.
    refuses: Collection[int] = ()
    strides: Callable[[Spec, Sequence[Layout]], Layout] | None = None
    # A rule for the first parameter, or rules by name. A tuple of names shares one rule, and None means no gradient.
    # Rules are written as for `jax.vjp`, with no conjugates, and may leave their result broadcast.
    gradient: Gradient | None = None
    differentiable: bool = True
    # The op is linear in its `Array` parameters, so the tape need not keep them.
    linear: bool = False
    # The parameters (and "result") that PyTorch saves, where they are not those that our gradient reads.
    saves: Collection[str] | None = None
    # How many trailing results are only for the gradient rule.
    residuals: int = 0
    # Raises on arguments of the wrong types. It gets them all, by name, once for each kind of call.
    validate: Callable[..., None] | None = None
    # Sees `(args, kwargs)` of calls with keywords or surplus arguments, and returns those to go on with.
    adapt: Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]] | None = None
    # Gives, by name, a `Limit` for each operand whose elements it restricts, or a list of them for a sequence. It takes
    # specs and static arguments. As with PyTorch's assertions, an accelerator reports a breach later.
    limits: Callable[..., Mapping[str, Any]] | None = None
    # Raises on any other bad data, given NumPy arrays, which are read at the call. Under either check the body must
    # survive such data.
    check: Callable[..., None] | None = None
    # Gives the `Bounds` of each integer result, from those of the operands that it takes.
    bounds: Callable[..., Any] | None = None
    # A named tuple type for the results.
    returns: Callable[[Sequence[Any]], Any] | None = None
    # The name of `grad_fn`, where PyTorch's does not follow from the op's.
    node: str | None = None
    # These two are as in `Derivative`.
    node_kind: type | None = None
    flat_gradient: bool = False


class _Slot(NamedTuple):
    """One input of the kernel. It has no layout if it is a number."""

    parameter: str
    role: Role
    spec: Spec
    layout: Layout | None
    number_type: type | None = None


def build(body: Callable[..., Any], signature: Signature, traits: Traits, arguments: Sequence[Any]) -> Plan:
    if traits.validate is not None:
        traits.validate(**dict(zip(signature.names, arguments, strict=True)))
    call = _Call(signature, traits, arguments)
    layouts = [slot.layout for slot in call.slots if slot.layout is not None and slot.role is not Role.SCALAR]
    if traits.pointwise:
        checks.broadcast(*(layout.shape for layout in layouts))
    returned_several = [False]

    def function(*arrays: Any) -> list[Any]:
        returned = body(**call.arguments(arrays))
        if type(returned) is np.ndarray and call.compute is call.result:  # The commonest case on the cold path.
            return [returned]
        several = isinstance(returned, tuple | list)
        returned_several[0] = several
        if not several:
            return [call.narrow(xp.asarray(returned))]
        results = [xp.asarray(result) for result in returned]
        visible = len(results) - traits.residuals
        return [call.narrow(result) for result in results[:visible]] + results[visible:]

    try:
        kernel = Kernel(function, [slot.spec for slot in call.slots], call.device, portable=traits.portable)
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        if _raised_by_us(error):
            raise
        raise RuntimeError(f"{signature.name}: {error}") from None
    strides = traits.strides or (formats.elementwise if traits.pointwise else formats.contiguous)
    visible = kernel.outputs[: len(kernel.outputs) - traits.residuals]
    if traits.bounds is not None and any(spec.dtype._category <= dtypes.INTEGRAL for spec in visible):
        kernel.bounds = call.bounds(traits.bounds)
    plan = Plan(kernel, [strides(spec, layouts) for spec in visible], call.derivative(len(visible)), call.checks())
    if returned_several[0] and not (traits.residuals and len(visible) == 1):
        plan.pack = traits.returns or tuple
    return plan


def _raised_by_us(error: Exception) -> bool:
    """Whether the op's own `raise` made the error. If the array library did, PyTorch's would be a RuntimeError."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None or not is_ours(traceback.tb_frame):
        return False
    # JAX hides its frames and NumPy's C code has none, so the last frame may be ours though it only made a call.
    return dis.opname[traceback.tb_frame.f_code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"


@functools.cache
def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class _Call:
    """One kind of call: which arguments are kernel inputs, and what they are converted to."""

    def __init__(self, signature: Signature, traits: Traits, arguments: Sequence[Any]) -> None:
        self.signature, self.traits = signature, traits
        self.slots: list[_Slot] = []
        self.statics: dict[str, Any] = {}
        # For each other parameter, the index of its slot. For a sequence a list of them, with None for a None.
        self.places: dict[str, Any] = {}
        for position, argument in enumerate(arguments):
            self._place(position, argument)
        self.device = self._common_device()
        self.compute, self.result = self._dtypes()
        targets = [self._conversion(slot) for slot in self.slots]
        self.conversions = [
            (i, to) for i, to in enumerate(targets) if to is not None and to is not self.slots[i].spec.dtype
        ]
        if (
            traits.rounds_operands
            and self.compute
            and self.result
            and self.result is not self.compute
            and self.device is devices.CPU
        ):
            wider = [
                i
                for i, slot in enumerate(self.slots)
                if slot.role is Role.OPERAND and slot.spec.dtype is not self.result
            ]
            self.conversions += [(index, dtype) for index in wider for dtype in (self.result, self.compute)]

    def _place(self, position: int, argument: Any) -> None:
        signature = self.signature
        name, role = signature.names[position], signature.roles[position]
        if role is Role.STATIC:
            self.statics[name] = frozen(argument)
        elif argument is signature.defaults[position] or (argument is None and signature.takes_none[position]):
            self.statics[name] = argument
        elif not signature.takes_sequence[position]:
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
            self.slots.append(_Slot(name, role, argument._layout.spec, argument._layout))
        elif role is not Role.ARRAY and number_type in (bool, int, float, complex):
            self.slots.append(
                _Slot(name, role, spec_of((), dtypes.resolve(number_type), devices.CPU), None, number_type)
            )
        else:
            raise self._wrong_type(name, "Number" if role is Role.SCALAR else "Tensor", argument)
        return len(self.slots) - 1

    def _wrong_type(self, name: str, expected: str, argument: Any) -> TypeError:
        return TypeError(
            f"{self.signature.name}(): argument '{name}' must be {expected}, not {type(argument).__name__}"
        )

    def _common_device(self) -> devices.device:
        specs = [slot.spec for slot in self.slots]
        found = list(dict.fromkeys(spec.device for spec in specs if spec.ndim or spec.device is not devices.CPU))
        if len(found) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {found[0]} and {found[1]}")
        return self.statics.get("device") or (found[0] if found else devices.CPU)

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

    def _conversion(self, slot: _Slot) -> dtypes.dtype | None:
        if slot.role is Role.RAW or self.compute is None:
            return None
        if slot.role is Role.SCALAR and slot.spec.dtype._category > max(self.compute._category, dtypes.INTEGRAL):
            raise RuntimeError(
                f"{self.signature.name}: for {self.result} tensors, argument {slot.parameter} must not be "
                f"a {'complex' if slot.spec.dtype.is_complex else 'floating point'} number"
            )
        return self.compute

    def arguments(self, arrays: Sequence[Any], names: Sequence[str] | None = None) -> dict[str, Any]:
        """The body's arguments, or those that `names` picks, from the kernel's inputs."""
        converted: Any = list(arrays) if self.conversions else arrays
        for index, dtype in self.conversions:
            if converted[index] is not None:
                converted[index] = cast(converted[index], dtype)
        if names is None:
            arguments = self.statics.copy()
            for name, place in self.places.items():
                arguments[name] = converted[place] if type(place) is int else self._pick(name, converted)
            return arguments
        return self._named(names, converted)

    def _named(self, names: Sequence[str], by_slot: Sequence[Any]) -> dict[str, Any]:
        specs = [slot.spec for slot in self.slots]
        return {
            name: self._pick(name.removesuffix("_spec"), specs if name.endswith("_spec") else by_slot) for name in names
        }

    def _pick(self, name: str, by_slot: Sequence[Any]) -> Any:
        place = self.places.get(name)
        if place is None:
            return self.statics[name]
        return by_slot[place] if type(place) is int else [None if index is None else by_slot[index] for index in place]

    def narrow(self, array: Any) -> Any:
        """Round a result that was computed in a wider dtype."""
        if self.compute is not self.result and self.compute and self.result and array.dtype == self.compute._numpy:
            return cast(array, self.result)
        return array

    def _widen(self, arrays: Sequence[Any]) -> Any:
        if self.compute is not self.result and self.compute and self.result:
            wide, narrow = self.compute, self.result._numpy
            arrays = [array if array is None or array.dtype != narrow else cast(array, wide) for array in arrays]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _rounded(self, array: Any) -> Any:
        return self._widen([self.narrow(array)])

    def _slots_of(self, names: Collection[str]) -> list[int]:
        return [index for name in names for index, slot in enumerate(self.slots) if slot.parameter == name]

    def checks(self) -> list[Check]:
        limits, check = self.traits.limits, self.traits.check
        return [*(() if limits is None else self._limits(limits)), *(() if check is None else [self._check(check)])]

    def _limits(self, function: Callable[..., Mapping[str, Any]]) -> Iterator[Check]:
        conversions = dict(self.conversions)
        for name, given in function(**self._named(_parameter_names(function), ())).items():
            place = self.places.get(name, ())
            for index, limit in [(place, given)] if type(place) is int else zip(place, given, strict=False):
                if index is not None:
                    yield (
                        dataclasses.replace(limit, dtype=conversions[index]) if index in conversions else limit,
                        [index],
                    )

    def bounds(self, function: Callable[..., Any]) -> bounds.Rule:
        names = _parameter_names(function)
        reads = self._slots_of(names)

        def run(*given: Bounds) -> Sequence[Bounds]:
            by_slot: list[Any] = [None] * len(self.slots)
            for index, found in zip(reads, given, strict=True):
                by_slot[index] = found
            for index, dtype in self.conversions:
                by_slot[index] = by_slot[index] and by_slot[index].as_dtype(dtype)
            returned = function(**self._named(names, by_slot))
            return returned if isinstance(returned, tuple) else [returned]

        return run, reads

    def _check(self, function: Callable[..., None]) -> Check:
        names = _parameter_names(function)
        reads = self._slots_of(names)

        def run(*arrays: Any) -> None:
            given = dict(zip(reads, arrays, strict=True))
            function(**self.arguments([given.get(index) for index in range(len(self.slots))], names))

        return run, reads

    def derivative(self, visible: int) -> Derivative | None:
        traits = self.traits
        if not traits.differentiable:
            return None
        gradient = traits.gradient or {}
        by_names = {self.signature.names[0]: gradient} if callable(gradient) else gradient
        rules, constants = [], set()
        for key, function in by_names.items():
            names = (key,) if isinstance(key, str) else key
            if function is None:
                constants.update(self._slots_of(names))
            else:
                rules.append(self._rule(names, function, visible, shared=not isinstance(key, str)))
        linear_in = [index for index, slot in enumerate(self.slots) if traits.linear and slot.role is Role.ARRAY]
        saves = None if traits.saves is None else (frozenset(self._slots_of(traits.saves)), "result" in traits.saves)
        node = traits.node or self.signature.name.title().replace("_", "") + "Backward0"
        return Derivative(
            node, rules, frozenset(constants), frozenset(linear_in), saves, traits.node_kind, traits.flat_gradient
        )

    def _rule(self, targets: Sequence[str], function: Callable[..., Any], visible: int, shared: bool) -> Rule:
        parameters = _parameter_names(function)
        names = [name for name in parameters if name not in ("grad", "result", "residuals", "rounded")]

        def run(grads: Sequence[Any], operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
            arguments = self.arguments(operands, names)
            if "grad" in parameters:
                arguments["grad"] = self._widen(grads)
            if "result" in parameters:
                arguments["result"] = self._widen(results[:visible])
            if "residuals" in parameters:
                arguments["residuals"] = results[visible:]
            if "rounded" in parameters:
                arguments["rounded"] = self._rounded
            returned = function(**arguments)
            found = []
            for name, grad in zip(targets, returned if shared else [returned], strict=True):
                place = self.places.get(name, ())
                found += [grad] if type(place) is int else [grad[i] for i, slot in enumerate(place) if slot is not None]
            # PyTorch rounds each element of a pointwise gradient before it undoes the broadcasting.
            return [self.narrow(grad) for grad in found] if self.traits.pointwise else found

        reads_results = "result" in parameters or "residuals" in parameters
        return Rule(self._slots_of(targets), run, frozenset(self._slots_of(names)), reads_results)

"""Counts the floating point operations of products and convolutions, in both passes."""

from __future__ import annotations

import collections
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

from clorch._core.support.missing import missing_names
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.namespaces import aten
from clorch._dispatching.operators import OpOverloadPacket
from clorch.utils._python_dispatch import TorchDispatchMode
from clorch.utils.module_tracker import ModuleTracker

__all__ = ["FlopCounterMode", "register_flop_formula"]

Shape = Sequence[int]
Formula = Callable[..., int]

flop_registry: dict[Any, Formula] = {}


def _given_shapes(formula: Formula) -> Formula:
    @functools.wraps(formula)
    def count(*args: Any, out_val: Any = None, **kwargs: Any) -> int:
        args, kwargs, out_shape = trees.mapped_where(Tensor, lambda tensor: tensor.shape, (args, kwargs, out_val))
        return formula(*args, out_shape=out_shape, **kwargs)

    return count


def register_flop_formula(targets: Any, get_raw: bool = False) -> Callable[[Formula], Formula]:
    """The formula takes the operator's arguments and `out_shape`. Tensors arrive as shapes, unless `get_raw`."""

    def register(formula: Formula) -> Formula:
        formula = formula if get_raw else _given_shapes(formula)
        for target in trees.leaves(targets):
            if not isinstance(target, OpOverloadPacket):
                raise ValueError(f"A formula is for a packet such as torch.ops.aten.mm, not a {type(target).__name__}")
            if target in flop_registry:
                raise RuntimeError(f"{target} has a formula already")
            flop_registry[target] = formula
        return formula

    return register


@register_flop_formula([aten.mm, aten.bmm, aten._scaled_mm])
def _product(left: Shape, right: Shape, *rest: Any, **options: Any) -> int:
    return 2 * math.prod(left) * right[-1]


@register_flop_formula([aten.addmm, aten.baddbmm])
def _added_product(added: Shape, left: Shape, right: Shape, *rest: Any, **options: Any) -> int:
    return 2 * math.prod(left) * right[-1]


def conv_flop_count(x_shape: Shape, w_shape: Shape, out_shape: Shape, transposed: bool = False) -> int:
    """The whole filter meets each place of the output, or if it is transposed, of the input."""
    return 2 * x_shape[0] * math.prod(w_shape) * math.prod((x_shape if transposed else out_shape)[2:])


@register_flop_formula(aten.convolution)
def _convolution(input: Shape, weight: Shape, *rest: Any, out_shape: Shape, **options: Any) -> int:
    return conv_flop_count(input, weight, out_shape, rest[4])


@register_flop_formula(aten.convolution_backward)
def _convolution_backward(grad: Shape, input: Shape, weight: Shape, *rest: Any, **options: Any) -> int:
    """As PyTorch counts it, the weight's gradient gains nothing from groups."""
    transposed, groups, wanted = rest[4], rest[6], rest[7]
    return conv_flop_count(input, weight, grad, transposed) * int(wanted[0] + wanted[1] * groups)


class _Counting(TorchDispatchMode):
    def __init__(self, counter: FlopCounterMode) -> None:
        self.counter = counter

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (formula := self.counter.flop_registry.get(func.overloadpacket)) is not None:
            self._count(func.overloadpacket, formula(*args, **(kwargs or {}), out_val=result))
        elif func.name() == "clorch::tape_pullback":
            self._count_pullback(args[0].recipe.kernel, args[2])
        return result

    def _count(self, packet: OpOverloadPacket, count: int) -> None:
        for name in self.counter.mod_tracker.parents:
            self.counter.flop_counts[name][packet] += count

    def _count_pullback(self, kernel: Any, wanted: Sequence[bool]) -> None:
        """Of an op that ran before the counter was entered. Each factor's gradient costs what the product did."""
        if kernel.advisor is not None and (multiplications := kernel.advisor.multiplications(kernel)):
            factors = wanted[1:3] if kernel.op in ("addmm", "baddbmm") else wanted[:2]
            packet = aten.convolution_backward if "conv" in kernel.op else aten.mm
            self._count(packet, 2 * multiplications * sum(factors))


class FlopCounterMode:
    """Counts by operator and by module. `depth` is how many levels of modules the table shows."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True, custom_mapping: Any = None) -> None:
        if mods is not None:
            warnings.warn("mods is not needed: the counter finds the modules that run", stacklevel=2)
        self.depth, self.display, self.mod_tracker = depth, display, ModuleTracker()
        self.flop_counts: dict[str, dict[Any, int]] = collections.defaultdict(lambda: collections.defaultdict(int))
        custom = (custom_mapping or {}).items()
        self.flop_registry = flop_registry | {
            op: f if getattr(f, "_get_raw", False) else _given_shapes(f) for op, f in custom
        }
        self._mode = _Counting(self)

    def get_total_flops(self) -> int:
        return sum(self.flop_counts["Global"].values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        depth, total = self.depth if depth is None else depth, self.get_total_flops()
        power = min(max(len(str(total)) - 2, 0) // 3, 4)
        names = [
            name for name in sorted(self.flop_counts) if name != "Global" and name.count(".") < (depth or math.inf)
        ]
        sums = {name: sum(counts.values()) for name, counts in self.flop_counts.items()}
        shows_global = not any(sums[name] >= total for name in names)
        rows = [("Module", "FLOP", "% Total")]
        for name in ["Global"] * shows_global + names:
            indent = " " * (name.count(".") + (shows_global and name != "Global"))
            by_op = [(f"{indent} - {op}", count) for op, count in self.flop_counts[name].items()]
            for label, count in [(indent + name, sums[name]), *by_op]:
                rows.append(
                    (label, f"{count / 1000**power:.3f}{' KMBT'[power].strip()}", f"{count / (total or 1):.2%}")
                )
        widths = [max(len(rows[0][column]) + 2, *(len(row[column]) for row in rows)) for column in range(3)]
        rows.insert(1, ("-" * widths[0], "-" * widths[1], "-" * widths[2]))
        return "\n".join(f"{row[0]:<{widths[0]}}  {row[1]:>{widths[1]}}  {row[2]:>{widths[2]}}" for row in rows)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self.mod_tracker.__enter__()
        self._mode.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._mode.__exit__(*exception)
        self.mod_tracker.__exit__(*exception)
        if self.display:
            print(self.get_table())


__getattr__ = missing_names(__name__)

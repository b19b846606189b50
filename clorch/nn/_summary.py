"""A table of a model's layers, with their output shapes and parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clorch._core.support import markup
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import no_grad
from clorch.nn._rehearsal import rehearsal
from clorch.nn.modules.module import Module
from clorch.nn.parameter import is_lazy
from clorch.nn.utils.rnn import PackedSequence

_HEADINGS = ("Layer", "Type", "Output shape", "Parameters")


@dataclass(frozen=True)
class Layer:
    """One module. The counts are of its own parameters, without its children's."""

    name: str
    type: str
    # For each call, the result with a tuple of sizes in place of each tensor.
    output_shapes: tuple[Any, ...]
    parameters: int
    trainable: int
    # How many of `parameters` an earlier layer has too.
    tied: int

    @property
    def calls(self) -> int:
        return len(self.output_shapes)

    @property
    def output_shape(self) -> Any:
        """That of the first call, or None if there was none."""
        return self.output_shapes[0] if self.output_shapes else None

    def _cells(self) -> tuple[str, str, str, str]:
        shapes = "; ".join(dict.fromkeys(map(str, self.output_shapes))) or "-"
        notes = [
            word if count == self.parameters else f"{count:,} {word}"
            for word, count in (("frozen", self.parameters - self.trainable), ("tied", self.tied))
            if count
        ]
        count = f"({', '.join(notes)}) {self.parameters:,}" if notes else f"{self.parameters:,}"
        calls = f" ({self.calls} calls)" if self.calls > 1 else ""
        return self.name or "(model)", self.type, shapes + calls, count if self.parameters else ""


@dataclass(frozen=True, repr=False)
class Summary:
    """The layers, parents first, and totals that count each tensor once."""

    layers: tuple[Layer, ...]
    parameters: int
    trainable: int
    parameter_bytes: int
    buffer_bytes: int

    @property
    def frozen(self) -> int:
        return self.parameters - self.trainable

    def __getitem__(self, name: str) -> Layer:
        return {layer.name: layer for layer in self.layers}[name]

    def _totals(self) -> list[str]:
        return [
            f"Parameters: {self.parameters:,} ({self.trainable:,} trainable, {self.frozen:,} frozen)",
            f"Size: {readable_size(self.parameter_bytes)} of parameters, {readable_size(self.buffer_bytes)} of buffers",
        ]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *(layer._cells() for layer in self.layers)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        headings, *lines = (
            "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]).rstrip() for row in rows
        )
        rule = "-" * len(headings)
        return "\n".join([headings, rule, *lines, rule, *self._totals()])

    def _repr_html_(self) -> str:
        return markup.table(_HEADINGS, (layer._cells() for layer in self.layers), 3, self._totals())


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _shapes(result: Any) -> Any:
    if isinstance(result, Tensor):
        return tuple(result.shape)
    if isinstance(result, PackedSequence):
        return _shapes(result.data)
    if isinstance(result, Mapping):
        return {key: _shapes(value) for key, value in result.items()}
    if isinstance(result, tuple | list):
        return [_shapes(item) for item in result]
    if hasattr(result, "__dataclass_fields__"):
        return {name: _shapes(getattr(result, name)) for name in result.__dataclass_fields__}
    return None if result is None else type(result).__name__


def _is_shape(given: Any) -> bool:
    """A None among the sizes still counts, so that it can be refused by name."""
    return isinstance(given, tuple | list) and set(map(type, given)) - {type(None)} == {int}


def _examples(model: Module, inputs: Sequence[Any], dtype: Any) -> list[Any]:
    """The inputs, with a tensor in place of each shape."""
    shapes = {position: given for position, given in enumerate(inputs) if _is_shape(given)}
    kinds = dtype if isinstance(dtype, tuple | list) else [dtype] * len(shapes)
    if len(kinds) != len(shapes) or (dtype is not None and not shapes):
        raise ValueError(f"dtype={dtype} applies to the inputs given as shapes, but there are {len(shapes)} of those")
    usual = next((each.dtype for each in model.parameters() if each.is_floating_point()), None)
    examples = list(inputs)
    for (position, shape), kind in zip(shapes.items(), kinds, strict=True):
        if any(size is None or size < 0 for size in shape):
            raise ValueError(f"An input's shape needs every size, the batch's too, but got {shape}")
        examples[position] = empty(shape, dtype=kind or usual)
    return examples


def _output_shapes(model: Module, inputs: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, list[Any]]:
    """What each module returns, by its id. The rehearsal takes back the hooks and the mode."""
    shapes: dict[int, list[Any]] = {}
    running: list[str] = []

    def record(module: Module, args: Any, result: Any) -> None:
        shapes.setdefault(id(module), []).append(_shapes(result))
        del running[-1:]

    for name, module in model.named_modules():
        vars(module)["training"] = False  # An override of `train` may do more than set the mode.
        module.register_forward_pre_hook(lambda *_, name=name: running.append(name), prepend=True)
        module.register_forward_hook(record)
    try:
        with no_grad():
            model(*inputs, **kwargs)
    except Exception as error:
        place = f"layer '{running[-1]}'" if running and running[-1] else "the model's own forward"
        error.add_note(f"summary() was in {place}. It runs on tensors that have shapes and dtypes but no values.")
        raise
    return shapes


def _tabulated(model: Module, shapes: dict[int, list[Any]]) -> Summary:
    layers, counted = [], set[int]()
    for name, module in model.named_modules():
        own = list(module.parameters(recurse=False))
        tied = count_elements([parameter for parameter in own if id(parameter) in counted])
        counted.update(map(id, own))
        outputs = tuple(shapes.get(id(module), ()))
        layers.append(Layer(name, type(module).__name__, outputs, count_elements(own), _trainable(own), tied))
    parameters = list(model.parameters())
    sizes = (sum(tensor.nbytes for tensor in tensors) for tensors in (parameters, model.buffers()))
    return Summary(tuple(layers), count_elements(parameters), _trainable(parameters), *sizes)


def count_elements(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors if not is_lazy(tensor))


def _trainable(tensors: Sequence[Tensor]) -> int:
    return count_elements([tensor for tensor in tensors if tensor.requires_grad])


def summary(
    model: Module, /, *inputs: Any, dtype: dtypes.dtype | Sequence[dtypes.dtype | None] | None = None, **kwargs: Any
) -> Summary:
    """Describe `model(*inputs, **kwargs)` in evaluation mode, without computing it or changing the model.

    Each of `inputs` is an example or a shape. `dtype` is that of the shapes, or a sequence with one for each, and by
    default that of the model's parameters. With no inputs the model is not called.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary() takes an nn.Module, not {type(model).__name__}")
    with rehearsal() as stage:
        stage.without_data(model)
        examples, kwargs = stage.without_data((_examples(model, inputs, dtype), kwargs))
        return _tabulated(model, _output_shapes(model, examples, kwargs) if inputs or kwargs else {})

"""The styles that change the layouts of what enters or leaves a module, and leave its parameters alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor.parallel._base import (
    ParallelStyle,
    as_dtensor,
    described,
    require_one_dimension,
    require_placement,
)
from clorch.distributed.tensor.placement_types import Placement
from clorch.nn.modules.module import Module

_Layouts = Sequence[Placement | None]


def _listed(name: str, layouts: Placement | _Layouts | None) -> Any:
    listed = (layouts,) if isinstance(layouts, Placement) else layouts
    for layout in listed or ():
        require_placement(name, layout)
    return listed


def _require_pairs(name: str, given: Any, desired: Any) -> None:
    if given is not None and len(given) != len(desired or ()):
        raise AssertionError(f"desired_{name} needs an entry for each of {name}, {given}, but is {desired}")


def _require_one_each(values: Sequence[Any], kind: str, layouts: _Layouts) -> None:
    if len(values) != len(layouts):
        raise ValueError(
            f"The module has {len(values)} positional {kind}s, but {kind}_layouts has {len(layouts)} entries. "
            "Give None for each that is to stay as it is"
        )


def _prepared(value: Any, mesh: DeviceMesh, given: Placement | None, desired: Placement | None, is_local: bool) -> Any:
    if given is None:
        return value
    if not isinstance(value, Tensor):
        raise AssertionError(f"Only a tensor can have the layout {given!r}, but got a {type(value).__name__}")
    tensor = as_dtensor(value, mesh, (given,))
    if desired not in (None, given):
        tensor = tensor.redistribute(placements=(desired,))
    return tensor.to_local() if is_local else tensor


class PrepareModuleInput(ParallelStyle):
    """Takes a module's inputs to be divided as `input_layouts` say, and gives them to it in the desired layouts.

    There is a layout for each positional input, or None for one that stays as it is, and for any keywords.
    """

    def __init__(
        self,
        *,
        input_layouts: Placement | _Layouts | None = None,
        desired_input_layouts: Placement | _Layouts | None = None,
        input_kwarg_layouts: Mapping[str, Placement] | None = None,
        desired_input_kwarg_layouts: Mapping[str, Placement] | None = None,
        use_local_output: bool = False,
    ) -> None:
        self.input_layouts = _listed("input_layouts", input_layouts)
        self.desired_input_layouts = _listed("desired_input_layouts", desired_input_layouts)
        self.input_kwarg_layouts = input_kwarg_layouts or {}
        self.desired_input_kwarg_layouts = desired_input_kwarg_layouts or {}
        self.use_local_output, self.with_kwargs = use_local_output, input_kwarg_layouts is not None
        _require_pairs("input_layouts", self.input_layouts, self.desired_input_layouts)
        _require_pairs("input_kwarg_layouts", input_kwarg_layouts, desired_input_kwarg_layouts)

    def _prepare_input_arg(
        self, input: Any, mesh: DeviceMesh, input_layout: Placement | None, desired_layout: Placement | None
    ) -> Any:
        return _prepared(input, mesh, input_layout, desired_layout, self.use_local_output)

    def _prepare_input_fn(self, inputs: tuple[Any, ...], device_mesh: DeviceMesh) -> tuple[Any, ...]:
        if self.input_layouts is None:
            return inputs
        _require_one_each(inputs, "input", self.input_layouts)
        triples = zip(inputs, self.input_layouts, self.desired_input_layouts, strict=True)
        return tuple(self._prepare_input_arg(value, device_mesh, given, desired) for value, given, desired in triples)

    def _before(self, mesh: DeviceMesh, module: Module, inputs: tuple[Any, ...], keywords: Any = None) -> Any:
        inputs = self._prepare_input_fn(inputs, mesh)
        if keywords is None:
            return inputs
        given, desired = self.input_kwarg_layouts.get, self.desired_input_kwarg_layouts.get
        return inputs, {key: self._prepare_input_arg(x, mesh, given(key), desired(key)) for key, x in keywords.items()}

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        require_one_dimension(self, device_mesh)
        module.register_forward_pre_hook(partial(self._before, device_mesh), with_kwargs=self.with_kwargs)
        return module

    def _layouts(self) -> dict[str, Any]:
        names = "input_layouts", "desired_input_layouts", "input_kwarg_layouts", "desired_input_kwarg_layouts"
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return described(self, **self._layouts(), use_local_output=self.use_local_output)


class PrepareModuleOutput(ParallelStyle):
    """Takes a module's outputs to be divided as `output_layouts` say, and returns them in the desired layouts.

    There is a layout for each member of a tuple, or None for one that stays as it is.
    """

    def __init__(
        self,
        *,
        output_layouts: Placement | _Layouts,
        desired_output_layouts: Placement | _Layouts,
        use_local_output: bool = True,
    ) -> None:
        self.output_layouts = _listed("output_layouts", output_layouts)
        self.desired_output_layouts = _listed("desired_output_layouts", desired_output_layouts)
        self.use_local_output = use_local_output
        if output_layouts is None:
            raise TypeError("output_layouts is a placement, or a tuple with a placement or None for each output")
        _require_pairs("output_layouts", self.output_layouts, self.desired_output_layouts)

    def _prepare_out_fn(self, outputs: Any, device_mesh: DeviceMesh) -> Any:
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        _require_one_each(outputs, "output", self.output_layouts)
        triples = zip(outputs, self.output_layouts, self.desired_output_layouts, strict=True)
        results = [_prepared(x, device_mesh, given, desired, self.use_local_output) for x, given, desired in triples]
        return results[0] if len(results) == 1 else tuple(results)

    def _after(self, mesh: DeviceMesh, module: Module, inputs: Any, outputs: Any) -> Any:
        return self._prepare_out_fn(outputs, mesh)

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        require_one_dimension(self, device_mesh)
        module.register_forward_hook(partial(self._after, device_mesh))
        return module

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("output_layouts", "desired_output_layouts", "use_local_output")}

    def __repr__(self) -> str:
        return described(self, **self._options())


class PrepareModuleInputOutput(ParallelStyle):
    """`PrepareModuleInput`, whose `use_local_output` is `use_local_input` here, and `PrepareModuleOutput`."""

    def __init__(
        self,
        *,
        input_layouts: Placement | _Layouts | None = None,
        desired_input_layouts: Placement | _Layouts | None = None,
        input_kwarg_layouts: Mapping[str, Placement] | None = None,
        desired_input_kwarg_layouts: Mapping[str, Placement] | None = None,
        use_local_input: bool = False,
        output_layouts: Placement | _Layouts,
        desired_output_layouts: Placement | _Layouts,
        use_local_output: bool = True,
    ) -> None:
        self.prepare_module_input = PrepareModuleInput(
            input_layouts=input_layouts,
            desired_input_layouts=desired_input_layouts,
            input_kwarg_layouts=input_kwarg_layouts,
            desired_input_kwarg_layouts=desired_input_kwarg_layouts,
            use_local_output=use_local_input,
        )
        self.prepare_module_output = PrepareModuleOutput(
            output_layouts=output_layouts,
            desired_output_layouts=desired_output_layouts,
            use_local_output=use_local_output,
        )

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        require_one_dimension(self, device_mesh)
        return self.prepare_module_output._apply(self.prepare_module_input._apply(module, device_mesh), device_mesh)

    def __repr__(self) -> str:
        inputs, outputs = self.prepare_module_input, self.prepare_module_output
        return described(self, **inputs._layouts(), use_local_input=inputs.use_local_output, **outputs._options())

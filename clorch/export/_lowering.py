"""Turns a model's graph into StableHLO, and describes how that is called."""

from __future__ import annotations

from typing import Any

from clorch._exporting.dimensions import Varying
from clorch._exporting.models import Model
from clorch._exporting.tracing import Traced
from clorch._runtime.ir.arrays import tracing
from clorch._runtime.ir.kernel import abstract
from clorch._runtime.system.deferred import jax
from clorch.export._trees import form_of
from clorch.export.exported_program import ExportedProgram

_PLATFORMS = ("cpu", "cuda")
_FRAMES = "jax_traceback_in_locations_limit"


def program_of(traced: Traced) -> ExportedProgram:
    model, subject, request = traced.model, traced.subject, traced.request
    module, inputs = subject.lender.module, [*model.state.values(), *model.arguments]
    every_name = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    names: dict[int, list[str]] = {}
    for name, tensor in every_name:
        names.setdefault(id(tensor), []).append(name)
    saved = module.state_dict(keep_vars=True)
    manifest = {
        "state": [
            {
                "names": names[id(tensor)],
                "kind": "parameter" if name in subject.lender.parameters else "buffer" if name in saved else "constant",
                "requires_grad": tensor.requires_grad,
            }
            for name, tensor in model.tensors.items()
        ],
        "call": form_of(subject.structure, iter(subject.leaves)),
        "shapes": [[list(size) if isinstance(size, Varying) else size for size in shape] for shape in request.shapes],
        "symbols": {
            name: {"label": request.symbols[name].label, "min": max(least, 1), "max": most}
            for name, (least, most) in model.ranges.items()
        },
        "is_random": model.random_line is not None,
        "result": form_of(model.result_structure, iter(model.result_leaves)),
        "updates": [inputs.index(each) for each in model.updates],
        "checks": [[check.error.__name__, check.message] for _, check in model.checks],
    }
    return ExportedProgram(_exported(model), manifest, list(model.tensors.values()))


def _exported(model: Model) -> Any:
    inputs = [*model.state.values(), *model.arguments, *[model.seed] * (model.random_line is not None)]
    outputs = [*model.results, *model.updates.values(), *(flag for flag, _ in model.checks)]

    def main(*arrays: Any) -> list[Any]:
        return model.evaluate(dict(zip(inputs, arrays, strict=True)), outputs)

    # The file is to be handed on, so it should not hold the paths of this machine's source files.
    frames = jax.config.values[_FRAMES]
    jax.config.update(_FRAMES, 0)
    try:
        with tracing():
            return jax.export.export(jax.jit(main), platforms=_PLATFORMS)(*(abstract(each.spec) for each in inputs))
    finally:
        jax.config.update(_FRAMES, frames)

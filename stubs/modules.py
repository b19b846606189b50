"""The text of each stub."""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from clorch import return_types
from clorch._core.support.missing import missing_names
from clorch._core.tensor import base
from stubs import definitions
from stubs.origins import Origin, imports, origin
from stubs.scope import Scope
from stubs.signatures import is_op

PACKAGES = (
    *("clorch", "clorch.fft", "clorch.linalg", "clorch.nn.functional", "clorch.special"),
    # These compute their exports, which a type checker cannot follow.
    *("clorch.nn", "clorch.vision.transforms"),
    *("clorch.vision.models", "clorch.vision.models.detection", "clorch.vision.models.segmentation"),
)

_HEADER = "# Written by `python -m stubs`. Do not edit."


def stub_texts() -> dict[Path, str]:
    """By each file's path from the checkout."""
    texts = {Path(*name.split("."), "__init__.pyi"): _package_stub(importlib.import_module(name)) for name in PACKAGES}
    texts[Path("clorch/_core/tensor/base.pyi")] = _tensor_stub()
    texts[Path("clorch/return_types.pyi")] = _return_types_stub()
    return texts


def _text(module: ModuleType, *sections: list[str]) -> str:
    opening = [_HEADER, f'"""{module.__doc__}"""']
    return "\n\n".join("\n".join(lines) for lines in (opening, *sections) if lines) + "\n"


def _offered(module: ModuleType) -> dict[str, Any]:
    """A module's public names, and the private ones that are there because PyTorch has them."""
    lazy = vars(module).get("_LAZY", {})
    names = {*dir(module), *(name for name in imports(module.__name__) if name[0] != "_")}
    members = {name: getattr(module, name) for name in sorted(names)}

    def is_offered(name: str, member: Any) -> bool:
        if member is missing_names:
            return False
        if not name.startswith("_") or name == "__version__" or name in lazy:
            return True
        return inspect.isfunction(member) and (is_op(member) or member.__name__ == name) and name[:2] != "__"

    return {name: member for name, member in members.items() if is_offered(name, member)}


def _package_stub(package: ModuleType) -> str:
    members = _offered(package)
    functions = {name: each for name, each in members.items() if inspect.isfunction(each) and is_op(each)}
    callable_modules = {name: each for name, each in members.items() if inspect.ismodule(each) and callable(each)}
    exported = [name for name in members if name not in functions and name not in callable_modules]

    scope = Scope(
        package.__name__, [*members, *(name for each in callable_modules.values() for name in _offered(each))]
    )
    exports = sorted(_export_line(scope, name, members[name]) for name in exported)
    exports.sort(key=lambda line: not line.startswith("from "))
    body = [line for name, each in functions.items() for line in definitions.function_lines(scope, name, each)]
    for name, module in callable_modules.items():
        body += definitions.callable_module_lines(scope, name, module, _offered(module))
    return _text(package, scope.imports(exported), exports, body)


def _export_line(scope: Scope, name: str, member: Any) -> str:
    if inspect.ismodule(member):
        return scope.export(Origin.of(member.__name__), name)
    return scope.export(origin(scope.module, name), name)


def _tensor_stub() -> str:
    members = ["Tensor", *dir(base.TensorBase), *vars(base.Tensor), *inspect.get_annotations(base.Tensor)]
    scope = Scope(base.__name__, members)
    methods = definitions.class_lines(scope, base.Tensor)
    # `==` gives a Tensor, where `object` promises a bool.
    return _text(base, ['# mypy: disable-error-code="override"'], scope.imports([]), methods)


def _return_types_stub() -> str:
    fields = {name: getattr(return_types, name).__match_args__ for name in dir(return_types)}
    scope = Scope(return_types.__name__, fields)
    classes = [definitions.named_result_lines(scope, name, each) for name, each in fields.items()]
    return _text(return_types, scope.imports([]), *classes)

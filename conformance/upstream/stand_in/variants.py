"""One test as several: for the CPU, for each dtype, and for each value of a parameter."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import unittest
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from conformance.upstream.stand_in.cases import TestCase

__all__ = [
    "coalescedonoff",
    "deviceCountAtLeast",
    "dtypes",
    "dtypesIfCPU",
    "get_all_device_types",
    "instantiate_device_type_tests",
    "instantiate_parametrized_tests",
    "largeTensorTest",
    "onlyCUDA",
    "onlyMPS",
    "ops",
    "optims",
    "parametrize",
    "precisionOverride",
    "skipCPUIf",
    "skipIfNoDill",
    "slowTest",
    "subtest",
]

Test = Callable[..., Any]
Decorator = Callable[[Test], Test]

onlyCUDA = onlyMPS = unittest.skip("It needs another device")
slowTest = unittest.skip("PyTorch runs it only on request")
skipIfNoDill = unittest.skip("It needs dill")
skipCPUIf = unittest.skipIf


def largeTensorTest(*args: Any, **kwargs: Any) -> Decorator:
    return unittest.skip("It needs gigabytes")


def ops(*args: Any, **kwargs: Any) -> Decorator:
    return unittest.skip("The other suites run PyTorch's databases")


optims = ops


def get_all_device_types() -> list[str]:
    return ["cpu"]


def deviceCountAtLeast(count: int) -> Decorator:
    return _marking("_takes_devices", True) if count == 1 else unittest.skip("It needs several devices")


def _marking(name: str, value: Any) -> Decorator:
    def mark(test: Test) -> Test:
        setattr(test, name, value)
        return test

    return mark


def dtypes(*kinds: Any, device_type: str = "all") -> Decorator:
    return _marking(f"_dtypes_{device_type}", kinds)


def dtypesIfCPU(*kinds: Any) -> Decorator:
    return dtypes(*kinds, device_type="cpu")


def precisionOverride(by_dtype: dict[Any, float]) -> Decorator:
    return _marking("_precisions", by_dtype)


def coalescedonoff(test: Test) -> Test:
    @functools.wraps(test)
    def both(self: Any, *args: Any, **kwargs: Any) -> None:
        for coalesced in (True, False):
            test(self, *args, **kwargs, coalesced=coalesced)

    return both


@dataclasses.dataclass
class subtest:
    arg_values: Any
    name: str | None = None
    decorators: Iterable[Decorator] = ()


@dataclasses.dataclass
class _Choice:
    label: str
    arguments: dict[str, Any]
    decorators: Iterable[Decorator] = ()


def _label(value: Any, position: int) -> str:
    is_readable = value is None or isinstance(value, int | float | str | torch.dtype | torch.layout)
    return str(value).removeprefix("torch.").replace(".", "_") if is_readable else str(position)


def parametrize(arg_str: str, arg_values: Iterable[Any], name_fn: Any = None) -> Decorator:
    names, choices = [name.strip() for name in arg_str.split(",") if name.strip()], []
    for position, given in enumerate(arg_values):
        case = given if isinstance(given, subtest) else subtest(given)
        arguments = dict(zip(names, case.arg_values if len(names) > 1 else [case.arg_values], strict=True))
        label = case.name or "_".join(f"{name}_{_label(value, position)}" for name, value in arguments.items())
        choices.append(_Choice(label, arguments, case.decorators))
    return lambda test: _marking("_parameters", [choices, *getattr(test, "_parameters", [])])(test)


def _bound(test: Test, arguments: dict[str, Any]) -> Test:
    @functools.wraps(test)
    def run(self: Any) -> None:
        self.precision = getattr(test, "_precisions", {}).get(arguments.get("dtype"), self.precision)
        test(self, **arguments)

    return run


def _variants(name: str, test: Test, more: list[list[_Choice]]) -> Iterator[tuple[str, Test]]:
    for chosen in itertools.product(*getattr(test, "_parameters", []), *more):
        variant = _bound(test, {key: value for choice in chosen for key, value in choice.arguments.items()})
        for decorator in itertools.chain.from_iterable(choice.decorators for choice in chosen):
            variant = decorator(variant)
        yield "_".join([name, *(choice.label for choice in chosen)]), variant


def _replace_tests(cls: type, more_for: Callable[[Test], list[list[_Choice]]]) -> None:
    for name, test in list(vars(cls).items()):
        if name.startswith("test") and callable(test):
            delattr(cls, name)
            for variant in _variants(name, test, more_for(test)):
                setattr(cls, *variant)


def instantiate_parametrized_tests(cls: type) -> type:
    _replace_tests(cls, lambda test: [])
    return cls


def _on_cpu(test: Test) -> list[list[_Choice]]:
    parameters = inspect.signature(test).parameters
    places = {"device": "cpu", "devices": ["cpu"]}
    more = [[_Choice("cpu", {name: place for name, place in places.items() if name in parameters})]]
    kinds = getattr(test, "_dtypes_cpu", getattr(test, "_dtypes_all", None))
    if kinds is not None:
        several = [kind if isinstance(kind, tuple | list) else None for kind in kinds]
        labels = [
            "_".join(_label(each, 0) for each in group or [kind]) for kind, group in zip(kinds, several, strict=True)
        ]
        keyword = "dtypes" if any(several) else "dtype"
        more.append([_Choice(label, {keyword: kind}) for label, kind in zip(labels, kinds, strict=True)])
    return more


def instantiate_device_type_tests(
    cls: type, scope: dict[str, Any], except_for: Any = (), only_for: Any = ("cpu",), **other_backends: Any
) -> None:
    del scope[cls.__name__]
    if "cpu" in only_for and "cpu" not in except_for:
        _replace_tests(cls, _on_cpu)
        bases = (cls,) if issubclass(cls, TestCase) else (cls, TestCase)
        members = {"device_type": "cpu", "__module__": cls.__module__}
        scope[f"{cls.__name__}CPU"] = type(f"{cls.__name__}CPU", bases, members)

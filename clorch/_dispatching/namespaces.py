"""Where operators are found by name. PyTorch's own are read from `aten.txt` as they are asked for."""

from __future__ import annotations

import collections
import functools
import importlib.resources
from collections.abc import Iterator
from typing import Any

from clorch._dispatching.operators import OpOverloadPacket
from clorch._dispatching.schemas import FunctionSchema
from clorch._dispatching.tags import Tag


class Namespace:
    """Its attributes are packets."""

    def __init__(self, name: str) -> None:
        self.name, self.__name__ = name, f"torch.ops.{name}"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The namespace {self.__name__} has no operator '{name}'")

    def __iter__(self) -> Iterator[str]:
        return (name for name, member in vars(self).items() if isinstance(member, OpOverloadPacket))

    def __dir__(self) -> list[str]:
        return list(self)


@functools.cache
def _aten_rows() -> dict[str, list[list[str]]]:
    rows = collections.defaultdict(list)
    for line in importlib.resources.files(__package__).joinpath("aten.txt").read_text("utf-8").splitlines():
        rows[line.partition("(")[0].partition(".")[0]].append(line.split("\t"))
    return dict(rows)


class _Aten(Namespace):
    def __getattr__(self, name: str) -> Any:
        from clorch._dispatching.kernels import register  # Kernels are written with this namespace.

        if name not in _aten_rows():
            return super().__getattr__(name)
        packet = OpOverloadPacket("aten", name)
        for schema, *tags in _aten_rows()[name]:
            register(packet.add(FunctionSchema(schema, "aten"), [Tag[tag] for tag in (*tags, "pt2_compliant_tag")]))  # type: ignore[index]
        return vars(self).setdefault(name, packet)

    def __iter__(self) -> Iterator[str]:
        return iter(_aten_rows())


aten: Any = _Aten("aten")
_namespaces: dict[str, Any] = {"aten": aten}


def namespace(name: str) -> Any:
    return _namespaces.setdefault(name, Namespace(name))


def find(qualified: str) -> Any:
    """The packet `namespace::name`, or with `.overload` after that, one of its overloads."""
    space, _, name = qualified.partition("::")
    return functools.reduce(getattr, name.split("."), namespace(space))

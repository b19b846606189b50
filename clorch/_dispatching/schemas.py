"""An operator's signature, in PyTorch's notation, and how a call fits it."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.settings.generator import Generator
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes

_HEAD = re.compile(r"\s*(?:(?P<namespace>\w+)::)?(?P<name>\w+)(?:\.(?P<overload>\w+))?\s*\((?P<rest>.*)", re.S)
_ARGUMENT = re.compile(
    r"(?P<base>[\w.]+)(?:\((?P<alias>[^)]*)\))?(?P<shape>(?:\?|\[\d*\])*)(?:\((?P<list_alias>[^)]*)\))?"
    r"(?:\s+(?P<name>\w+))?(?:\s*=\s*(?P<default>.+))?",
    re.S,
)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|.', re.S)
_NO_DEFAULT = object()
# The notation prints these by number.
_NUMBERED: dict[str, dict[int, Any]] = {
    "ScalarType": {4: dtypes.int64, 6: dtypes.float32},
    "MemoryFormat": {0: formats.contiguous_format, 1: formats.preserve_format},
    "Layout": {0: formats.strided},
}
_NAMED_IN = {"ScalarType": dtypes, "MemoryFormat": formats, "Layout": formats}
_WORDS = {"None": None, "Mean": 1, "inf": math.inf, "-inf": -math.inf, "long": dtypes.int64, "float": dtypes.float32}
_INTEGERS = (int, np.integer)
_KINDS: dict[str, Any] = {
    "Tensor": Tensor,
    "Scalar": (numbers.Number, np.bool_),
    "int": _INTEGERS,
    "SymInt": _INTEGERS,
    "float": numbers.Real,
    "bool": (bool, np.bool_),
    "SymBool": bool,
    "str": str,
    "ScalarType": dtypes.dtype,
    "Layout": formats.layout,
    "MemoryFormat": formats.memory_format,
    "Device": (devices.device, str, int),
    "Generator": Generator,
}
_NUMBERS = ("Scalar", "int", "SymInt", "float", "bool")
_SPELLINGS = {"Scalar": "number", "SymInt": "int", "SymBool": "bool"}


class Misfit(Exception):
    """The arguments do not fit a schema."""


@dataclasses.dataclass(frozen=True)
class Type:
    """`shape` has `?` for an optional and `[]` or `[2]` for a list, the innermost first."""

    base: str
    shape: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = _SPELLINGS.get(self.base, self.base)
        for part in self.shape:
            text = f"Optional[{text}]" if part == "?" else f"List[{text}]"
        return text

    def converted(self, given: Any, leniently: bool) -> Any:
        """`leniently`, a tensor of one element may stand for a number."""
        if not self.shape:
            return self._element(given, leniently)
        inner = Type(self.base, self.shape[:-1])
        if self.shape[-1] == "?":
            return None if given is None else inner.converted(given, leniently)
        if isinstance(given, tuple | list):
            return [inner.converted(item, leniently or self.base != "Scalar") for item in given]
        if self.shape[-1] == "[]":
            raise Misfit(f"a list, not {type(given).__name__}")
        return [inner.converted(given, leniently)] * int(self.shape[-1][1:-1])

    def _element(self, given: Any, leniently: bool) -> Any:
        if leniently and self.base in _NUMBERS and isinstance(given, Tensor) and given.numel() == 1:
            given = given if given.requires_grad else given.item()
        is_flag_for_int = isinstance(given, bool) and self.base in ("int", "SymInt")
        if not isinstance(given, _KINDS.get(self.base, object)) or is_flag_for_int:
            raise Misfit(f"{self.base}, not {type(given).__name__}")
        if self.base == "Device":
            return devices.device(given)
        return float(given) if self.base == "float" else given.item() if isinstance(given, np.generic) else given


@dataclasses.dataclass(frozen=True)
class AliasInfo:
    before_set: frozenset[str]
    after_set: frozenset[str]
    is_write: bool


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    type: Type
    default: Any = _NO_DEFAULT
    kwarg_only: bool = False
    alias_info: AliasInfo | None = None

    @property
    def real_type(self) -> Type:
        return self.type

    @property
    def default_value(self) -> Any:
        return self.default if self.has_default_value() else None

    @property
    def is_write(self) -> bool:
        return self.alias_info is not None and self.alias_info.is_write

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write

    def has_default_value(self) -> bool:
        return self.default is not _NO_DEFAULT

    def is_default(self, given: Any) -> bool:
        is_comparable = not any(isinstance(each, Tensor) for each in (given if type(given) is list else [given]))
        return is_comparable and type(given) is type(self.default) and bool(given == self.default)


def _parts(text: str) -> Iterator[str]:
    """What lies between the commas up to the bracket that closes, and last what follows that."""
    depth, start = 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        if depth < 0 or (token[0] == "," and not depth):
            if part := text[start : token.start()].strip():
                yield part
            start = token.end()
        if depth < 0:
            yield text[start:].strip()
            return
    raise ValueError("a bracket is not closed")


def _default(text: str, kind: Type) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if kind.base in _NAMED_IN and text.isidentifier():
        return getattr(_NAMED_IN[kind.base], text)
    value = ast.literal_eval(text)
    return _NUMBERED[kind.base][value] if kind.base in _NUMBERED else kind.converted(value, False)


def _argument(text: str, kwarg_only: bool = False) -> Argument:
    if (found := _ARGUMENT.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is not a type and a name")
    kind, default = Type(found["base"], tuple(re.findall(r"\?|\[\d*\]", found["shape"]))), _NO_DEFAULT
    if found["default"] is not None:
        default = _default(found["default"].strip(), kind)
    alias, info = found["alias"] or found["list_alias"], None
    if alias is not None:
        before, _, after = (frozenset(re.findall(r"[\w*]+", part)) for part in alias.partition("->"))
        info = AliasInfo(before, after or before, "!" in alias)
    return Argument(found["name"] or "", kind, default, kwarg_only, info)


class FunctionSchema:
    def __init__(self, text: str, namespace: str | None = None) -> None:
        try:
            self._parse(text, namespace)
        except (ValueError, SyntaxError, LookupError, AttributeError, Misfit) as error:
            raise RuntimeError(f"Cannot read the schema {text!r}: {error}") from None

    def _parse(self, text: str, namespace: str | None) -> None:
        if (head := _HEAD.fullmatch(text)) is None:
            raise ValueError("it should look like 'name(Tensor x) -> Tensor'")
        namespace = head["namespace"] or namespace
        self.name, self.overload_name = f"{namespace}::" * bool(namespace) + head["name"], head["overload"] or ""
        self._text = f"{self.name}{'.' * bool(self.overload_name)}{self.overload_name}({head['rest'].strip()}"
        *parameters, tail = _parts(head["rest"])
        if not tail.startswith("->"):
            raise ValueError("'->' and the results should follow the arguments")
        star, results = (parameters.index("*") if "*" in parameters else len(parameters)), tail[2:].strip()
        self.arguments = [_argument(each, place > star) for place, each in enumerate(parameters) if each != "*"]
        self.returns = [*map(_argument, [*_parts(results[1:])][:-1] if results.startswith("(") else [results])]

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    @functools.cached_property
    def is_mutable(self) -> bool:
        return any(argument.is_write for argument in self.arguments)

    def _is_view_op(self) -> bool:
        return any(each.alias_info is not None and not each.is_write for each in self.returns)

    def bound(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], leniently: bool = True, numbers_as_tensors: bool = False
    ) -> dict[str, Any]:
        """Every argument by name, converted."""
        positional = [argument.name for argument in self.arguments if not argument.kwarg_only]
        if len(args) > len(positional):
            raise Misfit(f"it takes {len(positional)} arguments by position, and got {len(args)}")
        given, bound = dict(zip(positional, args, strict=False)), {}
        if twice := given.keys() & kwargs.keys():
            raise Misfit(f"'{min(twice)}' was given twice")
        given.update(kwargs)
        for argument in self.arguments:
            if argument.name not in given and not argument.has_default_value():
                raise Misfit(f"'{argument.name}' is missing")
            value = given.pop(argument.name, argument.default)
            try:
                is_kept = value is argument.default or (numbers_as_tensors and isinstance(value, numbers.Number))
                bound[argument.name] = value if is_kept else argument.type.converted(value, leniently)
            except Misfit as misfit:
                raise Misfit(f"'{argument.name}' must be {misfit}") from None
        if given:
            raise Misfit(f"it has no argument '{min(given)}'")
        return bound

    def shortest(self, bound: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As handlers get them: by position where possible, and with no default that can be left out."""
        positional = [argument for argument in self.arguments if not argument.kwarg_only]
        while positional and positional[-1].is_default(bound[positional[-1].name]):
            positional.pop()
        named = [each.name for each in self.arguments if each.kwarg_only and not each.is_default(bound[each.name])]
        return tuple(bound[argument.name] for argument in positional), {name: bound[name] for name in named}

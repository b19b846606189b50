"""Follows PyTorch's names through expressions, and notes each use that there is something to say about."""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import dataclasses
import inspect
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from clorch._tools.check import catalog, verdicts
from clorch._tools.check.sources import Code
from clorch._tools.check.values import (
    TENSOR,
    Answer,
    Constant,
    Function,
    Instance,
    Named,
    Scope,
    Value,
    Version,
    either,
    release_in,
)
from clorch._tools.check.verdicts import Verdict

# These give clorch's one answer on every machine.
_QUESTIONS = re.compile(r"torch\.((backends\.)?(mps|xpu)\.is_(available|built)|jit\.is_(scripting|tracing))")
_COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_NEVER_TRUE = ("TYPE_CHECKING", "is_mkldnn", "is_nested", "is_quantized")
_OTHER_DEVICES = {"hpu", "ipu", "mlu", "mps", "mtia", "musa", "neuron", "npu", "tpu", "xla", "xpu"}
_SETS_A_DEVICE = ("to", "set_default_device")


class Use(NamedTuple):
    code: Code
    node: ast.expr | ast.stmt | ast.alias
    verdict: Verdict
    is_guarded: bool
    is_conditional: bool = False
    within: str | None = None
    """The file and line in a library, if `node` only imports that."""


@dataclasses.dataclass(frozen=True)
class Guards:
    """What protects the code that is being read."""

    is_avoided: bool = False
    """The program asked a question, and clorch's answer leads elsewhere."""
    caught: tuple[type[BaseException], ...] = ()
    probed: frozenset[str] = frozenset()
    """Attributes that `hasattr` has looked for, on objects of unknown type."""
    is_for_other_device: bool = False
    """A condition mentions a device that clorch lacks, as `if is_npu_available()` does."""
    is_conditional: bool = False
    """Only a run shows whether the code is reached."""

    def catches(self, raised: type[Exception] | None) -> bool:
        # A missing attribute is an ImportError to the code that is ready only for that.
        kinds = (raised, ModuleNotFoundError) if raised is AttributeError else (raised,)
        return any(kind is not None and issubclass(kind, self.caught) for kind in kinds)


class Expressions:
    def __init__(self, code: Code) -> None:
        self.code, self.scope, self.guards = code, Scope(), Guards()
        self.uses: list[Use] = []
        self.postponed: collections.deque[tuple[Function, Code, Scope, Guards]] = collections.deque()
        self.defined: set[str] = set()
        """The attributes and functions that the program defines itself."""

    def postpone(self, function: Function) -> None:
        """A function's body is read last, when the scopes around it have all their variables."""
        for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]):
            self.value_of(default)
        self.postponed.append((function, self.code, self.scope, Guards(self.guards.is_avoided)))

    def note(self, node: ast.expr | ast.stmt | ast.alias, found: Iterable[Verdict]) -> None:
        for verdict in found:
            is_caught = self.guards.catches(verdict.raises)
            is_probed = verdict.name.rpartition(".")[2] in self.guards.probed
            if self.guards.is_for_other_device:
                verdict = verdict._replace(is_sure=False)
            is_guarded = self.guards.is_avoided or is_caught or is_probed
            self.uses.append(Use(self.code, node, verdict, is_guarded, self.guards.is_conditional))

    @contextlib.contextmanager
    def guarded(self, **changes: Any) -> Iterator[None]:
        outer, self.guards = self.guards, dataclasses.replace(self.guards, **changes)
        yield
        self.guards = outer

    def guards_if(self, test: ast.expr, value: Value, outcome: bool) -> Guards:
        """The guards of code that runs only if `test`, which has `value`, comes out as `outcome`."""
        is_avoided = self.guards.is_avoided or (isinstance(value, Answer) and value.truth is not outcome)
        is_for_other_device = self.guards.is_for_other_device or (outcome and _mentions_other_device(test))
        is_conditional = self.guards.is_conditional or not isinstance(value, Answer)
        probed = self.guards.probed | _probed(test, outcome)
        return Guards(is_avoided, self.guards.caught, probed, is_for_other_device, is_conditional)

    def assuming(self, test: ast.expr, value: Value, outcome: bool) -> contextlib.AbstractContextManager[None]:
        return self.guarded(**vars(self.guards_if(test, value, outcome)))

    def value_of(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=value):
                return Constant(value)
            case ast.Name() | ast.Attribute():
                return self._mention(node, self._chain(node))
            case ast.Call():
                return self._call(node)
            case ast.BoolOp(op=joint, values=parts):
                return self._joined(parts, isinstance(joint, ast.And))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                found = self.value_of(operand)
                return Answer(None if found.truth is None else not found.truth) if isinstance(found, Answer) else None
            case ast.IfExp():
                return self._choice(node)
            case ast.Compare():
                return self._comparison(node)
            case ast.NamedExpr(target=target, value=assigned):
                self.scope.bind(target.id, found := self.value_of(assigned))
                return found
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self._comprehension(node)
                return None
            case ast.Lambda():
                self.postpone(node)
                return None
        parts_values = [self.value_of(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        if isinstance(node, ast.Subscript | ast.BinOp | ast.UnaryOp):
            first = parts_values[0]
            if isinstance(first, Version) or (isinstance(first, Instance) and first.path == TENSOR):
                return first
        return None

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.scope.bind(name, value)
            case ast.Attribute(value=owner, attr=attribute):
                self.value_of(owner)
                if _is_self(owner):
                    self._assign_field(attribute, value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self.assign(part, None)
            case ast.Starred(value=rest):
                self.assign(rest, None)
            case _:
                self.value_of(target)

    def _class_scope(self) -> Scope | None:
        scope: Scope | None = self.scope
        while scope is not None and not scope.is_class:
            scope = scope.parent
        return scope

    def _assign_field(self, attribute: str, value: Value) -> None:
        if (owner := self._class_scope()) is not None:
            # Other code may assign it too, so a constant says nothing.
            known = None if isinstance(value, Constant) and value.value is not None else value
            owner.bind(f"self.{attribute}", either([*owner.held(f"self.{attribute}"), known]))

    def _variable(self, name: str) -> Value:
        for scope in self.scope.outwards():
            for value in scope.held(name):
                return value
            for module in scope.starred:
                if not hasattr(builtins, name) and not catalog.look_up(f"{module}.{name}").absent:
                    return Named(f"{module}.{name}")
        return Named(name) if name in ("torch", "torchvision") else None

    def _mention(self, node: ast.expr, value: Value) -> Value:
        """Called at the end of a chain of attributes, so that it is reported once, by its full name."""
        if not isinstance(value, Named):
            return value
        found, absent = catalog.look_up(value.path)
        if absent is None:
            self.note(node, verdicts.on_mention(value.path))
            return catalog.result_of(value.path) if isinstance(found, property) else value
        if absent.rpartition(".")[2] not in self.defined or verdicts.advice_for_absent(absent):
            self.note(node, [verdicts.on_absence(value.path, absent)])
        return None

    def _chain(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Name):
            return self._variable(node.id)
        if not isinstance(node, ast.Attribute):
            return self.value_of(node)
        return self._attribute(node, self._chain(node.value))

    def _attribute(self, node: ast.Attribute, owner: Value) -> Value:
        name = node.attr
        if name in _NEVER_TRUE and not isinstance(owner, Named) and name not in self.defined:
            return Answer(False)
        if isinstance(owner, Named) and isinstance(catalog.look_up(owner.path).found, property):
            owner = self._mention(node.value, owner)
        match owner:
            case Named(path):
                return catalog.value_at(f"{path}.{name}")
            case Version():
                return owner
            case Instance(path, is_sure) if path == TENSOR:
                is_telling = verdicts.is_lacking(name) if is_sure else verdicts.is_distinctive(name)
                is_doubtful = catalog.look_up(f"{path}.{name}").absent or verdicts.is_lacking(name)
                return Named(f"{path}.{name}") if not is_doubtful or (is_telling and name not in self.defined) else None
            case Instance(path):  # It may have attributes that its class does not show.
                return None if catalog.look_up(f"{path}.{name}").absent else Named(f"{path}.{name}")
        if _is_self(node.value) and (scope := self._class_scope()) is not None:
            return either(scope.held(f"self.{name}"))
        if name not in self.defined and verdicts.is_distinctive(name):
            path = f"{TENSOR}.{name}"
            found = (
                [verdicts.on_absence(path, path)] if catalog.look_up(path).absent else verdicts.on_call(path, [], {})
            )
            self.note(node, [verdict._replace(is_sure=False) for verdict in found])
        return None

    def _call(self, node: ast.Call) -> Value:
        owner = self._chain(node.func.value) if isinstance(node.func, ast.Attribute) else None
        chain = self._attribute(node.func, owner) if isinstance(node.func, ast.Attribute) else self._chain(node.func)
        function = self._mention(node.func, chain)
        arguments = [self.value_of(argument) for argument in node.args]
        keywords = {keyword.arg: self.value_of(keyword.value) for keyword in node.keywords}
        named = {name: value for name, value in keywords.items() if name is not None}
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if ("device" in named or called in _SETS_A_DEVICE) and function != Named("torch.device"):
            found = verdicts.on_call("torch.device", [named.get("device") or either(arguments[:1])], {})
            self.note(node, [verdict._replace(is_sure=isinstance(function, Named)) for verdict in found])
        if isinstance(function, Named):
            starred = [place for place, argument in enumerate(node.args) if isinstance(argument, ast.Starred)]
            placed = [owner] * isinstance(owner, Instance) + arguments[: min(starred, default=None)]
            self.note(node, verdicts.on_call(function.path, placed, named))
            if _QUESTIONS.fullmatch(function.path):
                return Answer(catalog.look_up(function.path).found())
            result = catalog.result_of(function.path)
            return dataclasses.replace(result, is_sure=False) if result and owner == Instance(TENSOR, False) else result
        match called, arguments:
            case "hasattr", [Named(path), Constant(str(name))]:
                return Answer(not catalog.look_up(f"{path}.{name}").absent)
            case "getattr", [Named(path), Constant(str(name))]:
                return self._mention(node, Named(f"{path}.{name}"))
            case "getattr", [Named(path), Constant(str(name)), _]:
                return Answer(False) if catalog.look_up(f"{path}.{name}").absent else Named(f"{path}.{name}")
            case "find_spec", [Constant(str(path))] if catalog.is_pytorchs(path):
                return Answer(inspect.ismodule(catalog.look_up_module(path).found))
        return next((value for value in (function, *arguments) if isinstance(value, Version)), None)

    def _joined(self, parts: list[ast.expr], is_and: bool) -> Value:
        values = []
        with contextlib.ExitStack() as assumptions:
            for part in parts:
                values.append(self.value_of(part))
                assumptions.enter_context(self.assuming(part, values[-1], is_and))
        if Answer(not is_and) in values:
            return Answer(not is_and)
        return Answer(None) if Answer(None) in values else either(values)

    def _choice(self, node: ast.IfExp) -> Value:
        test, values = self.value_of(node.test), []
        for outcome, part in ((True, node.body), (False, node.orelse)):
            with self.assuming(node.test, test, outcome):
                value = self.value_of(part)
            values += [] if test == Answer(not outcome) else [value]
        return either(values)

    def _comparison(self, node: ast.Compare) -> Value:
        sides = [node.left, *node.comparators]
        values, relation = [self.value_of(side) for side in sides], type(node.ops[0])
        match values:
            case [Answer(bool(truth)), Constant(None)] if relation in (ast.Is, ast.IsNot):
                return Answer(truth == (relation is ast.IsNot))
            case [Version(release), _] if relation in _COMPARISONS and len(other := release_in(sides[1])) > 1:
                return Answer(_COMPARISONS[relation](release[: len(other)], other))
        return Answer(None) if any(isinstance(value, Version) for value in values) else None

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        outer = self.scope
        with contextlib.ExitStack() as assumptions:
            for loop in node.generators:
                self.value_of(loop.iter)
                self.scope = Scope(self.scope)
                self.assign(loop.target, None)
                for test in loop.ifs:
                    assumptions.enter_context(self.assuming(test, self.value_of(test), True))
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                self.value_of(part)
        self.scope = outer


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _mentions_other_device(test: ast.expr) -> bool:
    texts = [getattr(node, field, None) for node in ast.walk(test) for field in ("id", "attr", "value")]
    return any(isinstance(text, str) and not _OTHER_DEVICES.isdisjoint(text.lower().split("_")) for text in texts)


def _probed(test: ast.expr, outcome: bool) -> set[str]:
    """The attributes that exist if `test` comes out as `outcome`."""
    match test:
        case ast.Call(func=ast.Name(id="hasattr"), args=[_, ast.Constant(value=str(name))]) if outcome:
            return {name}
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _probed(operand, not outcome)
        case ast.BoolOp(op=joint, values=parts) if isinstance(joint, ast.And) == outcome:
            return {name for part in parts for name in _probed(part, outcome)}
    return set()

"""Decides what to say about one use of a name."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from clorch._compat.reasons import stated_reason
from clorch._tools.check import catalog
from clorch._tools.check.table import TABLE, Entry, Kind
from clorch._tools.check.values import TENSOR, Constant, Value

_NOT_YET = "If PyTorch has it, clorch does not provide it yet. Use something else, or keep this part on PyTorch."
# Tensor's names that are as likely to belong to a dict, a named tuple or a user's object.
_COMMON_WORDS = {"eig", "index", "ipu", "lstsq", "mtia", "name", "q_scale", "qscheme", "solve", "xpu"}


class Verdict(NamedTuple):
    name: str
    kind: Kind
    message: str
    advice: str
    raises: type[Exception] | None
    is_sure: bool = True


@functools.cache
def _rows_by_last_part() -> dict[str, list[tuple[str, Entry]]]:
    rows: dict[str, list[tuple[str, Entry]]] = {}
    for entry in TABLE:
        for path in entry.paths():
            rows.setdefault(path.rpartition(".")[2], []).append((path, entry))
    return rows


def _entries_for(path: str) -> Iterator[Entry]:
    """The table's entries for an object that exists, by whichever path the program reached it."""
    for listed, entry in _rows_by_last_part().get(path.rpartition(".")[2], ()):
        if entry.kind is not Kind.MISSING and catalog.look_up(listed) == catalog.look_up(path):
            yield entry


@functools.cache
def advice_for_absent(path: str) -> str | None:
    """The advice of the entry that names the most of `path`, by a leading part of it."""
    matches = [
        (len(listed), entry.advice)
        for entry in TABLE
        for listed in entry.paths()
        if entry.kind is Kind.MISSING and f"{path}.".startswith(f"{listed}.")
    ]
    return max(matches)[1] if matches else None


def on_absence(path: str, absent: str, raises: type[Exception] = AttributeError) -> Verdict:
    message = f"{path} is missing" + (f", with all of {absent}" if absent != path else "")
    # As by `library.custom_op`.
    may_be_registered = absent.startswith("torch.ops.") and absent.count(".") == 3 and ".aten." not in absent
    reason = stated_reason(path)
    advice = advice_for_absent(path) or (f"{reason}." if reason else _NOT_YET)
    return Verdict(path, Kind.MISSING, message, advice, raises, not may_be_registered)


def on_foreign_import(module: str) -> Iterator[Verdict]:
    package = module.partition(".")[0]
    if advice := advice_for_absent(package):
        yield Verdict(package, Kind.MISSING, f"{package} needs PyTorch itself", advice, ImportError, is_sure=False)


def on_extension(module: str) -> Verdict:
    advice = "Use PyTorch for it, or uninstall it if another library only imports it when it is there."
    return Verdict(module, Kind.REFUSED, f"{module} is compiled against PyTorch", advice, ImportError)


def on_mention(path: str) -> Iterator[Verdict]:
    """For a name that exists, whatever is done with it."""
    for entry in _entries_for(path):
        if entry.argument is None:
            yield _from_entry(path, path, entry)


def on_call(path: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Iterator[Verdict]:
    """`arguments` are those whose positions are known, with a method's object first."""
    if error := catalog.refusal(path):
        yield Verdict(path, Kind.REFUSED, f"{path} always raises", str(error).rstrip(".") + ".", type(error))
        return
    for keyword in keywords:
        if not catalog.takes_keyword(path, keyword):
            advice = "Leave it out, if the default does what you need."
            yield Verdict(path, Kind.REFUSED, f"{path} takes no argument `{keyword}`", advice, TypeError)
    yield from _on_listed_arguments(path, arguments, keywords)


def _on_listed_arguments(path: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Iterator[Verdict]:
    for entry in _entries_for(path):
        if entry.argument is None:
            continue
        position = catalog.position_of(path, entry.argument)
        positional = arguments[position] if position is not None and position < len(arguments) else Constant(None)
        given = keywords.get(entry.argument, positional)
        if not isinstance(given, Constant):
            if entry.values is None:
                yield _from_entry(path, f"{path}({entry.argument}=...)", entry)._replace(is_sure=False)
        elif given.value is not None and entry.applies_to(given.value):
            yield _from_entry(path, f"{path}({entry.argument}={given.value!r})", entry)


def _from_entry(path: str, shown: str, entry: Entry) -> Verdict:
    if entry.kind is Kind.DIFFERS:
        return Verdict(path, entry.kind, f"{shown} behaves differently", entry.advice, None)
    return Verdict(path, entry.kind, f"{shown} is refused", entry.advice, NotImplementedError)


@functools.cache
def is_lacking(attribute: str) -> bool:
    """Whether PyTorch's Tensor has an attribute that clorch's lacks or refuses. A subclass can add any other."""
    path = f"{TENSOR}.{attribute}"
    return bool(advice_for_absent(path) if catalog.look_up(path).absent else catalog.refusal(path))


def is_distinctive(attribute: str) -> bool:
    """Whether an attribute of an object of unknown type is worth reporting as the Tensor's that clorch lacks."""
    return attribute not in _COMMON_WORDS and not attribute.startswith("_") and is_lacking(attribute)

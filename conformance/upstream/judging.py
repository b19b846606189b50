"""Sorts outcomes into those that count and those set apart, and holds them to the list of known failures."""

from __future__ import annotations

import dataclasses
import re
import tomllib
from pathlib import Path

from conformance.upstream.running import Outcome

# A test counts unless it failed only on the words of a message, or on a name that PyTorch keeps private.
SET_APART = ("wording", "private")
_KINDS = (*SET_APART, "refused", "missing", "differs")
_MISSING_NAME = re.compile(
    r"^(?:\w*Attribute|Import|ModuleNotFound|Assertion)Error: (?:.*(?:attribute|import|module|name) .*)", re.M
)
_PRIVATE_NAME = re.compile(r"'(?:[\w.]+\.)?_[A-Za-z][\w.]*'(?! object| has no)")


@dataclasses.dataclass
class Listing:
    kind: str
    reason: str
    tests: list[str]
    executors: tuple[str, ...] = ("cold", "hot")

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"A known failure's kind is one of {_KINDS}, not {self.kind!r}")

    def covers(self, test: str) -> bool:
        """A name that ends in `*` stands for all that begin so."""
        return any(test == name or (name.endswith("*") and test.startswith(name[:-1])) for name in self.tests)


def listings(file: Path, executor: str) -> list[Listing]:
    path = Path(__file__).parent / "known" / f"{file.stem}.toml"
    rows = tomllib.loads(path.read_text(encoding="utf-8"))["failure"] if path.exists() else []
    return [listing for row in rows if executor in (listing := Listing(**row)).executors]


@dataclasses.dataclass
class Verdict:
    # "passed", one of the kinds, or "unlisted".
    kind: str
    reason: str = ""
    is_expected: bool = True


def _lacks_private_name(detail: str) -> bool:
    errors = _MISSING_NAME.findall(detail)
    return bool(errors) and _PRIVATE_NAME.search(errors[-1]) is not None


def verdict(test: str, outcome: Outcome, known: list[Listing]) -> Verdict:
    listing = next((each for each in known if each.covers(test)), None)
    if outcome.status in ("passed", "wording"):
        return Verdict(outcome.status, "It is listed, but passes" if listing else "", listing is None)
    if listing is not None:
        return Verdict(listing.kind, listing.reason)
    if _lacks_private_name(outcome.detail):
        return Verdict("private", _MISSING_NAME.findall(outcome.detail)[-1])
    errors = re.findall(r"^[\w.]*(?:Error|Exception|Warning)\b.*", outcome.detail, re.M)
    return Verdict("unlisted", errors[-1] if errors else outcome.detail.strip(), False)

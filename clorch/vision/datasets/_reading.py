"""Reads the files that list and describe a data set's images. Each error names its file."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from clorch.vision.datasets.vision import Root

# The largest real ones are CelebA's attributes (27 MB), COCO's instances (470 MB) and SVHN's extra part (1.3 GB).
LARGEST_LIST_BYTES = 256 << 20
LARGEST_XML_BYTES = 16 << 20
LARGEST_DATA_BYTES = 8 << 30

_MALFORMED = (EOFError, LookupError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError, zlib.error)


@contextlib.contextmanager
def understanding(place: object) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise RuntimeError(f"Cannot read {place}: {cause}") from error


def within_limit(path: Root, limit: int | None = None) -> Path:
    if os.path.getsize(path) > (limit := limit or LARGEST_DATA_BYTES):
        raise RuntimeError(f"{path} is larger than the limit of {limit:,} bytes")
    return Path(path)


def lines(path: Root) -> list[str]:
    with understanding(path):
        return within_limit(path, LARGEST_LIST_BYTES).read_text("utf-8-sig").split("\n")


def fields(line: str, *kinds: Callable[[str], Any]) -> list[Any]:
    if len(found := line.split()) != len(kinds):
        raise ValueError(f"it should have {len(kinds)} fields with spaces between them, but is {line.strip()[:80]!r}")
    return [kind(field) for kind, field in zip(kinds, found, strict=True)]


def parsed(place: object, numbered: list[str], parse: Callable[[str], Any], skip: int = 0) -> list[Any]:
    """`parse` of each line after the first `skip`, but for blank ones and comments."""
    results = []
    for number, line in enumerate(numbered[skip:], skip + 1):
        if (text := line.strip()) and not text.startswith("#"):
            try:
                results.append(parse(text))
            except _MALFORMED as error:
                raise RuntimeError(f"Cannot read line {number} of {place}: {error}") from error
    if not results:
        raise RuntimeError(f"Cannot read {place}: it lists nothing")
    return results


def entries(path: Root, parse: Callable[[str], Any] = str) -> list[Any]:
    return parsed(path, lines(path), parse)


def json_in(path: Root) -> Any:
    with understanding(path):
        return json.loads(within_limit(path).read_bytes())


def arrays_in(path: Root, *names: str, **options: Any) -> list[Any]:
    """From a MATLAB file."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with understanding(path), within_limit(path).open("rb") as file:
        try:
            found = loadmat(file, variable_names=names, **options)
        except (MatReadError, OSError) as error:
            raise ValueError(error) from error
        return [found[name] for name in names]


class _WithoutDoctype(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which no annotation needs")


def xml_in(path: Root) -> ElementTree.Element:
    with understanding(path):
        content = within_limit(path, LARGEST_XML_BYTES).read_bytes()
        return ElementTree.fromstring(content, ElementTree.XMLParser(target=_WithoutDoctype()))

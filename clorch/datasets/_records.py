"""Turns a file into rows of text: its encoding, its delimiter, and the limits on its size."""

from __future__ import annotations

import codecs
import collections
import contextlib
import csv
import io
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from clorch.datasets._numbers import is_number

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

LARGEST_FILE_BYTES = 1 << 30
MOST_CELLS = 100_000_000
MOST_COLUMNS = 100_000
# How many rows decide the delimiter and where the table starts.
SAMPLED_ROWS = 200
_SAMPLED_COLUMNS = 50

_OTHER_FORMATS = {b"PK\3\4": "a workbook or zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
# A comma comes last, as files with another delimiter may have one in every number.
_DELIMITERS = "\t;|,"
_DELIMITER_LINE = re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)


class CsvError(ValueError):
    """`from_csv` reports this as a ValueError that starts with the file's name."""


class Record(NamedTuple):
    line: int
    cells: list[str]


def read_as_utf8(path: str | os.PathLike[str], encoding: str | None) -> bytes:
    with open(path, "rb") as file:
        # A pipe has no size.
        too_large = os.fstat(file.fileno()).st_size > LARGEST_FILE_BYTES
        content = b"" if too_large else file.read(LARGEST_FILE_BYTES + 1)
    if too_large or len(content) > LARGEST_FILE_BYTES:
        raise CsvError(f"it is larger than the limit of {LARGEST_FILE_BYTES:,} bytes")
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise CsvError(f"it is {kind}. Save or unpack it as CSV")
    if content in _EMPTY:
        return b""
    text = _text(content) if encoding is None else _decoded(content, encoding)
    # Nobody sees zero-width spaces, of which a byte-order mark is one, or DOS's end mark.
    return text.replace("\ufeff", "").replace("\u200b", "").removesuffix("\x1a").encode()


def _text(content: bytes) -> str:
    from bs4 import UnicodeDammit

    # Statistical detectors misread small tables. Latin-1 takes any bytes, so none is asked.
    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    _report_doubts(content, found)
    return str(found.unicode_markup)


def _report_doubts(content: bytes, found: UnicodeDammit) -> None:
    """The library makes text of anything, even of a damaged file."""
    if marked := found.detector.sniffed_encoding:
        _decoded(content, marked)
    elif b"\0" in content:
        raise CsvError("it has zero bytes, so it is not text. If it is UTF-16, pass encoding='utf-16-le' or '-be'")
    elif found.original_encoding != "utf-8":
        _decoded(content, "cp1252")
        warnings.warn("The file is not UTF-8, so it is read as Windows-1252. Pass encoding= to choose", stacklevel=5)


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise CsvError(f"encoding={encoding!r} is not the name of a text encoding") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        raise CsvError(f"line {line} is not {encoding} text. Pass the file's encoding=") from None


def records(content: bytes, delimiter: str, skipped: Collection[int]) -> Iterator[Record]:
    """The rows that are not blank, each with the line on which it starts."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines = ("" if number in skipped else line for number, line in enumerate(text, 1))
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if len(cells) > MOST_COLUMNS:
                raise CsvError(f"line {start} has more than the limit of {MOST_COLUMNS:,} columns")
            if any(map(str.strip, cells)):
                yield Record(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise CsvError(f"line {start} has an unmatched quote or an overlong cell ({error})") from None


def extent(cells: list[str]) -> int:
    """How many cells there are up to the last that is not empty."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def usual(counts: list[int]) -> int:
    """The most common count, and among equally common ones the last."""
    return collections.Counter(reversed(counts)).most_common(1)[0][0]


def delimited(content: bytes, delimiter: str | None, skipped: Collection[int]) -> tuple[bytes, str]:
    """The content with any `sep=` line blanked, and its delimiter."""
    if declaration := _DELIMITER_LINE.match(content):
        content, delimiter = content[declaration.end() :], delimiter or declaration[1].decode()
    if delimiter is None:
        fits = {candidate: _fit(content, candidate, skipped) for candidate in _DELIMITERS}
        best = max(fits, key=fits.__getitem__)
        delimiter = best if any(fits[best]) else " " if any(_fit(content, " ", skipped)) else ","
    # Runs of spaces are one delimiter, so they are counted as the rows are read.
    separators = 0 if delimiter == " " else content.count(delimiter.encode())
    require_cells(separators + max(content.count(b"\n"), content.count(b"\r")))
    return content, delimiter


def require_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise CsvError(f"it needs more than the limit of {MOST_CELLS:,} cells")


def _fit(content: bytes, delimiter: str, skipped: Collection[int]) -> tuple[int, int]:
    """How many numbers, and how many rows, the delimiter gives in rows of the usual length."""
    rows = []
    # Quotes that do not fit this delimiter end the sample. If it wins, reading the file reports them.
    with contextlib.suppress(CsvError):
        for record in itertools.islice(records(content, delimiter, skipped), SAMPLED_ROWS):
            rows.append((len(record.cells), record.cells[:_SAMPLED_COLUMNS]))
    width = usual([length for length, _ in rows] or [0])
    regular = [cells for length, cells in rows if length == width > 1]
    return sum(is_number(cell.strip()) for cells in regular for cell in cells), len(regular)

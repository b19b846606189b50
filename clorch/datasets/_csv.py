"""A CSV file as a data set."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import from_numpy
from clorch._runtime.ir.dtypes import get_default_dtype
from clorch.datasets import _records
from clorch.datasets._columns import Array, Columns
from clorch.datasets._records import CsvError
from clorch.datasets._samples import Samples
from clorch.datasets._table import Key, Table, read_table

_BLANKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
_MOST_CATEGORIES = 10_000
_FEATURE_REMEDY = "List the column in categorical= or drop=, or the text in na_values="


def from_csv(
    path: str | os.PathLike[str],
    target: Key,
    *,
    features: Iterable[Key] | None = None,
    drop: Iterable[Key] = (),
    categorical: Iterable[Key] = (),
    task: Literal["classification", "regression"] | None = None,
    missing: Literal["error", "drop", "nan"] = "error",
    na_values: Iterable[str] = _BLANKS,
    header: bool | None = None,
    skip_lines: Iterable[int] = (),
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
) -> Samples:
    """The rows of a CSV file, with the column `target` as targets and `features`, by default all others, as features.

    Columns go by name or index. Those in `drop` are left out, and those in `categorical` become one feature for each
    of their values. `missing` says what to do about a cell that is empty or in `na_values`. `skip_lines` counts from 1.

    What is None is worked out from the file. If the file leaves it open, or a cell cannot be read, a ValueError names
    the line and the argument that settles it.
    """
    _require_one_of("task", task, "classification", "regression", None)
    _require_one_of("missing", missing, "error", "drop", "nan")
    _require_one_of("header", header, True, False, None)
    _require_one_of("decimal", decimal, ".", ",", None)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character other than a quote or a line end, but it is {delimiter!r}")
    if isinstance(skip_lines, int):
        raise TypeError(f"skip_lines lists line numbers. To skip the first lines, pass range(1, {skip_lines + 1})")
    blanks, skipped = frozenset(["", *map(str, _several(na_values))]), frozenset(skip_lines)
    try:
        content, delimiter = _records.delimited(_records.read_as_utf8(os.fspath(path), encoding), delimiter, skipped)
        table = read_table(_records.records(content, delimiter, skipped), header, target, blanks)
        outcome, one_hot = table.find(target), set(_found(table, categorical))
        table.refuse_totals(outcome if task == "classification" else None)
        listed = None if features is None else _found(table, features)
        chosen = _feature_columns(table, outcome, listed, _found(table, drop), one_hot)
        columns = Columns(table, [*(set(chosen) - one_hot), outcome], blanks, delimiter, decimal)
        return _samples(columns, chosen, one_hot, outcome, task, missing)
    except CsvError as error:
        raise ValueError(f"Cannot read {os.fspath(path)}: {error}") from None


def _require_one_of(name: str, given: Any, *choices: Any) -> None:
    # pandas' header=0 means the opposite of False.
    if not any(type(given) is type(choice) and given == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but it is {given!r}")


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | int) else list(given)


def _found(table: Table, keys: Iterable[Key]) -> list[int]:
    return [table.find(key) for key in _several(keys)]


def _feature_columns(
    table: Table, outcome: int, listed: list[int] | None, dropped: list[int], one_hot: set[int]
) -> list[int]:
    if listed is None:
        listed = [column for column in range(len(table.names)) if column != outcome]
        listed = listed[1:] if table.has_row_names and outcome != 0 and 0 not in one_hot else listed
    chosen = [column for column in listed if column not in dropped]
    if outcome in (*chosen, *dropped):
        raise CsvError(f"column {table.names[outcome]!r} is the target, so it cannot be a feature or be dropped")
    if stray := one_hot.difference(chosen):
        raise CsvError(f"column {table.names[min(stray)]!r} is in categorical=, but is not a feature")
    if not chosen:
        raise CsvError(f"it has no column for features beside {table.names[outcome]!r}. Is delimiter= needed?")
    return chosen


def _samples(
    columns: Columns, features: list[int], one_hot: set[int], outcome: int, task: str | None, missing: str
) -> Samples:
    blocks: list[Array] = []
    names: list[str] = []
    for column in features:
        block, block_names = (
            _indicators(columns, column, len(names)) if column in one_hot else _feature(columns, column)
        )
        blocks.append(block)
        names += block_names
    classes = None
    if task == "classification" or (task is None and columns.holds_classes(outcome)):
        targets, classes = columns.labels(outcome)
    else:
        targets = _narrowed(columns, outcome, columns.numbers(outcome, "Correct it, or list it in na_values="))

    gaps = {column: np.isnan(block[:, 0]) for column, block in zip(features, blocks, strict=True) if missing != "nan"}
    gaps[outcome] = np.isnan(targets).reshape(-1)
    complete = ~np.any(list(gaps.values()), 0)
    if not complete.all() and (missing != "drop" or not complete.any()):
        row = int(complete.argmin())
        column = next(column for column, gap in gaps.items() if gap[row])
        choices = "'drop'" if column == outcome else "'drop' or 'nan'"
        remedy = "No row is complete" if missing == "drop" else f"Pass missing={choices}"
        columns.refuse(column, row, f"counts as a missing value (see na_values=). {remedy}")
    kept = targets[complete] if classes is None else targets[complete].astype(np.int64)
    return Samples(_tensor(np.hstack(blocks)[complete]), _tensor(kept), names, classes)


def _tensor(array: Array) -> Tensor:
    return from_numpy(np.ascontiguousarray(array))


def _feature(columns: Columns, column: int) -> tuple[Array, list[str]]:
    return _narrowed(columns, column, columns.numbers(column, _FEATURE_REMEDY)), [columns.table.names[column]]


def _indicators(columns: Columns, column: int, earlier: int) -> tuple[Array, list[str]]:
    """One feature for each label of the column. `earlier` features exist already."""
    indices, labels = columns.labels(column)
    name = columns.table.names[column]
    if not 0 < len(labels) <= _MOST_CATEGORIES:
        raise CsvError(f"column {name!r} has {len(labels):,} categories, but needs from 1 to {_MOST_CATEGORIES:,}")
    _records.require_cells(len(indices) * (earlier + len(labels)))
    block = (indices[:, None] == np.arange(len(labels))).astype(get_default_dtype()._numpy)
    block[np.isnan(indices)] = np.nan
    return block, [f"{name}={label}" for label in labels]


def _narrowed(columns: Columns, column: int, values: Array) -> Array:
    """The values as one column in the default dtype."""
    dtype = get_default_dtype()
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype._numpy)
    if np.isinf(narrow).any():
        columns.refuse(column, int(np.isinf(narrow).argmax()), f"is too large for {dtype}")
    rounded = np.abs(narrow - values) >= 1
    if rounded.any():
        line, name = columns.table.lines[rounded.argmax()], columns.table.names[column]
        warnings.warn(
            f"Line {line}, column {name!r}: {dtype} cannot hold all the digits of {values[rounded.argmax()]:.0f}. "
            "To keep them, call set_default_dtype(float64) first",
            stacklevel=5,
        )
    return narrow[:, None]

"""Reading and writing through every kind of key."""

import numpy as np
import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients

BASIC_KEYS = [1, -1, (0, 2, 3), np.s_[1:], np.s_[:, ::2], np.s_[..., 1:-1], np.s_[None, 0, ..., None], np.s_[:, 9:], ()]


def advanced_keys(lib):
    rows, mask = lib.tensor([2, 0]), sample(lib, 3, 4, dtype="bool")
    return [
        rows,
        [0, -1],
        np.array([1]),
        (rows, rows),
        (slice(None), rows[:, None], rows),
        (rows, slice(1, 3), rows.int()),
        (1, slice(None), rows),
        (..., None, rows),
        (lib.tensor(1), rows),
        mask,
        (mask, 2),
        (slice(None), mask[0]),
        [True, False, True],
        True,
        False,
        [],
    ]


def test_basic_keys_give_views_with_pytorchs_strides():
    def body(lib):
        views = [sample(lib, 3, 4, 5)[key] for key in BASIC_KEYS]
        return views, [(view.storage_offset(), view._base is None) for view in views]

    agree(body, strides=True)


def test_reading_and_its_gradient():
    def body(lib):
        x = sample(lib, 3, 4, 5, grad=True)
        return [with_gradients(lib, x[key], x) for key in [*BASIC_KEYS, *advanced_keys(lib), [1, 1, 1]]]

    agree(body)


def test_writing_and_its_gradients():
    def body(lib):
        x, results = sample(lib, 3, 4, 5, grad=True), []
        for key in [*BASIC_KEYS, *advanced_keys(lib)]:
            filled, copied, value = x * 1, x * 1, sample(lib, *x[key].shape, grad=True)
            filled[key] = 2.5
            copied[key] = value
            copied[key] *= 3
            results.append(with_gradients(lib, filled + copied, x, value))
        return results

    agree(body)


def test_written_values_broadcast_and_convert():
    def body(lib):
        x = lib.zeros(2, 3, dtype=lib.int32)
        x[0] = lib.tensor([[1.7, -2.7, 3.0]])
        x[1, 0] = 4.5
        x[[1], [2]] = True
        x[:, 1] += 10
        return x, x.index_put((lib.tensor([0, 0]),), x, accumulate=True)

    agree(body)


MISTAKES = {
    "too_many": lambda lib, x: x[0, 0, 0],
    "out_of_range": lambda lib, x: x[:, -4],
    "negative_step": lambda lib, x: x[::-1],
    "float_tensor": lambda lib, x: x[lib.ones(1)],
    "float": lambda lib, x: x[1.0],
    "mask_shape": lambda lib, x: x[lib.ones(3, dtype=lib.bool)],
    "unbroadcastable": lambda lib, x: x[[0, 1], [0, 1, 2]],
    "value_shape": lambda lib, x: x.__setitem__(0, lib.ones(2)),
    "indexed_value_shape": lambda lib, x: x.__setitem__([0, 1], lib.ones(2)),
    "indexed_value_dtype": lambda lib, x: x.__setitem__([0, 1], x.double()),
    "list_value": lambda lib, x: x.__setitem__(0, [1.0, 2.0, 3.0]),
    "scalar": lambda lib, x: x[0, 0][0],
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_bad_keys_and_values(mistake):
    fail_alike(lambda lib: mistake(lib, lib.ones(2, 3)))

"""The sparse products' loops, called directly with indices that no check has seen."""

import numpy as np
import pytest

from clorch._runtime.loops.library import loops

pytestmark = pytest.mark.skipif(loops is None, reason="The loops were not built")
UNSORTED, SORTED, COMPRESSED = range(3)
FAR = 2**62


@pytest.mark.parametrize(
    ("order", "rows"),
    [(UNSORTED, [1, -FAR, 0, 0, FAR]), (SORTED, [1, 1, 1, 1, FAR]), (COMPRESSED, [-FAR, 0, 4])],
)
def test_a_bad_index_is_passed_over(order, rows):
    columns, dense = np.array([2, FAR, -1, 3, 0]), np.arange(3 * 70, dtype=np.float32).reshape(3, 70)
    result = np.full((2, 70), np.nan, np.float32)
    loops.sparse_multiply(result, np.array(rows), columns, np.full(5, 2, np.float32), dense, order)
    np.testing.assert_array_equal(result, [0 * dense[0], 2 * dense[2]])


def test_a_sampled_product_at_a_bad_index_is_zero():
    result, matrix = np.full(3, np.nan, np.float32), np.ones((2, 19), np.float32)
    loops.sampled_multiply(result, np.array([1, FAR, 0]), np.array([0, 0, -1]), matrix, matrix)
    assert result.tolist() == [19, 0, 0]

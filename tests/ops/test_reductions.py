"""What the OpInfo samples of the reductions lack: ties, NaNs, empty rows, long rows and bad data."""

from math import inf, nan

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

AWKWARD = [[2, nan, -0.0, 0.0, -nan, 2, -inf], [3, 1, 1, 3, inf, 1, 3], [nan] * 7]


def test_sorting_is_stable_and_puts_every_nan_last():
    def body(lib):
        x = lib.tensor(AWKWARD)
        sorts = [x.sort(dim=1, descending=descending, stable=True) for descending in (False, True)]
        return sorts, x.topk(3).values, x.topk(5, largest=False).values, x.kthvalue(6).values

    agree(body)


def test_topk_gives_the_same_indices_on_both_executors():
    found = []
    for executor in ("cold", "hot"):
        with clorch.executor(executor):
            x = clorch.tensor(AWKWARD)
            integers = clorch.tensor([0, 255, 7, 7, 0], dtype=clorch.uint8)
            found.append([t.topk(4, largest=each).indices.tolist() for t in (x, integers) for each in (True, False)])
    assert found[0] == found[1]


def test_ties_and_nans_choose_the_same_element():
    def body(lib):
        x = lib.tensor(AWKWARD, requires_grad=True)
        picks = [x.median(1), x[:2].nanmedian(1), x.cummax(1), x.cummin(1), x[1].mode()]
        totals = [x.median(), x.nanmedian(), x.nansum(0), x[1].aminmax().min]
        return picks, [with_gradients(lib, each, x) for each in [*totals, *(pick.values for pick in picks)]]

    agree(body)


def test_quantiles_with_nans_and_a_differentiable_fraction():
    def body(lib):
        x, q = lib.tensor(AWKWARD), lib.tensor([0, 0.3, 0.5, 1])
        methods = ("linear", "lower", "higher", "midpoint", "nearest")
        found = [f(x, q, 1, interpolation=each) for f in (lib.quantile, lib.nanquantile) for each in methods]
        y, fraction = sample(lib, 3, 6, grad=True), lib.tensor([0.3, 0.9], requires_grad=True)
        return found, with_gradients(lib, y.quantile(fraction, 1), y, fraction)

    agree(body)


def test_long_running_totals_keep_their_precision():
    def body(lib):
        return lib.full((20000,), 0.1).cumsum(0), (1 - lib.arange(1000) / 50000).cumprod(0)

    agree(body, tolerance=2e-7)


def test_logarithmic_totals_at_infinities():
    def body(lib):
        x = lib.tensor([[-inf, -inf, 1, 2], [0, inf, inf, 1], [-inf] * 4, [-200, 0, 200, -200]], requires_grad=True)
        return with_gradients(lib, x.logsumexp(1), x), x.logcumsumexp(1), with_gradients(lib, x[3].logcumsumexp(0), x)

    agree(body)


def test_searches_with_nans():
    def body(lib):
        rows, values = lib.tensor([1, 2, 2, nan]), lib.tensor([nan, inf, 2, -inf])
        many = lib.cat([lib.arange(50.0), rows])
        searches = [lib.searchsorted(rows, values, right=right) for right in (False, True)]
        return searches, lib.isin(values, rows), lib.isin(values, many), lib.bucketize(1.5, lib.tensor([1, 2]))

    agree(body)


def test_each_nan_is_unique():
    def body(lib):
        x = lib.tensor([1, nan, nan, 1, 0, -0.0])
        return x.unique(return_counts=True), x.unique_consecutive(return_inverse=True, return_counts=True)

    agree(body)


def test_histograms_of_values_on_the_edges():
    def body(lib):
        x = lib.tensor([step / 100 for step in range(101)])
        return x.histc(10), x.histc(7, 0.2, 0.9), x.histogram(10), x[:1].histc(4), x[:0].histogram(2)

    agree(body)


def test_empty_segments_and_rows():
    def body(lib):
        x, lengths = sample(lib, 3, 2), lib.tensor([0, 3, 0])
        reductions = [(name, initial) for name in ("mean", "max", "min", "prod") for initial in (None, 2)]
        segments = [lib.segment_reduce(x, name, lengths=lengths, initial=initial) for name, initial in reductions]
        mask = lib.tensor([[True, True], [True, False], [False, False]])
        masked = [getattr(lib.masked, name)(x, 1, mask=mask) for name in ("mean", "median", "var", "amax", "softmax")]
        return segments, masked, x[:0].median(), x[:0].long().median()

    agree(body)


def test_softmax_pullbacks():
    def body(lib):
        grad, output = sample(lib, 3, 4, grad=True), sample(lib, 3, 4, seed=1, grad=True)
        functions = lib._softmax_backward_data, lib._log_softmax_backward_data
        return [with_gradients(lib, f(grad, output, 1, lib.float32), grad, output) for f in functions]

    agree(body)


def test_a_selection_may_be_overwritten_before_the_backward_pass():
    def body(lib):
        x = sample(lib, 3, 5, grad=True)
        y = x * 2
        picks = [y.sort().values, y.topk(2).values, y.median(1).values, y.quantile(0.3, 1)]
        y.zero_()
        return with_gradients(lib, lib.cat([pick.mul_(3).flatten() for pick in picks]), x)

    agree(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.ones(3).topk(4),
        lambda lib: lib.ones(3).kthvalue(0),
        lambda lib: lib.ones(0, 2).median(0),
        lambda lib: lib.ones(3).quantile(1.5),
        lambda lib: lib.ones(3).quantile(lib.tensor([0.5, nan])),
        lambda lib: lib.ones(3).quantile(0.5, interpolation="cubic"),
        lambda lib: lib.ones(3).long().nanmean(),
        lambda lib: lib.tensor([1, -1]).bincount(),
        lambda lib: lib.tensor([1, inf]).histc(),
        lambda lib: lib.ones(3).histc(4, 2, 1),
        lambda lib: lib.tensor([1, nan]).histogram(3),
        lambda lib: lib.ones(0, 2).unique(dim=1),
        lambda lib: lib.ones(3, requires_grad=True).unique().sum().backward(),
        lambda lib: lib.ones(3, requires_grad=True).histogram(2).hist.sum().backward(),
        lambda lib: lib.tensor([0]).bincount(lib.ones(1, requires_grad=True)).sum().backward(),
        lambda lib: lib.searchsorted(lib.ones(2), 1, sorter=lib.tensor([0, 2])),
        lambda lib: lib.segment_reduce(lib.ones(3), "sum", lengths=lib.tensor([1, 1])),
        lambda lib: lib.segment_reduce(lib.ones(3), "sum", lengths=lib.tensor([4, -1])),
        lambda lib: lib.masked.sum(lib.ones(3), mask=lib.ones(2, 3).bool()),
        lambda lib: lib.masked.median(lib.ones(3).long(), mask=lib.zeros(3).bool()),
    ],
)
def test_bad_input(body):
    fail_alike(body)

"""In-place ops and `out=` allow, refuse and compute what PyTorch's do."""

import pytest

from tests.oracle import agree, fail_alike


def grid(lib):
    return lib.arange(1.0, 10.0).view(3, 3)


OVERLAPS = {
    "transpose": lambda x: (x, x.T),
    "first row": lambda x: (x, x[0]),
    "shift": lambda x: (x[1:], x[:-1]),
    "one element": lambda x: (x, x[0, 0]),
}
ELEMENTWISE = {
    **{name: lambda lib, x, y, name=name: getattr(x, name)(y) for name in ("add_", "div_", "pow_", "clamp_", "copy_")},
    "operator": lambda lib, x, y: x.__imul__(y),
    "keyword": lambda lib, x, y: x.sub_(other=y, alpha=2),
    "addcmul": lambda lib, x, y: x.addcmul_(y, y),
    "foreach": lambda lib, x, y: lib._foreach_add_([x], [y]),
    "out": lambda lib, x, y: lib.maximum(x + 1, y, out=x),
    "where": lambda lib, x, y: lib.where(x > 0, y, y, out=x),
}


@pytest.mark.parametrize("write", ELEMENTWISE.values(), ids=ELEMENTWISE)
@pytest.mark.parametrize("pair", OVERLAPS.values(), ids=OVERLAPS)
def test_a_partial_overlap_is_refused(write, pair):
    fail_alike(lambda lib: write(lib, *pair(grid(lib))), "share some of their memory")


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.index_add_(0, i, x),
        lambda x, i: x.index_copy_(0, i, x),
        lambda x, i: x.scatter_(0, i.expand(3, 3), x),
        lambda x, i: x.__setitem__(i, x),
        lambda x, i: x.__setitem__(slice(1, None), x[:-1]),
    ],
)
def test_a_scatter_from_its_own_target_is_refused(write):
    fail_alike(lambda lib: write(grid(lib), lib.tensor([2, 0, 1])), "share some of their memory")


def test_harmless_overlaps_work():
    def body(lib):
        x = grid(lib)
        x.add_(x).mul_(x.view(3, 3))[0].sub_(x[1])
        x[2] += x[0]
        x[1, :1] = x[1, 0]
        x.masked_fill_(x > 200, x[0, 0]).clamp_(x[0, 1], 150.0).add_(lib.ones(3), alpha=x[1, 1])
        y, z = grid(lib), grid(lib)
        y[:] = y[0]
        lib.sum(z.clone(), 0, out=z[0].fill_(z[0, 0]))
        return x, y, z

    agree(body)


EXPANDED = {
    "fill": lambda lib, x: x.fill_(5),
    "zero": lambda lib, x: x.zero_(),
    "mask": lambda lib, x: x.masked_fill_(lib.tensor([[True, False, False], [False, False, True]]), 9),
    "mask assignment": lambda lib, x: x.__setitem__(lib.tensor([[False] * 3, [False, True, False]]), 9),
    "rows": lambda lib, x: x.index_fill_(0, lib.tensor([1]), 9),
    "columns": lambda lib, x: x.index_fill_(1, lib.tensor([1]), 9),
    "elements": lambda lib, x: x.__setitem__((lib.tensor([1]), lib.tensor([2])), lib.tensor([9.0])),
    "sums": lambda lib, x: x.index_put_((lib.tensor([0, 1]),), lib.tensor(9.0), accumulate=True),
    "triangle": lambda lib, x: x.tril_(1),
    "itself": lambda lib, x: x.copy_(x),
}


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize("write", EXPANDED.values(), ids=EXPANDED)
def test_fills_reach_through_an_expansion(write):
    def body(lib):
        base = lib.arange(1.0, 4.0)
        write(lib, expanded := base.expand(2, 3))
        return base, expanded

    agree(body)


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x.copy_(x + 1), lambda x: x.uniform_()])
def test_other_writes_to_an_expansion_are_refused(write):
    fail_alike(lambda lib: write(lib.ones(3).expand(2, 3)), "single memory location")


@pytest.mark.parametrize("name", ["mul_", "div_", "pow_", "atan2_", "hypot_", "remainder_", "xlogy_", "clamp_"])
@pytest.mark.parametrize(("narrow", "wide"), [("float32", "float64"), ("bfloat16", "float32")])
def test_an_in_place_op_with_a_wider_operand_has_gradients(name, narrow, wide):
    def body(lib):
        weight = lib.tensor([4.0, 1.0], dtype=getattr(lib, narrow), requires_grad=True)
        operand = lib.tensor([2.0, 2.0], dtype=getattr(lib, wide), requires_grad=True)
        getattr(weight * 1, name)(operand).sum().backward()
        return weight.grad, operand.grad.to(weight.dtype)

    agree(body)


@pytest.mark.parametrize("name", ["sum", "prod", "cumsum", "cumprod", "nansum", "mean", "nanmean", "logsumexp"])
def test_a_reduction_works_in_the_dtype_of_out(name):
    agree(lambda lib: getattr(lib, name)(lib.full((4,), 60000.0, dtype=lib.half), 0, out=lib.empty(0)), tolerance=1e-6)


def test_out_converts_the_terms_and_must_agree_with_dtype():
    agree(lambda lib: lib.cumsum(lib.tensor([1.5, 1.5, 2.5]), 0, out=lib.empty(0, dtype=lib.int64)))
    fail_alike(lambda lib: lib.sum(lib.ones(2), 0, dtype=lib.float64, out=lib.empty(())))


@pytest.mark.parametrize("options", [{}, {"in_dims": 1}, {"chunk_size": 2}])
def test_writes_under_vmap_reach_the_caller(options):
    def write(row):
        row[1:].mul_(row.sum())
        return row.add_(1).sum()

    def body(lib):
        plain, nested, weight = grid(lib), grid(lib), grid(lib).requires_grad_()
        hidden = weight * 2
        lib.vmap(write, **options)(plain)
        lib.vmap(lib.vmap(lambda x: x.neg_()), **options)(nested)
        lib.vmap(lambda row: row.mul_(3), **options)(hidden)
        hidden.square().sum().backward()
        return plain, nested, hidden, weight.grad

    agree(body)


def test_take_along_dim_wraps_around():
    agree(lambda lib: lib.take_along_dim(grid(lib), lib.tensor([[5, -7, 3]]), 1))

import copy
import functools
import pickle
import threading

import jax
import numpy as np
import pytest
import torch

import clorch
from clorch._core.settings import generator
from clorch._operators.weighted_sampling import _first_arrivals, _inverse_cumulative
from clorch._runtime.ir import devices
from tests.oracle import agree, assert_matches, fail_alike, sample

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INEXACT = [*FLOATS, "complex64", "complex128"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
UNSIGNED = ["uint16", "uint32", "uint64"]


def same_stream(body, exactly=False, executors=("cold",), **options):
    """Both libraries return the same, and leave the generator at the same place."""
    if exactly:
        options["tolerance"] = 1e-300
    agree(lambda t: (body(t), t.randint(2**20, (2,))), executors=executors, **options)


def targets(t, dtype):
    """Tensors of each kind of layout."""

    def new(*shape):
        return t.zeros(shape, dtype=getattr(t, dtype))

    return [
        *(new(), new(0), new(3), new(15), new(16), new(37), new(700)),
        *(new(5, 7).t(), new(3, 4, 5).permute(1, 2, 0), new(6, 9)[:, ::2], new(6, 9).t()[1::2], new(5, 8)[1:4]),
    ]


@pytest.mark.parametrize("dtype", INEXACT)
def test_uniform_is_bit_exact(dtype):
    def body(t):
        return [(t.rand_like(x), x.clone().uniform_(-0.3, 1.7), x.uniform_(2, 2.5)) for x in targets(t, dtype)]

    same_stream(body, exactly=dtype not in ("float64", "complex128"), strides=True)
    same_stream(lambda t: t.rand(5000, dtype=getattr(t, dtype)), exactly=True)


@pytest.mark.parametrize("dtype", INEXACT)
def test_normal(dtype):
    same_stream(lambda t: [(t.randn_like(x), x.normal_(0.5, 2)) for x in targets(t, dtype)], strides=True)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_integers_over_the_whole_dtype(dtype):
    same_stream(lambda t: [(x.random_().tolist(), t.randint_like(x, 2).tolist()) for x in targets(t, dtype)], True)
    same_stream(lambda t: t.empty(9, dtype=getattr(t, dtype)).random_(1, None).tolist(), exactly=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_draws_long_enough_to_go_in_pieces(dtype):
    def body(t):
        x = t.empty(3 * 2**15 + 5, dtype=getattr(t, dtype))
        drawn = [t.rand_like(x), t.randn_like(x), t.randint_like(x, 99), x.bernoulli(0.3), t.randperm(70000)]
        return [(each[::97], each[-20:]) for each in drawn]

    same_stream(body)


def test_integer_ranges():
    same_stream(lambda t: [t.randint(3, 900, (5,), dtype=getattr(t, dtype)).tolist() for dtype in UNSIGNED])
    ranges = [(0, 1), (-5, 5), (0, 2**28 - 1), (0, 2**28), (-7, 2**32), (-(2**63), 2**63 - 1), (2**62, 2**62 + 3)]
    same_stream(lambda t: [t.randint(low, high, (9,)).tolist() for low, high in ranges])
    same_stream(lambda t: t.empty(9, dtype=t.int64).random_(-(2**63), None).tolist())
    same_stream(lambda t: t.empty(90, dtype=t.bfloat16).random_(-1001, 1000), exactly=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("exponential_", (1.5,)), ("geometric_", (0.2,)), ("log_normal_", (0.1, 0.5)), ("cauchy_", (1, 2))],
)
def test_other_distributions(name, arguments, dtype):
    same_stream(lambda t: [getattr(x, name)(*arguments) for x in targets(t, dtype)])


@pytest.mark.parametrize("dtype", ["bool", "int64", *FLOATS])
def test_bernoulli_in_place(dtype):
    same_stream(lambda t: [(x.clone().bernoulli_(0.3), x.bernoulli_(t.rand(x.shape))) for x in targets(t, dtype)])


def test_overloads():
    def body(t):
        x, own = t.zeros(3, 4).t(), t.Generator().manual_seed(-3)
        return [
            *(t.rand(()), t.rand(size=(2,)), t.randn([2, 3], requires_grad=True), t.rand(2, generator=own)),
            *(t.randint(5, size=(2,)), t.randint(low=2, high=9, size=[3]), t.randint(2, high=9, size=(3,))),
            *(t.randint(high=9, size=()), t.randint_like(x, 3, 8), t.randint_like(x, high=t.tensor(4))),
            *(t.randperm(0), t.randperm(1), t.randperm(2000), t.randperm(7, dtype=t.float32, generator=own)),
            *(t.rand(4, 3, out=x.clone()), t.randn(5, out=t.empty(0).double()), t.randint(9, (2,), out=t.empty(2))),
            *(t.randperm(4, out=t.empty(0).int()), t.normal(1, 2, size=(3,)), t.normal(0, 1, (20,), dtype=t.float64)),
            *(x.clone().uniform_(to=3), x.clone().uniform_(**{"from": -1}), x.clone().random_(to=5)),
            *(x.clone().random_(2, to=5), t.rand_like(x, memory_format=t.contiguous_format, dtype=t.float64)),
            *(x.int().geometric_(0.3), t.bernoulli(x, 0.4), own.initial_seed(), t.initial_seed()),
        ]

    same_stream(body, strides=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensor_parameters(dtype):
    def body(t):
        p = sample(t, 9, 6, dtype=dtype).sigmoid().t()
        return [
            *(t.bernoulli(p), t.normal(p), t.normal(p, 2.0), t.normal(1.0, p), t.normal(p[0], p), t.poisson(p * 30)),
            *(t.multinomial(p, 1), t.multinomial(p, 4), p[0].multinomial(9), t.multinomial(p, 1, True)),
            *(t.multinomial(p, 20, True), t.multinomial(p[1], 5, replacement=True), t.multinomial(p[:0], 2, True)),
        ]

    same_stream(body, executors=("cold", "hot") if dtype == "float32" else ("cold",))


def test_a_category_of_zero_weight_is_never_drawn(executor):
    weights = clorch.tensor([0.0, 1.0])
    assert _first_arrivals(weights.half(), clorch.tensor([0.0, 1.0]).half(), 1).tolist() == [1]
    weights = sample(clorch, 2000).relu()
    totals = weights.cumsum(0).double()
    at_the_bounds = (totals / totals[-1] + clorch.linspace(-1e-7, 1e-7, 9).double()[:, None]).clamp(1e-9, 1 - 1e-9)
    assert weights[_inverse_cumulative(weights, at_the_bounds.flatten())].min().item() > 0


def test_samples_have_zero_gradients():
    def body(t):
        p = t.full((4,), 0.5, requires_grad=True)
        drawn = [t.bernoulli(p), t.normal(p), t.normal(0.0, p), t.normal(p, p), t.poisson(p), (p * 1).uniform_()]
        return [(each, t.autograd.grad(each.sum(), p)) for each in drawn]

    same_stream(body)


@pytest.mark.parametrize("drawn", [0, 1, 623, 624, 625, 1248, 5000])
@pytest.mark.parametrize("normals", [0, 3])
def test_states_pass_both_ways(drawn, normals):
    for source, target in [(torch, clorch), (clorch, torch)]:
        first = source.Generator().manual_seed(2**40 + 5)
        source.randn(normals, generator=first)
        source.rand(drawn, generator=first)
        state = first.get_state().tolist()
        second = target.Generator().set_state(target.tensor(state, dtype=target.uint8))
        assert second.get_state().tolist() == state
        assert second.initial_seed() == 2**40 + 5
        for draw, count in [("randn", 2), ("rand", 700)]:
            expected = getattr(source, draw)(count, generator=first).tolist()
            assert getattr(target, draw)(count, generator=second).tolist() == expected


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, clorch.Generator.clone_state, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_copies_of_a_generator_go_on_alone(duplicate):
    original = clorch.Generator().manual_seed(4)
    clorch.rand(3, generator=original)
    twin = duplicate(original)
    assert clorch.rand(4, generator=twin).tolist() == clorch.rand(4, generator=original).tolist()


def test_fork_rng():
    def body(t):
        with pytest.raises(KeyError), t.random.fork_rng():
            t.manual_seed(9)
            inside = t.rand(3)
            raise KeyError
        with t.random.fork_rng(enabled=False):
            return inside, t.rand(3)

    same_stream(body)


def test_seed_reports_what_it_used():
    seed = clorch.seed()
    drawn = clorch.rand(3).tolist()
    clorch.manual_seed(seed)
    assert clorch.rand(3).tolist() == drawn
    assert clorch.seed() != seed


def test_threads_share_out_the_stream():
    def draw():
        for _ in range(200):
            found.extend(clorch.rand(100).tolist())

    found, threads = [], [threading.Thread(target=draw) for _ in range(3)]
    clorch.manual_seed(1)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    clorch.manual_seed(1)
    assert sorted(found) == sorted(clorch.rand(60000).tolist())


def test_meta_draws_nothing():
    def body(t):
        x = t.rand(3, 4, device="meta")
        drawn = [x, x.normal_(), t.bernoulli(x), t.multinomial(x, 2), t.poisson(x), t.randperm(3, device="meta")]
        return [(tuple(each.shape), each.dtype, each.device) for each in drawn]

    same_stream(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda t: t.rand(2, dtype=t.int64),
        lambda t: t.randn(2, dtype=t.bool),
        lambda t: t.rand(-1),
        lambda t: t.rand(2, generator=3),
        lambda t: t.rand(2, colour=3),
        lambda t: t.randint(3, 3, (2,)),
        lambda t: t.randint(3, 5),
        lambda t: t.randint(2.5, (2,)),
        lambda t: t.randint(300, (2,), dtype=t.uint8),
        lambda t: t.randint(3, (2,), dtype=t.bool),
        lambda t: t.randint(2**63, (2,)),
        lambda t: t.randperm(-1),
        lambda t: t.randperm(3000, dtype=t.float16),
        lambda t: t.empty(2).uniform_(2, 1),
        lambda t: t.empty(2).half().uniform_(0, 1e6),
        lambda t: t.empty(2).normal_(0, -1),
        lambda t: t.empty(2).bernoulli_(1.5),
        lambda t: t.empty(2).exponential_(0),
        lambda t: t.empty(2).geometric_(1),
        lambda t: t.empty(2).log_normal_(0, 0),
        lambda t: t.empty(2).cauchy_(0, 0),
        lambda t: t.empty(1).expand(3).uniform_(),
        lambda t: t.zeros(2, requires_grad=True).normal_(),
        lambda t: t.normal(0.0, 1.0),
        lambda t: t.normal(0.0, -t.ones(2)),
        lambda t: t.bernoulli(t.tensor([1.5])),
        lambda t: t.poisson(-t.ones(2)),
        lambda t: t.multinomial(t.ones(2), 3),
        lambda t: t.multinomial(t.zeros(2), 1),
        lambda t: t.multinomial(t.tensor([2.0, -1]), 3, True),
        lambda t: t.multinomial(t.tensor([2.0, float("nan")]), 1),
        lambda t: t.manual_seed(2**64),
        lambda t: t.set_rng_state(t.zeros(5056)),
        lambda t: t.set_rng_state(t.zeros(5056, dtype=t.uint8)),
        lambda t: t.set_rng_state(t.zeros(7, dtype=t.uint8)),
    ],
)
def test_refusals(body):
    fail_alike(body)


def test_a_refused_call_leaves_the_stream_alone():
    before = clorch.get_rng_state()
    for refused in (clorch.zeros(2, requires_grad=True).normal_, clorch.empty(1).expand(3).bernoulli_):
        with pytest.raises(RuntimeError):
            refused()
    assert clorch.equal(before, clorch.get_rng_state())


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: jax.devices("cpu"))
    monkeypatch.setattr(generator.cuda_generators, "_made", {})
    with clorch.executor("hot"):
        yield "cuda"


def test_gpu_draws_have_the_right_moments(gpu):
    def body(t, device):
        new = functools.partial(t.ones, 40000, device=device)
        return [
            *(new().uniform_(-1, 2), new(dtype=t.float16).normal_(1, 0.5), new().exponential_(2), new().random_(-1, 2)),
            *(new().bernoulli_(0.3), t.poisson(new()), t.multinomial(new()[:3], 40000, True)),
            *(t.randperm(1000, device=device) / 1000, new(dtype=t.int64).random_(2**40) / 2**40),
        ]

    torch.manual_seed(0)
    clorch.manual_seed(0)
    for ours, theirs in zip(body(clorch, gpu), body(torch, "cpu"), strict=True):
        assert ours.is_cuda
        ours, theirs = np.array(ours.tolist()), theirs.double().numpy()
        # At least four standard errors of the difference between two such samples.
        assert_matches([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], tolerance=0.03)


def test_gpu_generator_is_repeatable_and_separate(gpu):
    def draw(**options):
        return clorch.rand(4, device=gpu, **options).tolist()

    clorch.manual_seed(-1)
    cpu_state, first = clorch.get_rng_state(), draw()
    with clorch.random.fork_rng():
        second = draw()
    assert draw() == second != first
    assert clorch.equal(cpu_state, clorch.get_rng_state())
    own = clorch.Generator(gpu).manual_seed(-1)
    assert draw(generator=own) == first
    assert draw(generator=own.clone_state()) == second
    assert draw(generator=own.set_offset(0)) == first
    with pytest.raises(RuntimeError, match="generator is on 'cpu', but the draw is on 'cuda'"):
        draw(generator=clorch.Generator())

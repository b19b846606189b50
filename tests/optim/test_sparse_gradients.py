import math
import tracemalloc

import pytest
import torch

import clorch
from tests.optim.programs import counted_programs
from tests.oracle import agree, assert_matches, fail_alike, sample

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

BATCHES = [[[0, 1], [1, 2]], [[3, 3], [0, 4]], [[5, 1], [2, 2]], [[4, 0], [0, 0]]]
OPTIMIZERS = [
    ("SparseAdam", {"maximize": True, "eps": 1e-3}),
    ("Adagrad", {"lr_decay": 0.1, "eps": 0}),
    ("SGD", {"momentum": 0.5, "dampening": 0.2}),
]


def table(lib, layer="Embedding", **options):
    return getattr(lib.nn, layer).from_pretrained(sample(lib, 7, 3), freeze=False, sparse=True, **options)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize("layer", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_repeated_lookups_accumulation_and_padding(name, options, layer, set_to_none):
    def body(lib):
        model = table(lib, layer, padding_idx=2)
        optimizer = getattr(lib.optim, name)(model.parameters(), lr=0.1, **options)
        for step, batch in enumerate(map(lib.tensor, BATCHES)):
            if step != 2:
                optimizer.zero_grad(set_to_none)
            (model(batch).square().sum() + model(batch[:1] + 1).sum()).backward()
            optimizer.step()
        state = {key: lib.as_tensor(value).to_dense() for key, value in optimizer.state[model.weight].items()}
        return model.weight, state

    agree(body, executors=["cold"])


def test_a_row_with_a_zero_gradient_still_moves_and_the_step_is_one_program():
    def body(lib):
        model = table(lib)
        optimizer = lib.optim.SparseAdam(model.parameters(), lr=0.1)
        for batch, weight in zip(map(lib.tensor, BATCHES), [1.0, 0.0, 1.0, 0.0], strict=True):
            optimizer.zero_grad()
            (model(batch).sum() * weight).backward()
            optimizer.step()
        return model.weight, optimizer.state_dict()

    with counted_programs() as programs:
        ours = body(clorch)
    assert programs["runs"] == len(BATCHES) and programs["compiled"] <= 2
    assert_matches(ours, body(torch))


@pytest.mark.parametrize(
    ("name", "options", "lookup", "tied"),
    [
        ("SparseAdam", {}, {"sparse": False}, False),
        ("SparseAdam", {}, {"sparse": True}, True),
        ("SparseAdam", {}, {"sparse": True, "scale_grad_by_freq": True}, False),
        ("Adam", {}, {"sparse": True}, False),
        ("RMSprop", {}, {"sparse": True}, False),
        ("Adagrad", {"weight_decay": 0.1}, {"sparse": True}, False),
        ("SGD", {"weight_decay": 0.1}, {"sparse": True}, False),
    ],
)
def test_refusals(name, options, lookup, tied):
    def body(lib):
        weight = sample(lib, 4, 2, grad=True)
        loss = lib.nn.functional.embedding(lib.tensor([1]), weight, **lookup).sum()
        (loss + weight.sum() if tied else loss).backward()
        getattr(lib.optim, name)([weight], **options).step()

    fail_alike(body, "(?i)sparse")


def test_the_gradients_are_stored_as_in_pytorch():
    def body(lib):
        rows, offsets, found = lib.tensor([5, 2, 0, 5]), lib.tensor([0, 3]), []
        for layer, arguments in (("Embedding", [rows.view(2, 2)]), ("EmbeddingBag", [rows, offsets])):
            model = table(lib, layer, padding_idx=2)
            for _ in range(2):
                model(*arguments).square().sum().backward()
            found.append(model.weight.grad.clone())
            model.zero_grad(set_to_none=False)
            found.append(model.weight.grad)
        source = sample(lib, 3, 4, grad=True)
        source.gather(1, lib.tensor([[3, 3], [0, 1]]), sparse_grad=True).square().sum().backward()
        return found, source.grad

    agree(body, executors=("cold",))


def test_scaling_and_clipping():
    def body(lib):
        model, scaler = table(lib, "Embedding"), lib.GradScaler("cpu", init_scale=4)
        optimizer = lib.optim.SGD(model.parameters(), 0.1)
        for factor in (1, math.inf, 2):
            optimizer.zero_grad()
            scaler.scale(model(lib.tensor([1, 1, 4])).sum() * factor).backward()
            scaler.unscale_(optimizer)
            lib.nn.utils.clip_grads_with_norm_(model.parameters(), 1, lib.tensor(2.0))
            scaler.step(optimizer), scaler.update()
        return model.weight, scaler.get_scale()

    def clipped(lib):
        model = table(lib, "Embedding")
        model(lib.tensor([1])).sum().backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 1)

    agree(body, executors=("cold",))
    fail_alike(clipped, "sparse")


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_under_jit(name):
    def body(lib):
        model = table(lib, "Embedding")
        optimizer = getattr(lib.optim, name)(model.parameters(), 0.1)

        def step(rows):
            optimizer.zero_grad()
            model(rows).square().sum().backward()
            optimizer.step()

        step = clorch.jit(step) if lib is clorch else step
        for first in range(5):
            step(lib.tensor([first, 2, 6]))
        return model.weight

    agree(body, executors=("cold",))


@pytest.mark.parametrize(
    ("name", "options", "layer"),
    [("SGD", {"momentum": 0.9}, "Embedding"), ("Adagrad", {}, "EmbeddingBag"), ("SparseAdam", {}, "Embedding")],
)
def test_a_step_copies_neither_the_table_nor_its_state(name, options, layer):
    model = getattr(clorch.nn, layer).from_pretrained(clorch.ones(500_000, 4), False, max_norm=1.5, sparse=True)
    optimizer = getattr(clorch.optim, name)(model.parameters(), 0.1, **options)
    with clorch.executor("auto"):
        try:
            for step in range(8):
                if step == 2:
                    tracemalloc.start()
                optimizer.zero_grad()
                model(clorch.randint(500_000, (8, 4))).square().sum().backward()
                optimizer.step()
            assert tracemalloc.get_traced_memory()[1] < model.weight.nbytes / 8
        finally:
            tracemalloc.stop()

"""On a GPU, sizes that keep changing take few programs, which run on the device and give PyTorch's numbers."""

import pickle

import numpy as np
import pytest
import torch

import clorch
from clorch._runtime.execute import accelerating, cold, earning, prices
from clorch._runtime.memory.padded import Padded
from tests.oracle import assert_matches, sample

pytestmark = pytest.mark.usefixtures("never_on_the_host")


@pytest.fixture(autouse=True)
def no_kernel_runs_cold(monkeypatch):
    run = cold.run

    def only_the_cpus(program, *others, **options):
        assert program.steps[0][0].device.type == "cpu"
        run(program, *others, **options)

    monkeypatch.setattr(cold, "run", only_the_cpus)


def compilations():
    return clorch.kernel_cache.stats().misses


def is_padded(tensor):
    return type(tensor._storage.value.computed()) is Padded


def decoded(lib, device, tokens):
    weight, state = (sample(lib, *shape).to(device) for shape in [(24, 8), (1, 2, 1, 4)])
    keys = values = state
    for _ in range(tokens):
        query, key, value = (state.flatten() @ weight.T / 8 + 1).tanh().view(3, 1, 2, 1, 4)
        keys, values = lib.cat([keys, key], 2), lib.cat([values, value], 2)
        state = lib.nn.functional.scaled_dot_product_attention(query, keys, values) + key
        yield state.sum().item()


@pytest.mark.long
def test_ten_times_the_length_adds_few_programs():
    counts = [(total, compilations()) for total in decoded(clorch, "cuda", 1100)]
    assert_matches([total for total, _ in counts[:300]], list(decoded(torch, "cpu", 300)), tolerance=1e-4)
    assert counts[109][1] <= 6 and counts[-1][1] <= counts[109][1] + 2


def trained(lib, device, lengths):
    lib.manual_seed(0)
    table, layer = lib.nn.Embedding(11, 8), lib.nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)
    model = lib.nn.Sequential(table, layer, lib.nn.Linear(8, 11)).to(device)
    optimizer, losses = lib.optim.SGD(model.parameters(), 0.1), []
    for length in lengths:
        tokens = lib.randint(11, (3, length)).to(device)
        loss = lib.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, list(model.parameters())


def test_training_on_batches_of_any_length():
    lengths = [14, 6, 22, *range(5, 40, 3)]
    assert_matches(trained(clorch, "cuda", lengths), trained(torch, "cpu", lengths), tolerance=1e-4)
    assert compilations() <= 4


def test_strided_convolutions_recurrent_layers_and_selections_take_any_length():
    def gradients(lib, device, length):
        lib.manual_seed(0)
        convolution, recurrent = lib.nn.Conv1d(2, 3, 5, stride=2).to(device), lib.nn.RNN(3, 2).to(device)
        x = sample(lib, 2, 2, length).to(device).requires_grad_()
        states = recurrent(convolution(x).permute(2, 0, 1).flip(0))[0]
        total = states.topk(3, 0).values.sum() + lib.nn.functional.avg_pool1d(states, 2).square().mean()
        return total, lib.autograd.grad(total, [x, *convolution.parameters(), *recurrent.parameters()])

    for length in (20, 31, 44, 27, 38, 25):
        assert_matches(gradients(clorch, "cuda", length), gradients(torch, "cpu", length), tolerance=1e-4)
    assert compilations() == 3


@pytest.mark.long
def test_a_loop_of_any_number_of_turns_takes_the_same_regions():
    def summed(lib, device, turns):
        inputs, state = sample(lib, turns, 3).to(device), lib.zeros(3, device=device)
        for row in inputs:
            for _ in range(4):
                state = (state * 0.5 + row).tanh()
        return state

    counts = []
    for turns in range(97, 127):
        assert_matches(summed(clorch, "cuda", turns), summed(torch, "cpu", turns))
        counts.append(compilations())
    assert counts[-1] == counts[-10] <= 30


def test_a_loop_that_grows_a_tensor_and_reads_nothing():
    def grown(lib, device, turns):
        weight, rows = (sample(lib, size, 4).to(device) for size in (4, 3))
        for _ in range(turns):
            rows = lib.cat([rows, (rows @ weight / 4).cos().mean(0, keepdim=True)])
        return rows

    assert_matches(grown(clorch, "cuda", 3600), grown(torch, "cpu", 3600), tolerance=1e-4)
    assert compilations() <= 30


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_random_draws_do_not_depend_on_the_padding(dtype):
    def drawn(length):
        clorch.manual_seed(length)
        x = clorch.randn(2, 3, length, 8, dtype=getattr(clorch, dtype), device="cuda")
        return clorch.nn.functional.scaled_dot_product_attention(x, x, clorch.dropout(x, 0.5, True), dropout_p=0.5)

    assert [is_padded(drawn(length)) for length in (4, 5, 6)] == [False, False, True]
    padded = drawn(7)
    assert is_padded(padded) and compilations() == 3
    with clorch.executor("hot"):
        clorch.testing.assert_close(padded, drawn(7))


def test_a_padded_tensor_leaves_with_its_true_shape():
    def doubled(length):
        return clorch.arange(3.0 * length).view(length, 3).cuda() * 2

    assert [is_padded(doubled(length)) for length in (4, 5, 6)][-1]
    readers = [
        lambda x: x.cpu().numpy(),
        lambda x: x.to("cpu", non_blocking=True).numpy(),
        lambda x: x.jax(),
        lambda x: pickle.loads(pickle.dumps(x)).tolist(),
        lambda x: clorch.jit(clorch.clone)(x).tolist(),
        lambda x: clorch.linalg.qr(x).Q.tolist() and x.tolist(),
    ]
    for read in readers:
        x = doubled(7)
        assert is_padded(x)
        np.testing.assert_array_equal(read(x), np.arange(21.0).reshape(7, 3) * 2)


def test_an_index_is_checked_against_the_true_size():
    def picked(length, index):
        table = clorch.ones(length, device="cuda")
        return table[(table[:2] * index).long()].tolist()

    assert [picked(length, length - 1) for length in range(4, 9)] == [[1, 1]] * 5
    with pytest.raises(IndexError, match="out of bounds"):
        picked(9, 9)


def test_an_op_that_needs_its_sizes_is_compiled_apart_from_the_rest():
    def norms(lib, device, length):
        x = sample(lib, length, 3).to(device)
        return lib.linalg.svdvals((x - x.mean(0)).tanh()).sum() * x

    for length in range(4, 12):
        before = compilations()
        assert_matches(norms(clorch, "cuda", length), norms(torch, "cpu", length))
    assert compilations() == before + 1


def test_sizes_that_settle_earn_a_program_of_their_own(monkeypatch):
    monkeypatch.setattr(accelerating, "_PADDING_STEP", 20_000)
    padded = [is_padded(clorch.ones(length, device="cuda") * 2) for length in (4, 5, *[6] * 8)]
    assert padded[2] and not padded[-1] and compilations() == 4


def test_a_long_run_of_regions_earns_one_program(monkeypatch):
    def launches():
        before, x = clorch.kernel_cache.stats(), clorch.ones(3, device="cuda")
        for _ in range(300):
            x = (x + 1).sqrt()
        assert x.tolist() == pytest.approx([(1 + 5**0.5) / 2] * 3)
        after = clorch.kernel_cache.stats()
        return after.hits + after.misses - before.hits - before.misses

    monkeypatch.setattr(earning, "_LONGEST_UNCUT", 100)
    monkeypatch.setattr(prices, "LAUNCH", 200_000)
    counts = [launches() for _ in range(12)]
    assert counts[1] > 5 and counts[-1] == 1

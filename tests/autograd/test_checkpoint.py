"""Activation checkpointing gives the same gradients in less memory."""

import collections
import copy
import importlib
import io

import pytest

import clorch
from clorch._runtime.execute import cache
from clorch.utils.checkpoint import (
    CheckpointError,
    checkpoint,
    checkpoint_model,
    checkpoint_module,
    checkpoint_tensor,
)
from tests.oracle import agree, assert_matches, fail_alike, sample


def tools(lib):
    return importlib.import_module(f"{lib.__name__}.utils.checkpoint")


def layers(lib):
    nn = lib.nn
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(6, 4))


def outcome(lib, model, run):
    x = sample(lib, 5, 4, grad=True)
    result = run(x)
    result.float().square().sum().backward()
    return result, x.grad, [p.grad for p in model.parameters()], dict(model.named_buffers()), lib.rand(2)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("preserve", [False, True])
def test_random_state_and_running_statistics_follow_pytorch(reentrant, preserve):
    def body(lib):
        model, options = layers(lib), {"use_reentrant": reentrant, "preserve_rng_state": preserve}
        once = outcome(lib, model, lambda x: tools(lib).checkpoint(model, x, **options))
        return once, outcome(lib, model, lambda x: tools(lib).checkpoint_sequential(model, 2, x, **options))

    agree(body, tolerance=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_uses_the_autocast_of_the_forward_pass(reentrant):
    def body(lib):
        model = lib.nn.Sequential(lib.nn.Linear(4, 4), lib.nn.Tanh())

        def run(x):
            with lib.autocast("cpu"):
                return tools(lib).checkpoint(model, model(x), use_reentrant=reentrant)

        return outcome(lib, model, run)

    agree(body, tolerance=2e-2)


def test_nested_structured_and_twice_differentiated():
    def body(lib):
        class Cube(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, grad):
                return 3 * grad * ctx.saved_tensors[0] ** 2

        def inner(pair, scale):
            return {"sum": Cube.apply(pair[0].sin()) * scale + pair[1].exp(), "label": "kept"}

        def outer(x, y):
            assert x is y
            return tools(lib).checkpoint(inner, [x.t(), y.t().cos()], scale=2, use_reentrant=False)["sum"].tanh()

        x = sample(lib, 3, 2, dtype="float64", grad=True)
        result = tools(lib).checkpoint(outer, x, x, use_reentrant=False)
        (first,) = lib.autograd.grad(result.sum(), x, create_graph=True)
        return result, first, lib.autograd.grad(first.square().sum(), x)

    agree(body)


@pytest.mark.parametrize("early", [False, True])
def test_early_stop_skips_what_follows_the_last_saved_tensor(early):
    def body(lib):
        calls = []

        def function(x):
            y = x.sin()
            calls.append(1)
            return y + 1

        with tools(lib).set_checkpoint_early_stop(early):
            result = tools(lib).checkpoint(function, sample(lib, 2, grad=True), use_reentrant=False)
        result.sum().backward()
        return len(calls)

    agree(body, executors=["cold"])


@pytest.mark.parametrize("again", [lambda x: x[:1].sin(), lambda x: x + 1])
def test_a_function_that_changes_is_reported(again):
    functions = iter([clorch.sin, again])
    result = checkpoint(lambda x: next(functions)(x), sample(clorch, 2, grad=True), use_reentrant=False)
    with pytest.raises(CheckpointError, match="recomput"):
        result.sum().backward()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, run, x: run(lib.sin, x, use_reentrant=True, extra=1),
        lambda lib, run, x: run(lib.sin, x, use_reentrant=True, debug=True),
        lambda lib, run, x: run(lib.sin, x, use_reentrant=False, determinism_check="often"),
        lambda lib, run, x: lib.autograd.grad(run(lib.sin, x, use_reentrant=True).sum(), x),
        lambda lib, run, x: [y.backward() for y in [run(lib.sin, x, use_reentrant=False).sum()] * 2],
    ],
)
def test_misuse_fails_as_in_pytorch(misuse):
    fail_alike(lambda lib: misuse(lib, tools(lib).checkpoint, sample(lib, 2, grad=True)))


def test_saved_tensor_hooks_choose_what_is_kept():
    def body(lib):
        x = sample(lib, 3, grad=True)
        with lib.autograd.graph.saved_tensors_hooks(lambda t: t.tolist(), lambda kept: 2 * lib.tensor(kept)):
            doubled = x.sin()
        with lib.autograd.graph.save_on_cpu():
            result = doubled.exp()
        return lib.autograd.grad(result.sum(), x)

    agree(body)


SWITCHES = {
    "module": lambda model: checkpoint_module(model),
    "one layer": lambda model: checkpoint_module(model[1]),
    "every": lambda model: checkpoint_module(model, every=2),
    "model": checkpoint_model,
}


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_changes_no_result_not_even_running_statistics(switch, executor):
    def run(model):
        clorch.manual_seed(0)
        return outcome(clorch, model, model)

    plain = layers(clorch)
    switched = copy.deepcopy(plain)
    SWITCHES[switch](switched)
    expected, found = run(plain), run(copy.deepcopy(switched))
    clorch.testing.assert_close(found, expected)
    assert list(switched.state_dict()) == list(plain.state_dict())
    assert not any("forward" in vars(module) for module in checkpoint_model(switched, enabled=False).modules())


def test_pytorch_loads_a_model_that_was_saved_with_a_switch_on():
    import torch

    model, file = checkpoint_model(layers(clorch)).eval(), io.BytesIO()
    clorch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_matches(model(sample(clorch, 5, 4)), loaded(sample(torch, 5, 4)))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: checkpoint_module(clorch.nn.Linear(1, 1), every=2), TypeError),
        (lambda: checkpoint_module(layers(clorch), every=0), ValueError),
        (lambda: checkpoint_model(clorch.nn.Linear(1, 1)), ValueError),
        (lambda: checkpoint_tensor([1.0]), TypeError),
    ],
)
def test_bad_switches_are_refused(call, error):
    with pytest.raises(error):
        call()


def test_a_dropped_tensor_can_still_be_used_read_and_written():
    def body(lib):
        drop = checkpoint_tensor if lib is clorch else lambda tensor: tensor
        x = sample(lib, 3, 3, grad=True)
        hidden = drop((x * 2 + 1).tanh())
        later = drop(hidden.t() @ x).exp()
        drop(later)
        written = drop(x * 3).add_(1)
        (later * written).sum().backward()
        return hidden, later, written, x.grad

    agree(body)


class Block(clorch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = clorch.nn.Linear(16, 128), clorch.nn.Linear(128, 16)
        self.mark = lambda tensor: tensor

    def forward(self, x):
        hidden = self.mark(self.up(x).tanh())
        return x + self.down(hidden)


def planned_bytes(forward, parameters, batch):
    """The working memory that XLA plans for a training step."""
    optimizer = clorch.optim.SGD(parameters, 0.01)
    clorch.synchronize()
    with clorch.executor("hot"):
        forward(batch).square().mean().backward()
        optimizer.step()
    return next(reversed(cache.executables.values())).compiled.memory_analysis().temp_size_in_bytes


def compiled_step_bytes(prepare):
    model = clorch.nn.Sequential(*(Block() for _ in range(24)))
    return planned_bytes(prepare(model), model.parameters(), clorch.randn(512, 16, requires_grad=True))


def drop_hidden(model):
    for block in model:
        block.mark = checkpoint_tensor
    return model


@pytest.mark.long
def test_a_transformers_memory_grows_only_by_each_blocks_input():
    def transformer_bytes(depth):
        blocks = [clorch.nn.TransformerEncoderLayer(32, 2, 128, 0.0, batch_first=True) for _ in range(depth)]
        model = checkpoint_model(clorch.nn.Sequential(*blocks))
        return planned_bytes(model, model.parameters(), batch)

    batch = clorch.randn(64, 32, 32, requires_grad=True)
    assert transformer_bytes(3) - transformer_bytes(2) < 2 * batch.nbytes


@pytest.fixture(scope="module")
def plain_bytes():
    return compiled_step_bytes(lambda model: model)


@pytest.mark.parametrize(
    "prepare",
    [
        checkpoint_model,
        drop_hidden,
        lambda model: checkpoint_module(model, every=3),
        lambda model: lambda x: tools(clorch).checkpoint_sequential(model, 8, x, use_reentrant=True),
    ],
)
def test_a_compiled_step_needs_under_half_the_memory(prepare, plain_bytes):
    assert compiled_step_bytes(prepare) < plain_bytes / 2


def test_an_argument_may_be_a_defaultdict():
    x = clorch.zeros(2, requires_grad=True)
    batch = collections.defaultdict(lambda: 3, x=x)
    scaled = clorch.utils.checkpoint.checkpoint(
        lambda given: given["x"].exp() * given["factor"], batch, use_reentrant=False
    )
    scaled.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_checkpointed_function_may_call_vmap():
    def body(lib):
        x = sample(lib, 3, 4, grad=True)
        result = tools(lib).checkpoint(lib.vmap(lambda row: row.sin() * row), x, use_reentrant=False)
        return lib.autograd.grad(result.sum(), x)

    agree(body)

"""`scope`, `release` and `clorch.memory`."""

import inspect
import threading

import numpy as np
import pytest

import clorch as torch
from clorch import memory, nn
from tests.training import Trainer


def this_line():
    return inspect.currentframe().f_back.f_lineno


def is_freed(tensor):
    try:
        tensor.tolist()
    except RuntimeError as error:
        return "was freed" in str(error)
    return False


def test_a_scope_frees_what_it_made_and_was_not_kept():
    older = torch.ones(4)
    with torch.scope() as scope:
        line = this_line() - 1
        temporary, whole, view_of_older = older * 2, older * 3, older[1:]
        kept = scope.keep({"part": [whole[:2]]})
        older += temporary
    assert (kept["part"][0].tolist(), whole.tolist(), view_of_older.tolist()) == ([3, 3], [3] * 4, [3] * 3)
    for use in (repr, lambda x: x + 1, lambda x: x[:2].tolist(), lambda x: x.numpy(), lambda x: x[:1].add_(1)):
        with pytest.raises(RuntimeError, match=rf"freed at the end of the clorch.scope at\n.*line {line},"):
            use(temporary)
    with pytest.raises(RuntimeError, match="inside"):
        scope.keep(older)


def test_scopes_nest_and_leave_other_threads_alone():
    others = []
    with torch.scope() as outer:
        before = torch.ones(1)
        with pytest.raises(KeyError), torch.scope() as inner:
            for_outer, for_good, dropped = inner.keep(before + 1), outer.keep(before + 2), before + 3
            thread = threading.Thread(target=lambda: others.append(torch.ones(1)))
            thread.start()
            thread.join()
            raise KeyError
        assert [*map(is_freed, (before, for_outer, for_good, dropped))] == [False, False, False, True]
    assert [*map(is_freed, (before, for_outer, for_good, *others))] == [True, True, False, False]


def test_training_is_the_same_inside_scopes(executor):
    plain = Trainer()
    for _ in range(2):
        plain.step()
    scoped = Trainer()
    for _ in range(2):
        with torch.scope():
            loss = scoped.step()
        assert is_freed(loss) and not any(is_freed(each.grad) for each in scoped.model.parameters())
    assert scoped.state() == plain.state()


def test_what_a_model_or_a_kept_graph_holds_survives():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    leaf, scaler = torch.ones(2, requires_grad=True), torch.GradScaler("cpu", 4.0)
    with torch.scope() as scope:
        model = nn.Sequential(nn.LazyLinear(2), nn.BatchNorm1d(2))
        with torch.autocast("cpu"):
            hidden = model(torch.rand(3, 2))
        model.cache = {"rows": [torch.ones(2)]}
        leaf.data = leaf.data * 3
        loss = scope.keep(scaler.scale(Square.apply(leaf + 1).sum()))
    loss.backward()
    assert (leaf.grad.tolist(), scaler.get_scale()) == ([32, 32], 4)
    assert not any(map(is_freed, [*model.state_dict().values(), *model.cache["rows"]]))
    with pytest.raises(RuntimeError, match="was freed"):
        hidden.backward(torch.ones_like(hidden))


def test_a_scope_works_inside_a_captured_function():
    total = torch.zeros(2)

    @torch.jit
    def step(x):
        with torch.scope() as scope:
            doubled = x * 2
            total.add_(doubled)
            return scope.keep(doubled + 1)

    assert [step(torch.ones(2)).tolist() for _ in range(3)] == [[3, 3]] * 3 and total.tolist() == [6, 6]


def test_release_frees_views_and_graph_but_not_copies():
    weight, array = torch.ones(1000, requires_grad=True), np.ones(3)
    start = memory.live()["cpu"]
    hidden = weight.exp().exp()
    assert memory.live()["cpu"] == (start.tensors + 2, start.bytes + 8000)  # The tape keeps the first result.
    view, copy, shared = hidden[:2], hidden.detach()[:2].clone(), torch.from_numpy(array)
    torch.release(view)
    torch.release(shared)
    assert memory.live()["cpu"] == (start.tensors + 1, start.bytes + 8)
    with pytest.raises(RuntimeError, match=rf"clorch.release, at\n.*line {this_line() - 3},"):
        hidden.sum()
    assert is_freed(shared) and array.tolist() == [1] * 3 and copy.tolist() == pytest.approx([np.exp(np.e)] * 2)
    with pytest.raises(TypeError, match="must be Tensor"):
        torch.release(array)


def test_leaks_are_grouped_by_line():
    history, layer = [], nn.Linear(4, 8)
    with memory.track() as tracked:
        for _ in range(3):
            output = layer(torch.ones(4))
            history.append(output.sum())
    line, unseen = this_line() - 1, torch.ones(9)
    cpu = unseen.device
    # The last output, and the three inputs that the graphs have saved.
    assert tracked.leaks() == [(__file__, line - 1, cpu, 4, 32 + 3 * 16), (__file__, line, cpu, 3, 12)]
    del output
    assert tracked.report().splitlines()[1].split() == ["48", "3", "cpu", f"{__file__}:{line - 1}"]


def test_a_scope_passes_over_a_lazy_layer():
    layer = torch.nn.LazyLinear(2)
    with torch.scope():
        torch.ones(3)
    assert layer(torch.ones(3)).shape == (2,)

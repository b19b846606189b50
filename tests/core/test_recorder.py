"""What the recorder remembers of a call must not change a later one, and both builds must behave alike."""

import contextlib
import inspect
import itertools
import sys
import threading
import warnings
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import torch

import clorch
from clorch._core.tensor.fields import IS_COMPILED
from clorch._runtime.observe.callsite import is_ours
from clorch._runtime.record import segment
from tests.oracle import agree, fail_alike, sample
from tests.processes import ROOT, run_clorch
from tests.training import pending

CALLS = {
    "unary": lambda lib, a, b: a.tanh(),
    "binary": lambda lib, a, b: a * b,
    "same twice": lambda lib, a, b: a * a,
    "numbers": lambda lib, a, b: lib.add(a * 0.5, b, alpha=2),
    "views": lambda lib, a, b: a.T[1:] @ b[:, 1:],
    "in place": lambda lib, a, b: (a + 1).mul_(b),
    "view of a written base": lambda lib, a, b: _written(a, b).exp(),
    "several results": lambda lib, a, b: lib.stack(lib.var_mean(a, 0)) + b.max(0).values,
    "residuals": lambda lib, a, b: lib.nn.functional.layer_norm(a, (3,), b[0], b[1]),
    "sequence": lambda lib, a, b: lib.cat([a, b, a]),
    "reshapes": lambda lib, a, b: a.t().reshape(9).view(3, 3).transpose(0, 1) * b.flatten().unflatten(0, (3, 3)),
    "keywords": lambda lib, a, b: a.unsqueeze(dim=0).expand(3, 3, 3) + lib.unsqueeze(input=b, dim=1),
    "selections": lambda lib, a, b: a[1] * b[:, 2] + a[None, ..., ::2].sum(),
    "indices": lambda lib, a, b: a.index_select(1, lib.tensor([2, 0, 2])).index_add(0, lib.tensor([1, 1, 0]), b),
    "constant operand": lambda lib, a, b: lib.where(a > b, a, lib.copysign(b, a)),
}
MODES = (None, "no_grad", "inference_mode")


def _written(a, b):
    base = a * 1
    view = base[1:]
    base.add_(b)
    return view


@pytest.mark.parametrize("name", CALLS)
def test_calls_that_take_turns_give_pytorchs_results(name):
    def observe(lib, tracked, mode):
        leaves = [sample(lib, 3, 3, grad=flag, seed=seed) for seed, flag in enumerate(tracked)]
        with getattr(lib, mode)() if mode else contextlib.nullcontext():
            result = CALLS[name](lib, *leaves)
        if result.grad_fn is not None:
            result.backward(lib.ones_like(result))
        return result, result.is_inference(), [leaf.grad for leaf in leaves]

    cases = list(itertools.product(itertools.product([False, True], repeat=2), MODES))
    agree(lambda lib: [observe(lib, *case) for case in cases * 2], executors=["auto", "hot"])


def test_errors_are_still_raised_after_many_calls():
    weight = clorch.ones(2, requires_grad=True)
    with clorch.inference_mode():
        unsaveable = clorch.ones(2)
    for _ in range(4):
        factor = clorch.ones(2)
        loss = (weight * factor).sum()
        loss.backward(retain_graph=True)
        factor.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()
        with pytest.raises(RuntimeError, match="inference mode"):
            weight * unsaveable
        with pytest.raises(OverflowError):
            weight * 2**70
        weight * 2
    assert weight.grad.tolist() == [4, 4]


def test_one_tensor_given_twice_does_not_decide_which_operand_is_which():
    def body(lib):
        index, a, b = lib.tensor([4, 0, 1, 2, 3]), sample(lib, 5, 7), sample(lib, 5, 7, seed=1)
        return a.index_add(0, index, a), a.index_add(0, index, b), b.index_add(0, index, a)

    agree(body)


def test_a_remembered_call_still_checks_its_data_and_the_types_of_its_ints():
    x = clorch.ones(3, 4)
    for _ in range(3):
        x.index_select(1, clorch.tensor([3]))
        x.transpose(0, 1)
        with pytest.raises(RuntimeError, match="index 4 is out of bounds"):
            x.index_select(1, clorch.tensor([4]))
        for one in (True, 1.0):
            with pytest.raises(TypeError, match="must be int"):
                x.transpose(0, one)


def test_a_remembered_view_starts_at_its_own_tensors_offset():
    agree(lambda lib: [row.view(2, 2).t() for row in lib.arange(12).view(3, 4)], strides=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
def test_updates_of_small_views_reach_the_base_and_no_earlier_copy(dtype):
    def body(lib):
        x, source, index = sample(lib, 4, 6, dtype=dtype), sample(lib, 3, dtype=dtype), lib.tensor([1, 5, 1])
        copies = []
        for row in [0, 1, 2, 3, 1, 1]:
            copies.append(x.clone())
            x[row].index_add_(0, index, source)
            x[row, ::2].mul_(source)
            x[:3, row].add_(source)
            x.index_add_(1, index, copies[0][:, :3])
        return x, x._version, copies

    agree(body, executors=["auto", "hot"])


def test_an_update_of_a_view_that_fails_changes_nothing():
    x, source = clorch.zeros(2, 4), clorch.ones(2)
    for _ in range(3):
        x[0].index_add_(0, clorch.tensor([0, 1]), source)
        for bad in (4, -1):
            with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
                x[1].index_add_(0, clorch.tensor([0, bad]), source)
    assert (x.tolist(), x._version) == ([[3, 3, 0, 0], [0, 0, 0, 0]], 3)


def test_an_update_of_a_view_leaves_what_pending_work_has_read():
    x, weight = clorch.ones(2, 3), clorch.ones(3, requires_grad=True)
    x[0].add_(1)
    product = x * weight
    x[0].add_(1)
    assert (product.tolist()[0], x.tolist()[0]) == ([2, 2, 2], [3, 3, 3])


def test_an_update_of_a_view_is_refused_as_in_pytorch():
    def of_a_leaf(lib):
        x = lib.ones(2, 3, requires_grad=True)
        with lib.no_grad():
            x[0].add_(1)
        x[0].add_(1)

    def after_inference(lib):
        with lib.inference_mode():
            x = lib.ones(2, 3)
            row = x[0].add_(1)
        row.add_(1)

    fail_alike(of_a_leaf)
    fail_alike(after_inference)


def test_another_thread_may_run_a_segment_while_it_grows():
    start, has_ended = pending(clorch.zeros(3)), threading.Event()

    def keep_running():
        while not has_ended.is_set():
            segment.synchronize()

    runner = threading.Thread(target=keep_running)
    with clorch.executor("cold"), _switching_often():
        runner.start()
        try:
            weight, total = clorch.ones(3, requires_grad=True), start
            for turn in range(3000):
                total = total.detach() + weight * float(turn)
        finally:
            has_ended.set()
            runner.join()
    assert total.tolist() == [sum(range(3000))] * 3


@contextlib.contextmanager
def _switching_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def test_ops_are_plain_functions_with_their_signatures():
    for function in (clorch.tanh, clorch.gather, clorch.Tensor.view, clorch.Tensor.add_, clorch.Tensor.__add__):
        assert inspect.isfunction(function)
    assert list(inspect.signature(clorch.gather).parameters) == ["input", "dim", "index", "sparse_grad"]


def test_a_tracebacks_frames_in_the_recorder_count_as_clorchs():
    with pytest.raises(IndexError) as raised:
        clorch.ones(2).softmax(3)
    frames = [entry.frame.raw for entry in raised.traceback]
    assert len(frames) > 2 and [is_ours(frame) for frame in frames] == [False] + [True] * (len(frames) - 1)


@pytest.mark.parametrize("lib", [torch, clorch], ids=["torch", "clorch"])
def test_a_warning_from_inside_an_op_names_the_callers_line(lib):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lib.add(lib.ones(2), 1, out=lib.ones(3))
    assert [warning.filename for warning in caught] == [__file__]


def test_info_says_which_recorder_is_in_use():
    is_built = any(ROOT.glob(f"clorch/_core/tensor/fields{EXTENSION_SUFFIXES[0]}"))
    assert is_built == IS_COMPILED
    assert f"recorder  {'compiled' if is_built else 'uncompiled'}" in run_clorch("info").stdout

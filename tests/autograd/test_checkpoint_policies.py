"""Selective checkpoints, and what a recomputation must have in common with the first run."""

import functools
import importlib

import pytest

import clorch
from clorch.utils import checkpoint as ours
from tests import oracle
from tests.oracle import fail_alike, sample

agree = functools.partial(oracle.agree, executors=("cold",))


def utilities(lib):
    return importlib.import_module(f"{lib.__name__}.utils.checkpoint")


def selective(lib, function, x, policy, **options):
    contexts = functools.partial(utilities(lib).create_selective_checkpoint_contexts, policy, **options)
    return utilities(lib).checkpoint(function, x, use_reentrant=False, context_fn=contexts)


def test_what_a_policy_keeps_is_not_computed_again():
    def body(lib):
        counter, mm = importlib.import_module(f"{lib.__name__}.utils.flop_counter"), lib.ops.aten.mm.default

        def by_size(ctx, op, *args, **kwargs):
            kinds = utilities(lib).CheckpointPolicy
            return kinds.MUST_SAVE if op is mm and ctx.op_output.numel() == 16 else kinds.PREFER_RECOMPUTE

        found = []
        for policy in ([], [mm], by_size):
            x = sample(lib, 4, 4, grad=True)
            loss = selective(lib, lambda x: (x.cos() @ x).sin().sum(), x, policy)
            with counter.FlopCounterMode(display=False) as flops:
                loss.backward()
            found.append((flops.get_total_flops(), x.grad))
        return found

    agree(body)


def keeping_sines(lib, function, **options):
    return selective(lib, function, sample(lib, 3, grad=True), [lib.ops.aten.sin.default], **options).sum()


def test_misuse_of_a_policy():
    def twice(lib):
        loss = keeping_sines(lib, lambda x: x.sin().exp())
        loss.backward(retain_graph=True)
        loss.backward()

    fail_alike(twice)
    fail_alike(lambda lib: keeping_sines(lib, lambda x: x.sin().mul_(2).exp()).backward())
    fail_alike(lambda lib: utilities(lib).create_selective_checkpoint_contexts([lib.ops.aten.sin]))
    fail_alike(lambda lib: utilities(lib).create_selective_checkpoint_contexts(2))
    keeping_sines(clorch, lambda x: x.sin().mul_(2).exp(), allow_cache_entry_mutation=True).backward()


def test_a_function_that_takes_gradients_is_recomputed_before_it_returns():
    def body(lib):
        def slope(x):
            return lib.autograd.grad(x.sin().exp().sum(), x, create_graph=True)[0].cos()

        x = sample(lib, 3, grad=True)
        with utilities(lib).set_checkpoint_early_stop(False):
            return lib.autograd.grad(utilities(lib).checkpoint(slope, x, use_reentrant=False).sum(), x)

    agree(body)


def test_a_recomputation_sees_attributes_constants_and_sparse_arguments():
    def body(lib, reads=1):
        x, mask, seen = sample(lib, 2, grad=True), lib.ones(2), []
        x.scale = 3

        class Masked(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x, mask):
                ctx.save_for_backward(mask)
                return x * mask

            @staticmethod
            def backward(ctx, grad):
                seen.extend(ctx.saved_tensors[0] is mask for _ in range(reads))
                return grad, None

        def function(x, mask, sparse):
            return (Masked.apply(x * x.scale, mask) * sparse.to_dense()).sin()

        utilities(lib).checkpoint(function, x, mask, lib.ones(2).to_sparse(), use_reentrant=False).sum().backward()
        return seen, x.grad

    agree(body)
    with pytest.raises(ours.CheckpointError, match="only once"):
        body(clorch, reads=2)


def test_debugging_lists_where_each_run_saved():
    steps = iter([clorch.sin, lambda x: x.double().sin()])
    with ours.set_checkpoint_debug_enabled(True):
        result = ours.checkpoint(lambda x: next(steps)(x), clorch.ones(1, requires_grad=True), use_reentrant=False)
    with pytest.raises(ours.CheckpointError, match=r"recomputation saved:\ntorch.float64 \[1\].*test_checkpoint_pol"):
        result.backward()


def test_only_gpus_have_device_states_and_groups_do_not_nest():
    def nesting(lib):
        with utilities(lib).GraphExecGroup(), utilities(lib).GraphExecGroup():
            pass

    assert ours.get_device_states(clorch.ones(1), 2) == ([], [])
    fail_alike(nesting)


def test_the_examples_under_vmap_can_be_shown():
    shown = []
    clorch.func.vmap(lambda row: shown.append(clorch.func.debug_unwrap(row).tolist()) or row)(clorch.eye(2))
    assert shown == [[[1, 0], [0, 1]]]

"""Node hooks, ways to name inputs, Variable and anomaly detection."""

import warnings

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample

both = pytest.mark.parametrize("lib", [torch, clorch], ids=["torch", "clorch"])


def test_node_hooks():
    def body(lib):
        x, seen = sample(lib, 3, grad=True), []
        y = x.sin()
        node, accumulator = y.grad_fn, y.grad_fn.next_functions[0][0]
        node.metadata["note"] = 1
        before = node.register_prehook(lambda grads: (grads[0] * 2,))
        node.register_hook(lambda inputs, outputs: seen.append((inputs, outputs)) or (inputs[0] + 1,))
        accumulator.register_hook(lambda inputs, outputs: seen.append(x.grad.clone()))
        y.sum().backward(retain_graph=True)
        before.remove()
        y.sum().backward(inputs=[x])
        return seen, x.grad, y.grad_fn.metadata, isinstance(node, lib.autograd.graph.Node)

    agree(body, executors=["cold"])


@pytest.mark.parametrize("mode", ["all", "any"])
def test_multi_grad_hook(mode):
    def body(lib):
        a, b, seen = sample(lib, 2, grad=True), sample(lib, 2, grad=True, seed=1), []
        c, d = a * b, a + b
        handle = lib.autograd.graph.register_multi_grad_hook((a, b, c, d), seen.append, mode=mode)
        c.sum().backward(retain_graph=True)
        c.sum().backward(retain_graph=True, inputs=[a])
        (c * d).sum().backward(retain_graph=True)
        handle.remove()
        c.sum().backward()
        return seen

    agree(body, executors=["cold"])


def test_inputs_as_dict_or_generator():
    def body(lib):
        a, b, c = (sample(lib, 2, grad=True, seed=seed) for seed in range(3))
        (a * b * c).sum().backward(inputs={"a": a})
        (a * b * c).sum().backward(inputs=(each for each in [b]))
        named = lib.autograd.grad((a * b).sum(), {"b": b, "c": c}, allow_unused=True)
        return a.grad, b.grad, c.grad, named, lib.autograd.grad((a * b).sum(), iter([a, b]))

    agree(body, executors=["cold"])
    fail_alike(lambda lib: sample(lib, grad=True).backward(inputs=iter([])))


def test_variable():
    def body(lib):
        Variable, x = lib.autograd.Variable, sample(lib, 2, grad=True)
        data = sample(lib, 2)
        wrapped = Variable(data, requires_grad=True)
        data.add_(1)
        return Variable(x * 2), wrapped, data, Variable(), isinstance(x, Variable), isinstance(1.0, Variable)

    agree(body, executors=["cold"])
    fail_alike(lambda lib: lib.autograd.Variable([1.0]))
    fail_alike(lambda lib: lib.autograd.Variable(lib.tensor(1), requires_grad=True))


@both
def test_reading_grad_of_a_non_leaf_warns(lib):
    x = sample(lib, 2, grad=True)
    y = x * 2
    with pytest.warns(UserWarning, match="not a leaf"):
        assert y.grad is None
    y.retain_grad()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert y.grad is None
        assert x.grad is None


def makes_nan(lib):
    x = lib.zeros(2, requires_grad=True)
    root = x.sqrt()
    return x, (root * 0).sum()


@both
def test_anomaly_names_the_node_and_its_forward_line(lib):
    with pytest.warns(UserWarning, match="Anomaly Detection has been enabled"):
        detection = lib.autograd.detect_anomaly()
    with detection:
        assert lib.is_anomaly_enabled()
        x, loss = makes_nan(lib)
        with (
            pytest.warns(UserWarning, match=r"(?s)Error detected in SqrtBackward0.*root = x\.sqrt\(\)"),
            pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan values in its 0th output"),
        ):
            loss.backward()
    assert x.grad is None
    assert not lib.is_anomaly_enabled()


@both
def test_anomaly_can_let_nans_pass(lib):
    with lib.autograd.set_detect_anomaly(True, check_nan=False):
        assert not lib.is_anomaly_check_nan_enabled()
        x, loss = makes_nan(lib)
        loss.backward()
    assert x.grad.isnan().all()

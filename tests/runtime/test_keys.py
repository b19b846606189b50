"""A kernel's key is the same in every process, and differs wherever kernels compute differently."""

import itertools

import jax.numpy as jnp
import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._runtime.ir.devices import CPU
from clorch._runtime.record.threads import this_thread
from tests.processes import run_python
from tests.training import Trainer, pending


def recorded(action):
    """The program that `action` leaves pending."""
    torch.synchronize()
    kept = action()
    program = this_thread().segments[id(CPU)].program()
    del kept
    return program


def kernels(program):
    return [step[0] for step in program.steps]


def varied_ops():
    """Pairs of these differ in one static argument, dtype, size, stride or kind of operand."""
    x, image = torch.ones(4, 4, requires_grad=True), torch.ones(1, 2, 6, 6, requires_grad=True)
    filters, index = torch.ones(2, 2, 3, 3, requires_grad=True), torch.tensor([0, 1])
    results = [x.sum(0), x.sum(1), x.sum(1, True), x.mean(1), x.double().sum(1), x[:2].sum(1), x[:, :2].sum(1)]
    results += [x + 1, x + 1.0, x + x, x - x, torch.add(x, x, alpha=2), x.half() + 1.0, x.t() * x, x[::2] * 2]
    results += [F.gelu(x), F.gelu(x, approximate="tanh"), F.leaky_relu(x), x.softmax(0), x.softmax(1), x.tril(1)]
    results += [F.conv2d(image, filters), F.conv2d(image, filters, padding=1), F.max_pool2d(image, 2)]
    results += [F.avg_pool2d(image, 2), F.pad(x, (1, 0)), F.pad(x, (0, 1)), F.layer_norm(x, (4,)), x.sort(0)[0]]
    results += [x[index], x[:, index], x.index_select(0, index), torch.cat([x, x]), torch.cat([x, x], 1)]
    results += [x.clamp(min=0), x.clamp(max=0), torch.vmap(torch.sum)(x), torch.vmap(torch.sum, 1)(x)]
    sum(result.float().sum() for result in results).backward()
    return x, image, filters


def training_step():
    trainer = Trainer()
    loss = trainer.loss()
    loss.backward()
    return trainer, loss


def keys():
    return [recorded(action).key for action in (varied_ops, training_step)]


def test_keys_are_the_same_in_every_process():
    script = "from tests.runtime.test_keys import keys; print(*keys())"
    printed = [run_python("-c", script, PYTHONHASHSEED=seed).stdout.split() for seed in (1, 2)]
    assert printed[0] == printed[1] == keys() and None not in keys()


def test_kernels_with_one_key_compute_the_same():
    found = {kernel: None for action in (varied_ops, training_step) for kernel in kernels(recorded(action))}
    assert len(found) > 100
    for first, second in itertools.combinations(found, 2):
        assert first.key != second.key or str(first.jaxpr) == str(second.jaxpr), (first, second)


def test_a_kernel_shows_its_op_and_arguments():
    kernel = kernels(recorded(lambda: pending(torch.ones(2, 3)).cumsum(1)))[-1]
    assert (kernel.op, kernel.statics["dim"]) == ("cumsum", 1)
    assert repr(kernel).startswith("cumsum(float32[2, 3], dim=1")


@pytest.mark.parametrize("function", [jnp.sin, lambda array: array * 2])
def test_a_users_function_has_no_key(function):
    assert recorded(lambda: torch.call_jax(function, torch.ones(2, requires_grad=True))).key is None

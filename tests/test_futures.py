"""`torch.futures`, with one body for both libraries."""

import threading

import pytest
import torch

import clorch

pytestmark = pytest.mark.parametrize("futures", [torch.futures, clorch.futures], ids=["torch", "clorch"])


def test_another_thread_completes_a_chain(futures):
    first, second, calls = futures.Future(), futures.Future(), []
    first.add_done_callback(lambda done: calls.append(done.value()))
    chained = first.then(lambda done: done.value() + 1)
    both = futures.collect_all([chained, second])
    second.set_result("b")
    assert (first.done(), both.done(), calls) == (False, False, [])
    threading.Thread(target=first.set_result, args=(1,)).start()
    assert (futures.wait_all([chained, second]), calls) == ([2, "b"], [1])
    assert [each.value() for each in both.wait()] == [2, "b"]
    assert futures.wait_all([]) == []


def test_errors(futures):
    future = futures.Future()
    with pytest.raises(RuntimeError):
        future.value()
    with pytest.raises(AssertionError):
        future.set_exception(3)
    future.set_exception(KeyError("the cause"))
    with pytest.raises(KeyError, match="the cause"):
        futures.wait_all([future])
    with pytest.raises(RuntimeError, match="the cause"):
        future.then(lambda done: done.wait()).wait()
    with pytest.raises(RuntimeError, match="complete"):
        future.set_result(1)
    with pytest.raises(ValueError, match="ind"):
        futures.Future(devices=["cpu"])

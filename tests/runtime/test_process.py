"""clorch leaves the process's memory, collector, threads and JAX as the user has them."""

import gc
import textwrap
import threading

import jax
import numpy as np
import pytest
import threadpoolctl

import clorch
from clorch._runtime.host import blas
from clorch._runtime.system import thread_count
from tests.processes import run_python

HELPERS = """
import os, resource, sys, threading, time
import numpy as np
import clorch

def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
"""


def run(source, **environment):
    return run_python("-c", HELPERS + textwrap.dedent(source), **environment).stdout.split()


@pytest.mark.parametrize(
    "made", ["[np.ones(50_000) for _ in range(1000)]", "np.ones(50_000_000)", "clorch.ones(100_000_000).numpy()"]
)
def test_what_is_freed_after_a_loop_goes_back_to_the_system(made):
    (grown,) = run(f"""
        for _ in range(8):
            (clorch.ones(1024, 1024) * 2).sum().item()
        before = resident_mb()
        made = {made}
        del made
        print(resident_mb() - before)
    """)
    assert int(grown) < 80


@pytest.mark.parametrize("executor", ["cold", "hot"])
@pytest.mark.parametrize("elements", [2_000_000, 12_000_000])
def test_a_loop_reuses_its_memory(executor, elements):
    source = f"""
        import ctypes
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # Huge pages would hide the faults.
        x = clorch.rand({elements})
        for step in range(50):  # Each of XLA's threads has a heap to fill first.
            before = faults() if step == 30 else None if step < 30 else before
            (y := x * 2 + x)[0].item()
        print((faults() - before) * resource.getpagesize() // 20)
    """
    assert int(run(source, CLORCH_EXECUTOR=executor)[0]) < elements * 4 // 2


def test_a_long_unread_computation_delays_one_collection_at_most():
    usual = gc.get_threshold()
    total = clorch.ones(3, requires_grad=True)
    for _ in range(500):
        total = total * 1.0
    assert usual[0] < gc.get_threshold()[0] < 30 * 500
    kept = [[] for _ in range(30 * 500)]
    assert gc.get_threshold() == usual and kept
    assert total.tolist() == [1, 1, 1]


def test_the_users_own_collector_threshold_stands():
    usual = gc.get_threshold()
    gc.set_threshold(123)
    try:
        total = sum(clorch.ones(3, requires_grad=True) for _ in range(100))
        assert gc.get_threshold()[0] == 123 and total.tolist() == [100] * 3 and gc.get_threshold()[0] == 123
    finally:
        gc.set_threshold(*usual)


@pytest.mark.parametrize("executor", ["cold", "hot"])
@pytest.mark.parametrize("way", ["call", "variable"])
def test_one_thread_does_the_work_when_one_is_asked_for(executor, way):
    """Load on the machine can only lower the count of cores in use."""
    source = f"""
        if {way == "call"}:
            clorch.set_num_threads(1)
        x = clorch.rand(700, 700)
        for step in range(40):
            if step == 10:
                start = time.perf_counter(), time.process_time()
            (x @ x @ x).tanh().sum().item()
        cores = (time.process_time() - start[1]) / (time.perf_counter() - start[0])
        print(clorch.get_num_threads(), cores < 1.3, "(): 1" in clorch.__config__.parallel_info())
    """
    variables = {"OMP_NUM_THREADS": 1} if way == "variable" else {}
    assert run(source, CLORCH_EXECUTOR=executor, **variables) == ["1", "True", "True"]


def blas_threads():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"]


def test_blas_has_one_thread_in_a_kernel_and_the_users_count_outside(monkeypatch):
    seen, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *given, **named: seen.append(blas_threads()) or matmul(*given, **named))
    with threadpoolctl.threadpool_limits(3), clorch.executor("cold"):
        assert (clorch.ones(150, 150).double() @ clorch.ones(150, 150).double())[0, 0].item() == 150
        assert set(seen[-1]) == {1} and set(blas_threads()) == {3}


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((500, 300), (300, 200)),
        ((3, 700), (700, 4000)),
        ((1, 2000), (2000, 2000)),
        ((2000, 2000), (2000,)),
        ((2000,), (2000, 2000)),
        ((16, 128, 128), (16, 128, 128)),
        ((2, 1, 300, 200), (3, 200, 100)),
        ((200, 300), (7, 300, 100)),
        ((3, 1000, 1000), (1000,)),
    ],
)
def test_a_product_divided_among_threads(left, right, monkeypatch):
    monkeypatch.setattr(thread_count, "chosen", 3)
    left, right = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float64) for shape in (left, right))
    np.testing.assert_array_equal(blas.matmul(left, right), left @ right, strict=True)


def test_products_work_in_a_thread_that_outlives_the_main_one():
    source = """
        def late():
            threading.main_thread().join()
            for ones in (clorch.ones(600, 600), clorch.ones(600, 600).double()):
                print((ones @ ones).sum().item())

        threading.Thread(target=late).start()
    """
    assert run(source, CLORCH_EXECUTOR="cold") == ["216000000.0"] * 2


@pytest.mark.parametrize("size", [3, 1 << 21])
def test_programs_keep_subnormals_and_the_users_jax_still_flushes_them(size):
    tiny, scaled = np.full(size, 1e-30, np.float32), jax.jit(lambda x: x * 1e-10)
    for _ in range(3):
        with clorch.executor("hot"):
            np.testing.assert_array_equal((clorch.from_numpy(tiny) * 1e-10).numpy(), tiny * np.float32(1e-10))
        assert not np.asarray(scaled(tiny)).any()


def test_subnormals_are_kept_on_a_thread_of_the_users():
    found = []

    def work():
        with clorch.executor("hot"):
            found.append((clorch.full((1 << 20,), 1e-30) * 1e-10).min().item())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [pytest.approx(1e-40, rel=1e-4, abs=0)]

"""The loops under several Python threads, after a fork, and in each build."""

import importlib
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import clorch
from clorch._runtime.loops import library
from tests.loops.trials import needs_loops, threads
from tests.oracle import sample
from tests.processes import ROOT, run_python

SLICE = ["unary", "zeros", "linear", "test_conv", "max_pool", "_norm", "long_sums", "in_loops", "steps", "draws"]


@needs_loops
def test_several_python_threads_while_the_thread_count_changes():
    def work(seed):
        x = sample(clorch, 2, 130, 70, seed=seed % 4, grad=True)
        clorch.set_num_threads(1 + seed % 5)
        with clorch.executor("cold"):
            y = clorch.nn.functional.scaled_dot_product_attention(x, x, x.tanh())
            (y @ y.mT).softmax(-1).square().sum().backward()
            return x.grad.numpy().tobytes()

    with threads(2):
        expected = list(map(work, range(4)))
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(120))) == expected * 30


@needs_loops
def test_a_child_forked_while_the_loops_run_has_its_own_helpers():
    script = """
        import os, signal, threading
        import numpy as np
        import clorch
        from clorch._runtime.loops import arrays

        clorch.set_num_threads(3)
        x, is_over = clorch.randn(300, 300), threading.Event()
        expected, ones = (x @ x).tanh().numpy().tobytes(), np.ones((400, 400), np.float32)

        def keep_busy():
            while not is_over.is_set():
                arrays.product(ones, ones)

        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(60)
                is_right = (x @ x).tanh().numpy().tobytes() == expected
                has_helpers = not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) >= 3
                os._exit(0 if is_right and has_helpers else 1)
            assert os.waitpid(child, 0)[1] == 0
        is_over.set()
    """
    run_python("-c", textwrap.dedent(script))


@pytest.mark.parametrize("variant", [name for name in (*library.VARIANTS, "none") if name != library.variant])
def test_other_builds(variant):
    if variant != "none":
        try:
            importlib.import_module(f"clorch._runtime.loops._{variant}")
        except ImportError as error:
            pytest.skip(str(error))
    chosen = "not processes and (" + " or ".join(SLICE) + ")"
    arguments = ["-qx", "--assert=plain", "-p", "no:cacheprovider", ROOT / "tests/loops", "-k", chosen]
    finished = run_python("-m", "pytest", *arguments, check=False, CLORCH_LOOPS=variant, CLORCH_TEST_PROGRAMS=2)
    assert finished.returncode == 0, finished.stdout

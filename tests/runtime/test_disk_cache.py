"""Compiled programs outlive the process, and never change a result."""

import contextlib
import os
import shutil

import jax
import numpy as np
import pytest

import clorch
from clorch._runtime.execute import cache, compiler, disk
from clorch._runtime.system import sources
from tests.processes import ROOT, run_python

TRAIN = """
import clorch, jax
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
from tests.training import Trainer
trainer = Trainer()
with clorch.executor("repeats"):
    print([trainer.step().item() for _ in range(12)], trainer.state())
print(sum("backend_compile" in event or "mlir" in event for event in events))
"""


def train(folder):
    """What the training gave, and how often anything was lowered or compiled."""
    results, compilations = run_python("-c", TRAIN, CLORCH_CACHE_DIR=folder).stdout.splitlines()
    return results, int(compilations)


def test_runs_give_the_same_bits_with_an_empty_full_or_damaged_cache(tmp_path):
    first, compilations = train(tmp_path)
    assert compilations > 0
    assert train(tmp_path) == (first, 0)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert train(tmp_path) == (first, compilations)


def stored_programs(folder):
    return len(list(folder.glob("*.clorch-program")))


def test_program_is_not_loaded_after_clorchs_source_or_jaxs_version_has_changed(tmp_path):
    package, folder = tmp_path / "clorch", tmp_path / "cache"
    shutil.copytree(ROOT / "clorch", package, ignore=shutil.ignore_patterns("_data"))
    script = """
import sys
sys.path.insert(0, sys.argv[1])
import clorch, jax, jaxlib
jaxlib.__version__ += sys.argv[2]
print(clorch.ones(1).exp().item())
"""

    def run(suffix=""):
        return float(run_python("-c", script, tmp_path, suffix, CLORCH_CACHE_DIR=folder, CLORCH_EXECUTOR="hot").stdout)

    assert (run(), stored_programs(folder)) == (pytest.approx(np.e), 1)
    assert (run(".1"), stored_programs(folder)) == (pytest.approx(np.e), 2)
    source = package / "_operators/elementary.py"
    source.write_text(source.read_text().replace("return xp.exp(input)", "return xp.sin(input)"))
    assert run() == pytest.approx(np.sin(1))


def test_program_is_not_loaded_after_a_users_function_has_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path))
    found = []
    for factor in (2, 3):
        function = eval(f"lambda x: x * {factor}")
        cache.clear()
        with clorch.executor("hot"):
            found.append(clorch.call_jax(function, clorch.ones(1)).item())
    assert (found, stored_programs(tmp_path)) == ([2, 3], 2)


def test_source_that_changed_after_the_import_names_no_program(monkeypatch):
    assert sources.fingerprint() is not None
    monkeypatch.setattr(sources, "_imported", 0)
    assert sources.fingerprint.__wrapped__() is None


@pytest.mark.long
def test_jaxs_own_cache_leaves_no_broken_program_in_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    results = [train(tmp_path / name)[0] for name in "abb"]
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    assert results == [train(tmp_path / "b")[0]] * 3


@pytest.mark.parametrize("is_hint", [False, True])
def test_only_a_speed_hint_is_dropped_when_jax_refuses_it(is_hint, monkeypatch):
    options = compiler.options_for
    monkeypatch.setattr(compiler, "options_for", lambda *arguments: options(*arguments) | {"xla_unheard_of": True})
    monkeypatch.setattr(compiler, "_SPEED_HINTS", ("xla_unheard_of",) * is_hint)
    with clorch.executor("hot"):
        largest = clorch.ones(137 + is_hint, 3).cumsum(0).max()
        with contextlib.nullcontext() if is_hint else pytest.raises(RuntimeError, match="option xla_unheard_of"):
            largest.item()
        monkeypatch.undo()
        assert largest.item() == 137 + is_hint


def test_programs_that_differ_only_in_which_input_they_use_are_kept_apart():
    first, second = clorch.tensor([1.0, 2.0, 4.0]), clorch.tensor([8.0, 16.0, 32.0])
    with clorch.executor("hot"):
        assert [(first * first, second * second)[kept].tolist() for kept in (0, 1)] == [[1, 4, 16], [64, 256, 1024]]


def test_programs_that_differ_only_in_a_python_callback_are_kept_apart():
    def through(callback):
        return clorch.call_jax(lambda x: jax.pure_callback(callback, x, x), clorch.ones(2) * 4).tolist()

    with clorch.executor("hot"):
        assert [through(np.sqrt), through(np.square)] == [[2, 2], [16, 16]]


def test_default_folder_is_the_users_cache(tmp_path):
    run_python("-c", TRAIN, CLORCH_CACHE_DIR="", HOME=tmp_path, XDG_CACHE_HOME=tmp_path / "cache")
    assert [path.parent.name for path in tmp_path.rglob("*.clorch-program")] == ["clorch"]


def test_unusable_folder_warns_and_goes_on(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.warns(RuntimeWarning, match="CLORCH_CACHE_DIR"), clorch.executor("hot"):
        assert clorch.ones(7, 11).sum().item() == 77


def test_clear_removes_programs_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").touch()
    disk.write("key", b"code")
    clorch.kernel_cache.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_folder_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "_LARGEST_FOLDER_BYTES", 2500)
    for age, key in enumerate("abc"):
        disk.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.clorch-program", (age, age))
    assert [key for key in "abc" if disk.read(key)] == ["b", "c"]


def test_a_stored_program_that_calls_lapack_runs_in_a_process_that_has_lowered_none(tmp_path):
    script = "import clorch as t; print(t.linalg.cholesky_ex(t.eye(2) * 4).L.tolist(), t.kernel_cache.stats().hits > 0)"
    runs = [run_python("-c", script, CLORCH_CACHE_DIR=tmp_path, CLORCH_EXECUTOR="hot").stdout for _ in range(2)]
    assert runs == [f"[[2.0, 0.0], [0.0, 2.0]] {was_stored}\n" for was_stored in (False, True)]

"""The runner of libraries' own test suites, in conformance/libraries/own_tests.py."""

import sys

import pytest

from conformance.libraries import own_tests
from conformance.libraries.own_worker import choose

SUITE = """
import os, sys, pytest
OURS = "clorch" in sys.modules
def test_both(): pass
def test_neither(): assert False
def test_crashes():
    if OURS: os._exit(3)
def test_differs(): assert not OURS, "another value"
def test_skips():
    if OURS: pytest.skip("not here")
@pytest.mark.parametrize("name", ["ours" if OURS else "theirs"])
def test_renamed(name): pass
def test_left_out(): pass
"""
SAMPLE = """
source = "a made-up suite"
requires = []
arguments = ["-k", "not left_out"]
extra = ["test_extra.py"]
group = [{ files = ["tests/test_suite.py", "tests/test_extra.py"], cap = 20 }]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(own_tests, "SAMPLES", tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "made_up.toml").write_text(SAMPLE)
    (tmp_path / "test_extra.py").write_text("import sys\nif 'clorch' in sys.modules: import lost\ndef test_it(): pass")
    (tmp_path / "tests").mkdir()
    return tmp_path


def test_only_what_passes_under_pytorch_counts_and_anything_but_a_pass_fails(folder):
    (folder / "tests/test_suite.py").write_text(SUITE)
    tally = own_tests.run_own_tests("made_up", folder, sys.executable, sys.executable)
    reports = {test.partition("::test_")[2]: own_tests.headline(report) for test, report in tally.failures.items()}
    assert (tally.passed, len(tally.counted)) == (1, 6)
    assert "not here" in reports.pop("skips")
    assert reports == {
        "crashes": "It crashed, or took more than 120 s",
        "differs": "AssertionError: another value",
        "renamed[theirs]": "No test has this id",
        "it": "ModuleNotFoundError: No module named 'lost'",
    }
    assert not (folder / "tests/test_extra.py").exists()


def test_the_wrong_folder_is_named(folder):
    with pytest.raises(FileNotFoundError, match="It should hold a made-up suite"):
        own_tests.run_own_tests("made_up", folder, sys.executable, sys.executable)


def test_a_sample_is_seeded_and_spread_over_functions():
    tests = [f"a.py::many[{case}]" for case in range(100)] + ["a.py::one", "a.py::other", "b.py::elsewhere"]
    group = {"files": ["a.py"], "cap": 5}
    chosen = choose(tests, group, seed=0)
    assert len(chosen) == 5 and {"a.py::one", "a.py::other"} < set(chosen) and "b.py::elsewhere" not in chosen
    assert chosen == choose(tests[::-1], group, seed=0) != choose(tests, group, seed=1)
    assert choose(tests, group | {"keep": "oth"}, seed=0) == ["a.py::other"]


@pytest.mark.parametrize("library", sorted(path.stem for path in own_tests.SAMPLES.glob("*.toml")))
def test_each_sample_is_well_formed(library):
    sample = own_tests.read_sample(library)
    assert all({"files", "cap"} <= set(group) <= {"files", "cap", "keep"} for group in sample.group)
    assert all(test.partition("::")[0] in sample.files for known in sample.failure for test in known["tests"])

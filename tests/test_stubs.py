"""The stubs match the source. `nox --session lint` has mypy check the scripts in `tests/typing` against them."""

import runpy
import shutil

from tests.processes import ROOT, run_python


def test_stubs_are_up_to_date():
    run_python("-m", "stubs", "--check")


def test_a_stale_stub_is_named_with_its_remedy(tmp_path):
    for stub in ROOT.glob("clorch/**/*.pyi"):
        copy = tmp_path / stub.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(stub, copy)
    stale = tmp_path / "clorch/fft/__init__.pyi"
    stale.write_text(stale.read_text().replace("def rfft(", "def removed("))

    finished = run_python("-m", "stubs", "--check", "--root", tmp_path, check=False)
    assert finished.returncode == 1
    assert "clorch/fft/__init__.pyi" in finished.stderr and "Run `python -m stubs`" in finished.stderr
    assert "def removed(" in stale.read_text()


def test_the_script_that_mypy_accepts_runs():
    assert runpy.run_path(str(ROOT / "tests/typing/correct.py"))["order"].shape == (4, 3)

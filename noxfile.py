"""Each session makes its own environment. `nox` alone runs what CI runs."""

import contextlib
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nox

nox.options.sessions = ["lint", "docs", "tests", "latest"]
nox.options.default_venv_backend = "venv"
nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"

OLDEST_JAX = "jax==0.10.2"
NEWEST_PYTHON = "3.12"
# The part of the tests that is run again with the recorder uncompiled.
UNCOMPILED_SLICE = [
    *(f"tests/core/test_{name}.py" for name in ("recorder", "tensor", "autograd", "writes", "transform_stack")),
    *("tests/runtime/test_keys.py", "tests/test_subclasses.py", "tests/serialization/test_copying.py"),
]
# These need no PyTorch, whose build for a newer Python may be several gigabytes.
LATEST_SLICE = [
    *(f"tests/runtime/test_{name}.py" for name in ("compilation", "keys", "primitives", "data_errors")),
    "tests/jit/test_capture.py",
]
# These entries run again on a simulated GPU, at their own sizes and padded.
SIMULATED_SLICE = """
    --device=cuda --executor=hot,padded --dtypes=float32 --checks=values,gradients,outputs --samples=1 --jobs=2
    cat cumsum gather index_put logsumexp matmul sort var nn.functional.conv2d nn.functional.cross_entropy
    nn.functional.max_pool2d nn.LSTM nn.LayerNorm
"""
_WITHOUT_COMPILING = {"HATCH_BUILD_NO_HOOKS": "true"}


def _install(session: nox.Session, *arguments: str, env: dict[str, str] | None = None) -> None:
    # Compiling every module takes most of the time, and few of them are ever imported.
    session.install("--no-compile", *arguments, env=env)


def _install_group(session: nox.Session, group: str) -> None:
    _install(session, *nox.project.dependency_groups(nox.project.load_toml(), group))


def _pytest(session: nox.Session, *arguments: str) -> None:
    # Many tests start Python, which is much slower if it may not keep bytecode.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.run("pytest", "--numprocesses", "auto", "--maxprocesses", "8", "--dist", "worksteal", *arguments)


def _require_recorder(session: nox.Session, compiled: bool) -> None:
    has_loops = compiled and platform.machine() in ("x86_64", "aarch64") and sys.platform == "linux"
    check = f"from clorch._core.tensor.fields import IS_COMPILED; assert IS_COMPILED is {compiled}"
    check += f"; from clorch._runtime.loops.library import loops; assert loops or not {has_loops}"
    session.run("python", "-c", check)


def _run_tests(session: nox.Session) -> None:
    _require_recorder(session, compiled=shutil.which("cc") is not None)
    _pytest(session, *session.posargs)
    if not session.posargs:
        session.run("python", "-m", "conformance", "--quick")
        session.run("python", "-m", "conformance", *SIMULATED_SLICE.split(), env={"CLORCH_SIMULATED_GPUS": "1"})
        with _in_uncompiled_copy(session):
            _require_recorder(session, compiled=False)
            _pytest(session, *UNCOMPILED_SLICE)


@contextlib.contextmanager
def _in_uncompiled_copy(session: nox.Session) -> Iterator[None]:
    made = shutil.ignore_patterns(".*", "__pycache__", "*.so", "*.pyd", "build", "dist", "site")
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(".", copy, ignore=made, dirs_exist_ok=True)
        with session.chdir(copy):
            yield


@nox.session
def example(session: nox.Session) -> None:
    """Train a small network on handwritten digits, in an environment with no PyTorch."""
    session.install("-e", ".[examples]")
    session.run("python", "-m", "clorch", "examples/digits.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    _install(session, "-e", ".[lint]", env=_WITHOUT_COMPILING)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    # Now as users see it, through the stubs.
    seen_by_users = [*Path("clorch").rglob("*.pyi"), *Path("tests/typing").glob("*.py")]
    session.run("mypy", "--follow-imports=silent", *seen_by_users)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the site into site/, and fail on any warning. `./run docs -- serve` shows it in a browser."""
    _install_group(session, "docs")
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict", env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session
def tests(session: nox.Session) -> None:
    """The tests on the oldest JAX that clorch supports, which is the last for Python 3.11."""
    _install(session, "-e", ".[test]", OLDEST_JAX)
    _run_tests(session)


@nox.session(python=NEWEST_PYTHON)
def latest(session: nox.Session) -> None:
    """A slice of the tests on the newest JAX that clorch admits, which is what most users install."""
    # Compiling in the checkout would change clorch under the other tests, which run at the same time.
    with _in_uncompiled_copy(session):
        # Unoptimized, the recorder compiles in a third of the time.
        _install(session, "--upgrade", "-e", ".", "jax", "numpy", "pytest", "pytest-xdist", env={"CFLAGS": "-O0"})
        _require_recorder(session, compiled=shutil.which("cc") is not None)
        _pytest(session, *(session.posargs or LATEST_SLICE))


@nox.session(python=NEWEST_PYTHON)
def newest(session: nox.Session) -> None:
    """All the tests on the newest JAX."""
    session.install("--upgrade", "-e", ".[test]", "jax", "numpy")
    _run_tests(session)


@nox.session
def release(session: nox.Session) -> None:
    """Build the sdist and the wheel into dist/, check them, and run the example from each way of installing."""
    _install_group(session, "release")
    shutil.rmtree("dist", ignore_errors=True)
    session.run("python", "-m", "build")
    session.run("twine", "check", "--strict", *Path("dist").iterdir())
    # The other tests' conftest.py imports clorch, which this environment must not have.
    session.run("pytest", "--noconftest", "tests/release", *session.posargs)


@nox.session
def conformance(session: nox.Session) -> None:
    """Every sample of every suite, on both executors."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "conformance", *session.posargs)


@nox.session
def h100(session: nox.Session) -> None:
    """Compile the workloads, a 7B Llama and every op for H100s, and lower them for a TPU. It needs neither."""
    plugins = [f"jax-cuda12-{part}=={OLDEST_JAX.partition('==')[2]}" for part in ("pjrt", "plugin")]
    session.install("-e", ".[test]", OLDEST_JAX, *plugins, "nvidia-cuda-nvcc-cu12")
    session.run("python", "-m", "conformance.accelerators", *session.posargs)


@nox.session
def chains(session: nox.Session) -> None:
    """Random chains of ops on NaN, infinities, zeros and long arrays, run in every way."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "conformance.chains", *session.posargs)


@nox.session
def pretrained(session: nox.Session) -> None:
    """Download published weights, and compare the outputs with those of `transformers` on PyTorch."""
    session.install("-e", ".[test]", "accelerate", "peft", "transformers>=5")
    session.install("--no-deps", "timm")  # It runs only under the launcher, which has a torchvision.
    session.run("pytest", "--capture=no", "tests/pretrained", *session.posargs)


@nox.session(venv_backend="none")
def libraries(session: nox.Session) -> None:
    """Import fifty libraries and run their jobs, under PyTorch and in an activated environment. It needs uv."""
    folder, listed = Path(".nox/libraries").resolve(), Path("conformance/libraries")
    reference, subject = (folder / side / "bin/python" for side in ("reference", "subject"))
    for python in (reference, subject):
        session.run("uv", "venv", "--allow-existing", "--python", sys.executable, python.parents[1])
    # Both builds of OpenCV install the same files, and this one needs a display's libraries.
    (folder / "excluded.txt").write_text("opencv-python\n")
    install: list[str | Path] = ["uv", "pip", "install", "--compile-bytecode", "--excludes", folder / "excluded.txt"]
    pinned = str(session.run(sys.executable, "-m", "conformance.libraries.packages", silent=True)).split()
    for_tests = [name for sample in listed.glob("samples/*.toml") for name in nox.project.load_toml(sample)["requires"]]
    wanted: list[str | Path] = [*pinned, *for_tests, "--requirements", listed / "requirements.txt"]
    own_needs = nox.project.load_toml()["project"]["dependencies"]
    session.run(*install, "--python", reference, "torch==2.13.0", "torchvision==0.28.0", *wanted, *own_needs)
    # The other side gets the same version of everything else.
    frozen = str(session.run("uv", "pip", "freeze", "--quiet", "--python", reference, silent=True))
    (folder / "constraints.txt").write_text(re.sub(r"(?m)^torch(vision)?==.*", "", frozen))
    install += ["--python", subject, "--constraints", folder / "constraints.txt"]
    session.run(*install, "--editable", ".")
    session.run(subject, "-m", "clorch", "activate")
    session.run(*install, *wanted)
    sides: list[str | Path] = ["--reference", reference, "--subject", subject]
    session.run(sys.executable, "-m", "conformance.libraries", *sides, "--write", *session.posargs)


@nox.session
def sweep(session: nox.Session) -> None:
    """The property tests on many more programs, the tests marked long, and the file tests with more damage."""
    session.install("-e", ".[test]")
    environment = {"CLORCH_TEST_PROGRAMS": "3000"}
    session.run(
        "pytest",
        "--numprocesses",
        "auto",
        "tests/core/test_random_programs.py",
        "tests/loops",
        "tests/padding",
        env=environment,
    )
    session.run("pytest", "--numprocesses", "auto", "-m", "long")
    environment = {"CLORCH_TEST_KILLS": "100", "CLORCH_TEST_MUTATIONS": "4000", "CLORCH_TEST_LARGE_FILES": "1"}
    session.run("pytest", "tests/checkpoint", "tests/serialization", env=environment)


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Time the workloads beside PyTorch."""
    session.install("-e", ".[test]", "transformers>=5")
    session.run("python", "-m", "benchmarks", *session.posargs)

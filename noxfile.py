"""Each session makes its own environment. `nox` alone runs what CI runs."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"


@nox.session
def example(session: nox.Session) -> None:
    """Train a small network on handwritten digits, in an environment with no PyTorch."""
    session.install("-e", ".[examples]")
    session.run("python", "-m", "clorch", "examples/digits.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    session.install("-e", ".[lint]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    # Now as users see it, through the stubs.
    seen_by_users = [*Path("clorch").rglob("*.pyi"), *Path("tests/typing").glob("*.py")]
    session.run("mypy", "--follow-imports=silent", *seen_by_users)


@nox.session
def tests(session: nox.Session) -> None:
    session.install("-e", ".[test]")
    # Many tests start Python, which is much slower if it may not keep bytecode.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.run("pytest", "--numprocesses", "auto", "--maxprocesses", "8", "--dist", "worksteal", *session.posargs)
    if not session.posargs:
        session.run("python", "-m", "conformance", "--quick")


@nox.session
def conformance(session: nox.Session) -> None:
    """Every sample of every op in PyTorch's database, on both executors."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "conformance", *session.posargs)


@nox.session
def pretrained(session: nox.Session) -> None:
    """Download published weights, and compare the outputs with those of `transformers` on PyTorch."""
    session.install("-e", ".[test]", "transformers>=5")
    session.run("pytest", "--capture=no", "tests/pretrained", *session.posargs)


@nox.session
def sweep(session: nox.Session) -> None:
    """The property tests on many more programs, and the file tests with more kills, more damage and huge files."""
    session.install("-e", ".[test]")
    environment = {"CLORCH_TEST_PROGRAMS": "3000"}
    session.run("pytest", "--numprocesses", "auto", "tests/core/test_random_programs.py", env=environment)
    environment = {"CLORCH_TEST_KILLS": "100", "CLORCH_TEST_MUTATIONS": "4000", "CLORCH_TEST_LARGE_FILES": "1"}
    session.run("pytest", "tests/checkpoint", "tests/serialization", env=environment)


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Time the workloads beside PyTorch."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "benchmarks", *session.posargs)

"""`python -m clorch` behaves as `python` does, and `torch` means clorch in every process that it starts."""

import operator
import os
import re
import signal
import subprocess
import sys
import textwrap
import tomllib
import traceback
from pathlib import Path

import jax
import pytest
import torch
from packaging.version import Version

import clorch
from clorch import version
from clorch._tools.launcher.command import main
from clorch._tools.launcher.tracebacks import hide_internal_frames

ROOT = Path(clorch.__file__).parents[1]
LAUNCHER = ("-m", "clorch")
REPORT = """
import pickle, sys
class Point: pass
print(sys.argv, sys.path[0], __name__, __package__, __spec__ and __spec__.name, globals().get("__file__"))
print(sorted(name for name in globals() if name != "__annotations__"), type(pickle.loads(pickle.dumps(Point()))))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def bytecode(tmp_path_factory):
    """Where bytecode is turned off, each process would compile JAX's source again."""
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode"))}
    return cache if sys.dont_write_bytecode else {}


@pytest.fixture
def python(tmp_path, bytecode):
    def run(*arguments, script=None, cwd=tmp_path, path=str(ROOT), stdin=""):
        if script is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
        options = {"cwd": cwd, "env": os.environ | bytecode | {"PYTHONPATH": path}, "input": stdin, "timeout": 120}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "command", [["app/__main__.py"], ["app"], ["-m", "app"], ["-c", REPORT], ["-"]], ids=lambda words: words[0]
)
def test_a_program_sees_what_python_shows_it(python, tmp_path, command):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(REPORT)
    arguments = [*command, "--help", "-m", "two words"]
    expected = python(*arguments, stdin=REPORT)
    assert expected[0] == 7
    assert python(*LAUNCHER, *arguments, stdin=REPORT) == expected


# A background job inherits an ignored SIGINT, so the script asks for the usual handler.
INTERRUPT = "from signal import *\nsignal(SIGINT, default_int_handler)\nraise_signal(SIGINT)"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("def fail():\n    raise ValueError('no')\nfail()", 1),
        ("def broken(:", 1),
        (INTERRUPT, -signal.SIGINT),
    ],
    ids=["exception", "syntax", "ctrl-c"],
)
def test_a_failure_is_reported_as_python_reports_it(python, script, status):
    expected = python("script.py", script=script)
    assert expected[0] == status
    assert python(*LAUNCHER, "script.py") == expected


def test_the_console_command_shows_the_users_frames_and_explains(python, tmp_path):
    module, _, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"][
        "clorch"
    ].partition(":")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/command").write_text(f"import sys\nfrom {module} import {function}\nsys.exit({function}())")
    script = """\
        import threading, torch
        def fail():
            torch.nn.Linear(2, 2)(torch.ones(3))
        torch.ones(2, requires_grad=True).sum().item()
        thread = threading.Thread(target=fail)
        thread.start(), thread.join()
        fail()
    """
    status, _, errors = python("bin/command", "--explain", "script.py", script=script)
    frames = re.findall(r'File ".*/(.*)", line (\d+)', errors)
    assert [line for file, line in frames if file != "threading.py"] == ["3", "7", "3"]
    assert status == 1 and errors.count("CLORCH_TRACEBACK=full") == 1
    assert re.search(r"script.py:4 .*\n  a value was needed", errors)
    _, _, errors = python("bin/command", "--full-traceback", "script.py")
    assert errors.count("nn/modules/linear.py") == 2 and "CLORCH_TRACEBACK" not in errors


def test_frames_are_hidden_throughout_a_chain():
    def callback(array):
        return clorch.ones(2).view(3)

    def failure(action):
        try:
            action()
        except Exception as error:
            return error

    def names(error):
        return [frame.name for frame in traceback.extract_tb(error.__traceback__)]

    through_jax = failure(lambda: clorch.call_jax(callback, clorch.ones(2)))
    in_jax = failure(lambda: jax.numpy.result_type("nothing"))
    context, untouched = failure(lambda: clorch.nothing), names(in_jax)
    group = ExceptionGroup("two", [through_jax, in_jax])
    group.__cause__, through_jax.__context__, context.__context__ = in_jax, context, group
    assert len(names(through_jax)) > 5 and len(untouched) > 2
    hide_internal_frames(group)
    assert names(through_jax) == ["failure", "<lambda>", "callback"]
    assert names(context) == ["failure", "<lambda>"]
    assert names(in_jax) == untouched


@pytest.mark.parametrize("ending", ["", "raise SystemExit(0)"])
def test_an_error_still_pending_at_the_end_fails_the_run(python, ending):
    script = f"""\
        import jax, torch, clorch._runtime.ir.devices as devices
        devices.gpus = lambda: jax.local_devices(backend="cpu")
        picked = torch.ones(3, device="cuda")[(torch.ones(3, device="cuda") * 9).long()]
        print("reached the end")
        {ending}
    """
    status, output, errors = python(*LAUNCHER, "script.py", script=script)
    assert (status, output) == (1, "reached the end\n")
    assert errors.count("IndexError") == 1
    assert 'script.py", line 3' in errors


def test_torch_and_clorch_are_the_same_modules(python):
    script = """
        import importlib, importlib.util, pkgutil, sys
        import clorch, torch
        from torch.nn import functional

        assert torch is clorch and functional is clorch.nn.functional
        for found in pkgutil.walk_packages(clorch.__path__, "clorch."):
            if found.name.startswith("clorch._runtime.loops._"):  # A build may need another processor.
                continue
            alias = found.name.replace("clorch", "torch", 1)
            assert importlib.util.find_spec(alias).origin == importlib.util.find_spec(found.name).origin, alias
            assert importlib.import_module(alias) is sys.modules[found.name], alias
            assert sys.modules[alias].__spec__.name == found.name, alias
        assert callable(torch.multiprocessing.spawn)

        assert importlib.util.find_spec("torch.nothing") is None
        for statement in ("import torch.nothing", "from torch import nothing", "from torch.nn.nothing import x"):
            try:
                exec(statement)
            except ImportError as error:
                print(error.name, "does not provide it yet" in str(error))
    """
    expected = "torch.nothing True\ntorch.nothing True\ntorch.nn.nothing True\n"
    assert python(*LAUNCHER, "script.py", script=script) == (0, expected, "")


def test_children_get_clorch_even_if_it_is_not_installed(python, tmp_path):
    script = """
        import multiprocessing, os, subprocess, sys
        import torch

        def double(rank, tensor):
            print(torch.__name__, (tensor * 2).tolist(), flush=True)

        if __name__ == "__main__":
            os.chdir(os.path.dirname(__file__))
            torch.multiprocessing.spawn(double, [torch.arange(3)])
            for method in ("forkserver", "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(double, [0, torch.arange(3)])
            subprocess.run([sys.executable, "-c", "import torch.nn as nn; print(nn.__name__)"], check=True)
    """
    result = python(*LAUNCHER, str(tmp_path / "script.py"), script=script, cwd=ROOT, path="")
    assert result == (0, "torch [0, 2, 4]\n" * 3 + "torch.nn\n", "")


def test_install_is_explicit_and_idempotent_and_starts_no_backend(python):
    script = """
        import importlib.util, os, sys
        import clorch, jax

        assert "clorch" not in importlib.util.find_spec("torch").origin.split(os.sep)[-2:]
        clorch.install()
        state = list(sys.meta_path), list(sys.path), dict(os.environ)
        clorch.install()
        assert state == (sys.meta_path, sys.path, dict(os.environ))
        import torch
        assert torch is clorch and not torch.cuda.is_available()
        torch.cuda.manual_seed_all(0)
        jax.config.update("jax_num_cpu_devices", 3)  # JAX refuses this once a backend has started.
    """
    assert python("script.py", script=script) == (0, "", "")


def test_install_refuses_after_real_pytorch():
    finders = list(sys.meta_path)
    with pytest.raises(RuntimeError, match="already imported"):
        clorch.install()
    assert sys.modules["torch"] is torch and sys.meta_path == finders


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "usage"), (["absent.py"], "can't open file"), (["-m"], "argument expected"), (["-u", "x"], "unknown option")],
)
def test_bad_command_lines(capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert raised.value.code == 2
    assert message in capsys.readouterr().err


def test_a_missing_module(python):
    assert python(*LAUNCHER, "-mabsent.part") == (1, "", "clorch: No module named absent.part\n")


def test_help_and_version(capsys):
    main(["--help"])
    assert "-m module" in capsys.readouterr().out
    main(["--version"])
    assert torch.__version__.partition("+")[0] in capsys.readouterr().out
    assert f'version = "{version.clorch}"' in (ROOT / "pyproject.toml").read_text()


def relations(left, right):
    outcomes = []
    for compare in (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge):
        for sides in ((left, right), (right, left)):
            try:
                outcomes.append(compare(*sides))
            except TypeError:
                outcomes.append(TypeError)
    return outcomes


OWN_VERSIONS = [str(version.__version__), "2.13.0", "2.13.0a0+git1", "parrot"]
OTHER_VERSIONS = ["2.2", "2.13", "2.13.0", "2.13.0rc1", "2.13.0.dev1", "2.13.1a0", "2.13.0+zz", "10.0", "1!1.0"]
OTHER_VERSIONS += ["2.13.0-alpha", "2.13.0-1", " V2.13 "]


@pytest.mark.parametrize(
    "other", [*OTHER_VERSIONS, (2, 13), (2, 9, 1), [2, "13"], (2, "x"), (), "latest", "parrot", "", 2, 2.13, None]
)
def test_the_version_compares_as_pytorchs_does(other):
    assert isinstance(version.__version__, str) and version.__version__ in {str(version.__version__)}
    for text in OWN_VERSIONS:
        ours, theirs = type(version.__version__)(text), type(torch.__version__)(text)
        assert relations(ours, other) == relations(theirs, other), text


@pytest.mark.parametrize("other", OTHER_VERSIONS)
def test_the_version_compares_with_version_objects(other):
    for text in OWN_VERSIONS:
        ours, theirs = type(version.__version__)(text), type(torch.__version__)(text)
        # PyTorch knows only the class in its own copy of `packaging`.
        assert relations(ours, Version(other)) == relations(theirs, torch.torch_version.Version(other)), text


def test_one_failing_process_stops_the_others(python):
    script = """
        import signal, sys
        import torch.multiprocessing as mp

        def work(rank, fail):
            fail() if rank else signal.pause()

        for fail in (lambda: 1 / 0, lambda: sys.exit(3), lambda: signal.raise_signal(signal.SIGKILL)):
            try:
                mp.start_processes(work, (fail,), nprocs=2, start_method="fork")
            except (mp.ProcessRaisedException, mp.ProcessExitedException) as error:
                print(type(error).__name__, error.error_index, str(error).splitlines()[-1], mp.active_children())
    """
    assert python(*LAUNCHER, "script.py", script=script)[1].splitlines() == [
        "ProcessRaisedException 1 ZeroDivisionError: division by zero []",
        "ProcessExitedException 1 process 1 terminated with exit code 3 []",
        "ProcessExitedException 1 process 1 terminated with signal SIGKILL []",
    ]

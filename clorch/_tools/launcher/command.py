"""The command line. It sets up `sys.argv`, `sys.path` and `__main__` as `python` does, then runs the program."""

from __future__ import annotations

import atexit
import builtins
import functools
import importlib.util
import itertools
import os
import pkgutil
import sys
import threading
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any, NoReturn

from clorch import version
from clorch._runtime.record.segment import raise_pending_errors
from clorch._runtime.system.naming import own_name
from clorch._tools.launcher.aliases import install
from clorch._tools.launcher.tracebacks import SETTING, hide_internal_frames

_USAGE = """\
usage: clorch [option ...] (script.py | -m module | -c code | -) [argument ...]
       clorch (activate | deactivate | check | compare | info) [argument ...]"""
_HELP = f"""{_USAGE}

Runs a Python program with `import torch` giving clorch. `python -m clorch` is the same command.

programs:
  script.py         a file, or a directory or zip file that holds __main__.py
  -m module         a module
  -c code           a string
  -                 standard input

verbs, each with its own --help:
  activate          make this virtual environment answer for torch and torchvision, with no launcher
  deactivate        undo that
  check PATH ...    list what a program uses that clorch lacks or treats differently, without running it
  compare SCRIPT    run a script on PyTorch and on clorch, and report the first difference and the speeds
  info              show versions and devices

options:
  --explain         at the end, show which lines made work run and what was compiled
  --full-traceback  show clorch's own frames in a traceback, as {SETTING}=full does
  -h, --help        show this text
  -V, --version     show the version

To run a file that has a verb's name, write ./check.
Options for Python itself go first: python -u -m clorch script.py"""

# Each verb's function, which takes the arguments and returns the exit status.
_VERBS = {
    "activate": "clorch._tools.launcher.activation:activate",
    "deactivate": "clorch._tools.launcher.activation:deactivate",
    "check": "clorch._tools.check.command:main",
    "compare": "clorch._tools.compare.command:main",
    "info": "clorch._tools.launcher.info:main",
}

# A program's code, and the attributes that its `__main__` starts with.
_Program = tuple[CodeType, dict[str, Any]]


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = list(itertools.takewhile(("--explain", "--full-traceback").__contains__, arguments))
    if len(options) == len(arguments):
        _fail(f"nothing to run\n{_USAGE}", 2)
    first, *rest = arguments[len(options) :]
    if "--full-traceback" in options:
        os.environ[SETTING] = "full"
    if first in ("-h", "--help"):
        print(_HELP)
    elif first in ("-V", "--version"):
        print(f"clorch {version.clorch}, following PyTorch {version.pytorch}")
    elif first not in _VERBS:
        _launch(first, rest, explain="--explain" in options)
    elif "--explain" in options:
        _fail(f"--explain goes with a program, not with `{first}`", 2)
    elif status := _do_verb(first, rest):
        raise SystemExit(status)


def _do_verb(verb: str, arguments: list[str]) -> int:
    try:
        status: int = pkgutil.resolve_name(_VERBS[verb])(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _launch(first: str, rest: list[str], *, explain: bool) -> None:
    threading.excepthook = functools.partial(_report_from_thread, threading.excepthook)
    try:
        program = _locate(first, rest)
        if explain:
            atexit.register(_print_explanation, os.getpid())
        _run(*program)
    except SystemExit:
        raise
    except BaseException:
        # The interpreter still does the reporting, so that Ctrl-C and `python -i` end as they always do.
        _shorten_next_report()
        raise


def _print_explanation(process: int) -> None:
    if process == os.getpid():
        from clorch._tools.explain import explain

        print(explain(), file=sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    print(f"clorch: {message}", file=sys.stderr)
    raise SystemExit(status)


def _locate(first: str, rest: list[str]) -> _Program:
    if first == "-":
        _enter(["-", *rest], "")
        return _compile(sys.stdin.buffer.read(), "<stdin>"), {"__file__": "<stdin>", "__cached__": None}
    if not first.startswith("-"):
        return _script(first, rest)
    option, attached = first[:2], first[2:]
    if option not in ("-c", "-m"):
        _fail(f"unknown option {first}. Options for Python itself go before `-m clorch`\n{_USAGE}", 2)
    if not attached and not rest:
        _fail(f"argument expected for the {option} option\n{_USAGE}", 2)
    subject, *rest = [attached, *rest] if attached else rest
    if option == "-c":
        _enter(["-c", *rest], "")
        return _compile(subject, "<string>"), {}
    _enter(["-m", *rest], os.getcwd())
    spec = _runnable_spec(own_name(subject))
    sys.argv[0] = str(spec.origin)
    return _module(spec)


def _enter(argv: list[str], first_path: str) -> None:
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = first_path
    install()


def _compile(source: str | bytes, filename: str) -> CodeType:
    return compile(source, filename, "exec", dont_inherit=True)


def _script(given: str, rest: list[str]) -> _Program:
    path = os.path.join(os.getcwd(), given)
    importer = pkgutil.get_importer(path)
    if importer is not None:
        spec = importer.find_spec("__main__")
        if spec is None:
            _fail(f"can't find '__main__' module in {path!r}", 1)
        _enter([given, *rest], path)
        if sys.flags.safe_path:
            sys.path.insert(0, path)
        return _module(spec)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _fail(f"can't open file {path!r}: [Errno {error.errno}] {error.strerror}", 2)
    _enter([given, *rest], os.path.dirname(os.path.realpath(path)))
    loader: Any = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    code = loader.get_code("__main__") if path.endswith(".pyc") else _compile(source, path)
    return code, {"__file__": path, "__cached__": None, "__loader__": loader}


def _runnable_spec(name: str) -> ModuleSpec:
    if name.startswith(".") or not name:
        _fail(f"-m needs an absolute module name, not {name!r}", 1)
    if name.endswith(".py") and os.path.isfile(name):
        _fail(f"No module named {name}. To run the file, leave out -m", 1)
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{own_name(error.name)}."):
            raise  # One of the parent packages has a failing import of its own.
        spec = None
    if spec is None:
        _fail(f"No module named {name}", 1)
    return spec if spec.submodule_search_locations is None else _runnable_spec(f"{name}.__main__")


def _module(spec: ModuleSpec) -> _Program:
    loader: Any = spec.loader
    code = loader.get_code(spec.name)
    if code is None:
        _fail(f"No code object available for {spec.name}", 1)
    location = {"__file__": spec.origin, "__cached__": spec.cached}
    return code, {"__spec__": spec, "__loader__": loader, "__package__": spec.parent, **location}


def _run(code: CodeType, attributes: dict[str, Any]) -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update({"__builtins__": builtins, "__loader__": BuiltinImporter, **attributes})
    try:
        exec(code, vars(module))
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
    raise_pending_errors()


def _shorten_next_report() -> None:
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = hook
        entry = traceback
        while entry is not None:
            if entry.tb_frame.f_globals is globals():
                traceback = entry.tb_next
            entry = entry.tb_next
        was_inside = hide_internal_frames(error.with_traceback(traceback))
        if was_inside and isinstance(error, Exception) and hook is sys.__excepthook__:
            print(f"clorch's own frames are hidden. {SETTING}=full shows them.", file=sys.stderr)
        hook(kind, error, error.__traceback__)

    sys.excepthook = report


def _report_from_thread(hook: Callable[[threading.ExceptHookArgs], object], failure: threading.ExceptHookArgs) -> None:
    if (error := failure.exc_value) is not None:
        hide_internal_frames(error)
        failure = threading.ExceptHookArgs((failure.exc_type, error, error.__traceback__, failure.thread))
    hook(failure)

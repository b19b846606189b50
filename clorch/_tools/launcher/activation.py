"""`clorch activate` and `clorch deactivate`, which install and remove two small packages that stand for PyTorch's."""

from __future__ import annotations

import argparse
import importlib.machinery
import importlib.metadata
import io
import os
import shutil
import site
import sys
import sysconfig
from pathlib import Path

from clorch._tools.launcher.aliases import SHIM

_PACKAGES = ("torch", "torchvision")
_INSTALLER = "clorch"
# Each replaces itself in `sys.modules`.
_SOURCES = {
    "torch": '''"""Written by `clorch activate`, and removed by `clorch deactivate`."""

import sys

del sys.modules[__name__]

import clorch._tools.launcher.aliases

clorch._tools.launcher.aliases.stand_in()
''',
    "torchvision": '''"""Written by `clorch activate`, and removed by `clorch deactivate`."""

import sys

import torch

if torch is not sys.modules.get("clorch"):
    raise ImportError("This torchvision is clorch's, but PyTorch has been installed since. Run `clorch deactivate`")

sys.modules[__name__] = torch.vision
''',
}
_SCRIPTS = {"torch": {"torchrun": "torch.distributed.run"}, "torchvision": {}}
# PyTorch's own, which libraries use without asking for them. An installer adds them with the first such library.
_REQUIREMENTS = {
    "torch": ("filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy", "typing-extensions"),
    "torchvision": ("torch",),
}
_WHEEL = f"Wheel-Version: 1.0\nGenerator: {_INSTALLER}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class _Refusal(Exception):
    pass


def activate(arguments: list[str]) -> int:
    description = "Make this virtual environment answer for torch and torchvision, for Python and for pip and uv."
    argparse.ArgumentParser("clorch activate", description=description).parse_args(arguments)
    try:
        _require_environment()
        _require_room()
        _replace_packages()
    except (_Refusal, OSError) as error:
        print(f"clorch: cannot activate: {error}", file=sys.stderr)
        return 1
    print(f"torch and torchvision now mean clorch in {sys.prefix}. `clorch deactivate` undoes that.")
    return 0


def deactivate(arguments: list[str]) -> int:
    description = "Remove what `clorch activate` added to this virtual environment."
    argparse.ArgumentParser("clorch deactivate", description=description).parse_args(arguments)
    try:
        _require_environment()
        was_active = bool(_installed())
        _remove(_installed_files())
    except (_Refusal, OSError) as error:
        print(f"clorch: cannot deactivate: {error}", file=sys.stderr)
        return 1
    print(f"clorch is {'no longer' if was_active else 'not'} active in {sys.prefix}.")
    return 0


def _require_environment() -> None:
    if sys.prefix == sys.base_prefix:
        raise _Refusal(f"{sys.executable} is not in a virtual environment. Make one, and install clorch there")


def _require_room() -> None:
    ours = _installed_files()
    # What PYTHONPATH or the working folder holds is not the environment's.
    folders = [folder for folder in sys.path if folder in (*site.getsitepackages(), site.getusersitepackages())]
    for package in _PACKAGES:
        spec = importlib.machinery.PathFinder.find_spec(package, folders)
        others = [each for each in importlib.metadata.distributions(name=package, path=folders) if not _is_ours(each)]
        if others or (spec is not None and spec.origin is not None and Path(spec.origin) not in ours):
            place = others[0].locate_file("") if others else spec and spec.origin
            raise _Refusal(
                f"another {package} is installed, in {place}. Uninstall it, or run programs with `clorch script.py`"
            )
    for path in _destinations():
        if path not in ours and os.path.lexists(path):
            raise _Refusal(f"{path} exists, and is not clorch's")


def _destinations() -> list[Path]:
    packages = [Path(sysconfig.get_path("purelib"), name) / "__init__.py" for name in _PACKAGES]
    return packages + [Path(sysconfig.get_path("scripts"), name) for each in _SCRIPTS.values() for name in each]


def _is_ours(distribution: importlib.metadata.Distribution) -> bool:
    return (distribution.read_text("INSTALLER") or "").strip() == _INSTALLER


def _installed() -> list[importlib.metadata.Distribution]:
    path = [sysconfig.get_path("purelib")]
    found = [each for name in _PACKAGES for each in importlib.metadata.distributions(name=name, path=path)]
    return [each for each in found if _is_ours(each)]


def _installed_files() -> list[Path]:
    return [Path(os.path.abspath(str(file.locate()))) for each in _installed() for file in each.files or ()]


def _remove(files: list[Path]) -> None:
    """The metadata goes last, so that a removal that was cut short can be finished."""
    for file in sorted(files, key=lambda each: each.parent.suffix == ".dist-info"):
        if os.path.lexists(file):
            file.unlink()
    for folder in {file.parent for file in files if file.parent.parent == Path(sysconfig.get_path("purelib"))}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def _replace_packages() -> None:
    _remove(_installed_files())
    written: list[Path] = []
    try:
        for package in _PACKAGES:
            _install(package, written)
    except BaseException:
        _remove(written)
        raise


def _install(package: str, written: list[Path]) -> None:
    """As a wheel is installed, so that pip and uv can list, keep and remove it."""
    from installer.destinations import SchemeDictionaryDestination
    from installer.records import RecordEntry
    from installer.utils import Scheme, get_launcher_kind

    places, library, scripts = sysconfig.get_paths(), Scheme("purelib"), Scheme("scripts")
    destination = SchemeDictionaryDestination(places, sys.executable, get_launcher_kind())
    info, files = _contents(package)
    records = []
    for path, text in files.items():
        written.append(Path(places[library], path))
        records.append((library, destination.write_file(library, path, io.BytesIO(text.encode()), False)))
    for name, module in _SCRIPTS[package].items():
        records.append((scripts, destination.write_script(name, module, "main", "console")))
        written.append(Path(places[scripts], records[-1][1].path))
    record = f"{info}/RECORD"
    written.append(Path(places[library], record))
    destination.finalize_installation(library, record, [*records, (library, RecordEntry(record, None, None))])


def _contents(package: str) -> tuple[str, dict[str, str]]:
    """The name of a package's metadata folder, and each of its files."""
    shown = importlib.metadata.Distribution.at(Path(SHIM, f"{package}.dist-info"))
    info = f"{package}-{shown.version}.dist-info"
    requirements = "".join(f"Requires-Dist: {name}\n" for name in _REQUIREMENTS[package])
    entry_points = "".join(f"{name} = {module}:main\n" for name, module in _SCRIPTS[package].items())
    return info, {
        f"{info}/INSTALLER": f"{_INSTALLER}\n",
        f"{info}/METADATA": f"{shown.read_text('METADATA')}{requirements}",
        f"{info}/WHEEL": _WHEEL,
        f"{info}/entry_points.txt": f"[console_scripts]\n{entry_points}",
        f"{info}/top_level.txt": f"{package}\n",
        f"{package}/__init__.py": _SOURCES[package],
    }

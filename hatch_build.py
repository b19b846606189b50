"""Compiles the recorder, which is every module that has a `.pxd` beside it, and the loops.

Where that fails, clorch runs the recorder's source as it is, and leaves the loops' work to NumPy.

Installing runs this. After an edit, `python hatch_build.py` compiles again what has changed.
"""

from __future__ import annotations

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import numpy as np
from Cython.Build import cythonize
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

DIRECTIVES = {
    "language_level": 3,
    # The `.pxd` files alone give C types. Cython would take `tuple` to exclude `Size`, and `int` to exclude enums.
    "annotation_typing": False,
    # A field of None raises, as it does uncompiled.
    "nonecheck": True,
    "auto_pickle": False,
}
# Python's own flags add debugging information, which takes as long to write as the code.
_FLAGS = [] if os.name == "nt" or "CFLAGS" in os.environ else ["-O2", "-g0", "-w"]

_LOOPS = Path("clorch/_runtime/loops")
_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
# For each kind of machine, the instruction sets for which the loops are compiled.
_VARIANTS: dict[str, dict[str, list[str]]] = {"x86_64": {"avx512": _AVX512, "avx2": _AVX2}, "aarch64": {"neon": []}}
_LOOP_FLAGS = ["-O2", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]


def _recorder(work: Path) -> list[Extension]:
    extensions = [
        Extension(".".join(path.with_suffix("").parts), [str(path.with_suffix(".py"))], extra_compile_args=_FLAGS)
        for path in sorted(Path("clorch").rglob("*.pxd"))
    ]
    return list(cythonize(extensions, build_dir=str(work / "c"), compiler_directives=DIRECTIVES, quiet=True))


def _loops(work: Path) -> list[Extension]:
    extensions = []
    for name, flags in _VARIANTS.get(platform.machine(), {}).items():
        source = work / f"{name}.c"  # Each variant needs an object file of its own.
        if not source.exists():
            source.write_text(f'#define VARIANT _{name}\n#include "module.c"\n')
        extension = Extension(".".join((*_LOOPS.parts, f"_{name}")), [str(source)], libraries=["m"])
        extension.include_dirs, extension.extra_compile_args = (
            [str(_LOOPS / "c"), np.get_include()],
            _LOOP_FLAGS + flags,
        )
        extension.depends = [str(path) for path in (_LOOPS / "c").iterdir()]
        extensions.append(extension)
    return extensions


def _built(extensions: list[Extension], work: Path, warn: Callable[[str], None], loss: str) -> dict[Path, Path]:
    command: Any = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = str(work / "lib"), str(work / "temp"), os.cpu_count()
    command.ensure_finalized()
    try:
        command.run()
    except (CCompilerError, BaseError) as error:
        warn(f"{loss}: {error}")
        return {}  # The recorder's modules share C layouts, so all are used or none.
    return {Path(file): Path(file).relative_to(work / "lib") for file in command.get_outputs()}


def compile_all(work: Path, warn: Callable[[str], None]) -> dict[Path, Path]:
    """Build in `work`, from the project's root. Returns each extension's file, and where it belongs."""
    recorder = _built(_recorder(work), work, warn, "clorch's recorder will run uncompiled, and slower")
    return recorder | _built(_loops(work), work, warn, "clorch will have no compiled loops, and run slower")


def put_beside_sources(built: dict[Path, Path]) -> None:
    for earlier in Path("clorch").rglob(f"*{EXTENSION_SUFFIXES[0]}"):
        earlier.unlink()  # Writing over it would crash a process that has it mapped.
    for file, place in built.items():
        shutil.copy(file, place)


if __name__ == "__main__":
    put_beside_sources(compile_all(Path("build").resolve(), sys.exit))
else:  # A checkout can be compiled where hatchling is not installed.
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class CompilingHook(BuildHookInterface[Any]):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            self.work = Path(tempfile.mkdtemp())
            built = compile_all(self.work, self.app.display_warning)
            if version == "editable":
                put_beside_sources(built)
            elif built:
                build_data["pure_python"], build_data["infer_tag"] = False, True
                build_data["force_include"] |= {str(file): place.as_posix() for file, place in built.items()}

        def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
            shutil.rmtree(self.work)

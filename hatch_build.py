"""Compiles the recorder: every module that has a `.pxd` beside it. Where that fails, clorch runs the same source.

Installing runs this. After an edit, `python hatch_build.py` compiles again what has changed.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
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


def compile_recorder(work: Path) -> dict[Path, Path]:
    """Build in `work`, from the project's root. Returns each extension's file, and where it belongs."""
    extensions = [
        Extension(".".join(path.with_suffix("").parts), [str(path.with_suffix(".py"))], extra_compile_args=_FLAGS)
        for path in sorted(Path("clorch").rglob("*.pxd"))
    ]
    translated = cythonize(extensions, build_dir=str(work / "c"), compiler_directives=DIRECTIVES, quiet=True)
    command: Any = Distribution({"ext_modules": translated}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = str(work / "lib"), str(work / "temp"), os.cpu_count()
    command.ensure_finalized()
    command.run()
    return {Path(file): Path(file).relative_to(work / "lib") for file in command.get_outputs()}


def put_beside_sources(built: dict[Path, Path]) -> None:
    for earlier in Path("clorch").rglob(f"*{EXTENSION_SUFFIXES[0]}"):
        earlier.unlink()  # Writing over it would crash a process that has it mapped.
    for file, place in built.items():
        shutil.copy(file, place)


class RecorderHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.work = Path(tempfile.mkdtemp())
        try:
            built = compile_recorder(self.work)
        except (CCompilerError, BaseError) as error:
            self.app.display_warning(f"clorch's recorder will run uncompiled, and slower: {error}")
            built = {}  # The modules share C layouts, so all are used or none.
        if version == "editable":
            put_beside_sources(built)
        elif built:
            build_data["pure_python"], build_data["infer_tag"] = False, True
            build_data["force_include"] |= {str(file): place.as_posix() for file, place in built.items()}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.work)


if __name__ == "__main__":
    put_beside_sources(compile_recorder(Path("build").resolve()))

"""Compiles the recorder: every module that has a `.pxd` beside it. Where that fails, clorch runs the same source."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DIRECTIVES = {
    "language_level": 3,
    # The `.pxd` files alone give C types. Cython would take `tuple` to exclude `Size`, and `int` to exclude enums.
    "annotation_typing": False,
    # A field of None raises, as it does uncompiled.
    "nonecheck": True,
    "auto_pickle": False,
}
_FLAGS = [] if sys.platform == "win32" else ["-O2", "-g0", "-w"]


def compile_recorder(work: Path) -> dict[Path, Path]:
    """Build in `work`, from the project's root. Returns each extension's file, and where it belongs."""
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    sources = sorted(Path("clorch").rglob("*.pxd"))
    extensions = [
        Extension(".".join(path.with_suffix("").parts), [str(path.with_suffix(".py"))], extra_compile_args=_FLAGS)
        for path in sources
    ]
    translated = cythonize(extensions, build_dir=str(work / "c"), compiler_directives=DIRECTIVES, quiet=True)
    command: Any = Distribution({"ext_modules": translated}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = str(work / "lib"), str(work / "temp"), os.cpu_count()
    command.ensure_finalized()
    command.run()
    return {Path(file): Path(file).relative_to(work / "lib") for file in command.get_outputs()}


class RecorderHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from setuptools.errors import CCompilerError, ExecError, PlatformError

        self.work = Path(tempfile.mkdtemp())
        try:
            # The modules share C layouts, so all are used or none.
            built = compile_recorder(self.work)
        except (CCompilerError, ExecError, PlatformError) as error:
            self.app.display_warning(f"clorch's recorder will run uncompiled, and slower: {error}")
            return
        build_data["pure_python"], build_data["infer_tag"] = False, True
        for file, place in built.items():
            if version == "editable":
                place.unlink(missing_ok=True)  # A running process may have it mapped.
                shutil.copy(file, place)
            else:
                build_data["force_include"][str(file)] = place.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.work)

"""Finds and calls the functions that a repository offers in its `hubconf.py`."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from clorch.hub._github import Repository, Trust, local_copy

_EntryPoints = dict[str, Callable[..., Any]]


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: Trust = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Call the entry point `model` of "owner/name[:ref]" on GitHub, or of a folder if `source` is "local"."""
    offered: contextlib.AbstractContextManager[_EntryPoints]
    if source.lower() == "local":
        offered = _in_folder(Path(repo_or_dir).absolute())
    elif source.lower() == "github":
        offered = _on_github(str(repo_or_dir), force_reload, skip_validation, trust_repo, verbose)
    else:
        raise ValueError(f"source must be 'github' or 'local', not {source!r}")
    with offered as entry_points:
        return _named(entry_points, model)(*args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: Trust = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    """The names of a repository's entry points."""
    with _on_github(github, force_reload, skip_validation, trust_repo, verbose) as entry_points:
        return _public(entry_points)


def help(
    github: str, model: str, force_reload: bool = False, skip_validation: bool = False, trust_repo: Trust = "check"
) -> str | None:
    """The docstring of an entry point."""
    with _on_github(github, force_reload, skip_validation, trust_repo, verbose=True) as entry_points:
        return _named(entry_points, model).__doc__


def _public(entry_points: _EntryPoints) -> builtins.list[str]:
    return sorted(name for name in entry_points if not name.startswith("_"))


def _named(entry_points: _EntryPoints, name: str) -> Callable[..., Any]:
    if name not in entry_points:
        raise RuntimeError(f"There is no entry point {name!r}. There are: {', '.join(_public(entry_points))}")
    return entry_points[name]


def _on_github(
    github: str, force_reload: bool, skip_validation: bool, trust: Trust, verbose: bool
) -> contextlib.AbstractContextManager[_EntryPoints]:
    repository = Repository.parse(github)
    if str(repository) == "pytorch/vision":  # That repository is torchvision, whose place clorch.vision takes.
        from clorch.vision import models

        return contextlib.nullcontext({name: models.get_model_builder(name) for name in models.list_models()})
    return _in_folder(local_copy(repository, force_reload, skip_validation, trust, verbose))


@contextlib.contextmanager
def _in_folder(folder: Path) -> Iterator[_EntryPoints]:
    """Within the block the folder's modules can be imported, since entry points often import when called."""
    hubconf = ModuleType("hubconf")
    hubconf.__file__ = str(folder / "hubconf.py")
    sys.path.insert(0, str(folder))
    try:
        SourceFileLoader(hubconf.__name__, hubconf.__file__).exec_module(hubconf)
        absent = [name for name in getattr(hubconf, "dependencies", None) or () if not importlib.util.find_spec(name)]
        if absent:
            raise RuntimeError(f"{hubconf.__file__} needs packages that are not installed: {', '.join(absent)}")
        yield {name: member for name, member in vars(hubconf).items() if callable(member)}
    finally:
        sys.path.remove(str(folder))

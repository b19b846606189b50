"""What the survey asks of an environment. It runs there as a script, and needs only the standard library.

`python worker.py TASK REQUEST JOURNAL` reads a JSON list, and appends a line of JSON for each item.
"""

import faulthandler
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

MOST_SECONDS_AN_ITEM = 600
_ABSENT = object()


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def folder(package: str) -> str | None:
    spec = importlib.util.find_spec(package)
    return next(iter(spec.submodule_search_locations or ()), None) if spec else None


def import_error(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except BaseException as error:  # Scripts exit, and test modules skip.
        cause = error
        while (cause.__cause__ or cause) is not cause:
            cause = cause.__cause__ or cause
        frames = [each for each in traceback.extract_tb(cause.__traceback__) if "site-packages" in each.filename]
        place = f" ({frames[-1].filename.rpartition('site-packages')[2][1:]}:{frames[-1].lineno})" if frames else ""
        return f"{type(cause).__name__}: {str(cause)[:300]}{place}"
    return None


def _member(owner: Any, path: str) -> Any:
    """A function may hide the module of its name, and `from` still imports from that."""
    parent, _, name = path.rpartition(".")
    for attempt in (
        lambda: getattr(owner, name),
        lambda: importlib.import_module(path),
        lambda: getattr(importlib.import_module(parent), name),
    ):
        try:
            return attempt()
        except Exception:
            continue
    return _ABSENT


def _resolved(path: str) -> tuple[str, Any]:
    """The leading part of `path` that is PyTorch's, and not a method of some string or list, with its object."""
    reached, *rest = path.split(".")
    found: Any = importlib.import_module(reached)
    for name in rest:
        is_pytorchs = type(found).__module__.partition(".")[0] in ("torch", "torchvision", "clorch")
        if found is _ABSENT or not (is_pytorchs or inspect.ismodule(found) or inspect.isclass(found)):
            break
        reached = f"{reached}.{name}"
        found = _member(found, reached)
    return reached, found


def existing_part(path: str) -> str | None:
    reached, found = _resolved(path)
    return None if found is _ABSENT else reached


def standing(path: str) -> str:
    from clorch._tools.check.catalog import always_raises

    found = _resolved(path)[1]
    return "missing" if found is _ABSENT else "refuses" if always_raises(found) else "works"


def _forbid_fetching_and_building(event: str, arguments: Any) -> None:
    """Some modules would install a package, or compile an extension for minutes, and do without if they cannot."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise ConnectionRefusedError("The survey does not let a module use the network as it is imported")
    if event == "subprocess.Popen" and re.search(r"\b(ninja|pip)\b", str(arguments[1])):
        raise PermissionError("The survey does not let a module install or compile anything as it is imported")


def main() -> None:
    task, request, journal = sys.argv[1:]
    del sys.argv[1:]
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    sys.addaudithook(_forbid_fetching_and_building)
    warnings.simplefilter("ignore")
    with open(journal, "a", encoding="utf-8", buffering=1) as lines:
        for item in json.loads(Path(request).read_text("utf-8")):
            faulthandler.dump_traceback_later(MOST_SECONDS_AN_ITEM, exit=True, file=sys.__stderr__ or 2)
            print(json.dumps([item, globals()[task](item)]), file=lines)
    os._exit(0)  # A module may have left a thread running.


if __name__ == "__main__":
    main()

"""Each layer in the architecture page's table imports only those above it, and not from the top-level namespace."""

import ast
import graphlib
import re
from pathlib import PurePosixPath

import pytest

from tests.processes import ROOT

GATHERERS = {"clorch"}
NAMESPACE_READERS = {
    "clorch._dispatching.functions",  # Finds an operator's function by its name.
    "clorch.vision.transforms._pixels",  # Hands it to code that runs on NumPy's too.
}


def module_name(path):
    return ".".join(PurePosixPath(path).with_suffix("").parts).removesuffix(".__init__")


def read_layers():
    """The layers' names from the top down, and the layer of each package or module that the table names."""
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\w+) \| (`.*?) \|", table, re.MULTILINE)
    places = {
        "clorch." + module_name(path.removeprefix("clorch/")): layer
        for layer, paths in rows
        for path in re.findall("`(.*?)`", paths)
    }
    return [layer for layer, _ in rows], places | {"clorch": "Library"}


LAYERS, PLACES = read_layers()
SOURCES = {module_name(path.relative_to(ROOT).as_posix()): path for path in ROOT.glob("clorch/**/*.py")}


def depth(name):
    while name not in PLACES:
        name = name.rpartition(".")[0]
    return LAYERS.index(PLACES[name])


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def wrong_way(module, source):
    names = (name for name in imported_names(source) if name.partition(".")[0] == "clorch")
    return [name for name in names if depth(name) > depth(module)]


def from_the_top(source):
    """The imports that bind `clorch` itself, or take from it anything but a module."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            bound = (alias.name if alias.asname else alias.name.partition(".")[0] for alias in node.names)
            found += [name for name in bound if name == "clorch"]
        elif isinstance(node, ast.ImportFrom) and node.module == "clorch":
            found += [alias.name for alias in node.names if f"clorch.{alias.name}" not in SOURCES]
    return found


def test_no_import_points_down():
    found = {name: wrong_way(name, path.read_text()) for name, path in SOURCES.items() if name not in GATHERERS}
    assert {module: names for module, names in found.items() if names} == {}


def test_names_come_from_the_modules_that_define_them():
    assert {name for name, path in SOURCES.items() if from_the_top(path.read_text())} == NAMESPACE_READERS


def circle_in(sources):
    """Modules that import each other in a ring, from inside functions too, or None."""
    needs = {
        module: {name if name in SOURCES else name.rpartition(".")[0] for name in imported_names(source)}
        for module, source in sources.items()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def sources_in(*layers):
    return {name: path.read_text() for name, path in SOURCES.items() if LAYERS[depth(name)] in layers}


def test_no_imports_form_a_circle_below_the_library():
    assert circle_in(sources_in("Runtime", "Core", "Operators")) is None


def test_a_planted_circle_is_found():
    sources = sources_in("Runtime")
    sources["clorch._runtime.ir.layout"] += "def late():\n    from clorch._runtime.record.segment import record"
    assert "clorch._runtime.ir.layout" in circle_in(sources)


def test_the_core_walks_no_heap_and_swaps_no_class():
    trick = re.compile(r"gc\.get_(objects|referrers)|\.__(class|init)__ = ")
    assert [name for name, source in sources_in("Runtime", "Core", "Operators").items() if trick.search(source)] == []


def test_the_table_names_what_exists():
    paths = [ROOT.joinpath(*name.split(".")) for name in PLACES]
    assert [path for path in paths if not path.is_dir() and not path.with_suffix(".py").exists()] == []


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("clorch._runtime.memory.value", "from clorch._core import tensor"),
        ("clorch._core.tensor.base", "def late():\n    from clorch._operators.factories import empty"),
        ("clorch._operators.neural.linear", "import clorch"),
        ("clorch.storage", "from clorch import zoo"),
        ("clorch.zoo", "if TYPE_CHECKING:\n    import clorch._tools.launcher.command"),
    ],
)
def test_a_planted_import_is_found(module, source):
    assert len(wrong_way(module, source)) == 1


@pytest.mark.parametrize(
    "source",
    [
        "import clorch",
        "import clorch as torch",
        "import clorch.nn",
        "from clorch import *",
        "from clorch import Tensor, nn",
        "def late():\n    from clorch import zeros as blank",
    ],
)
def test_a_planted_use_of_the_top_level_is_found(source):
    assert len(from_the_top(source)) == 1


@pytest.mark.parametrize(
    "source",
    ["from clorch import cuda, version", "import clorch.nn.functional as F", "from clorch.nn import Linear"],
)
def test_a_module_may_be_imported(source):
    assert from_the_top(source) == []

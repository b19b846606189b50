"""Each layer in the architecture page's table imports only those above it."""

import ast
import re
from pathlib import PurePosixPath

import pytest

from tests.processes import ROOT

GATHERERS = {"clorch"}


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


def test_no_import_points_down():
    sources = {module_name(path.relative_to(ROOT).as_posix()): path for path in ROOT.glob("clorch/**/*.py")}
    found = {name: wrong_way(name, path.read_text()) for name, path in sources.items() if name not in GATHERERS}
    assert {module: names for module, names in found.items() if names} == {}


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

"""The examples in the docs print what they say, and the reference leaves nothing out."""

import doctest
import inspect
import pkgutil
import re

import pytest

from tests.processes import ROOT
from tests.test_public_names import ADDITIONS, BATTERIES, PACKAGE_ADDITIONS

# The page on adding ops quotes the source and a test, and has no examples of use.
PAGES = [
    path for path in sorted(ROOT.glob("docs/*.md")) if "```python" in path.read_text() and path.stem != "adding-ops"
]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in python_blocks(page):
        if ">>>" in block:
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples, clear_globs=False).failed == 0
            names = examples.globs
        else:
            exec(block, names)


def test_the_page_on_adding_ops_quotes_the_source_and_its_test_passes():
    definition, test = python_blocks(ROOT / "docs/adding-ops.md")
    assert definition in (ROOT / "clorch/_operators/mathematics/trigonometry.py").read_text()
    exec(test + "test_hypot_does_not_overflow()", {})


def referenced():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    return {path for path in re.findall(r"^::: clorch\.(\S+)", text, re.MULTILINE) if not path.startswith("_")}


def test_the_reference_has_every_addition():
    in_packages = {f"{package}.{name}" for package, names in PACKAGE_ADDITIONS.items() for name in names}
    assert (ADDITIONS | BATTERIES | in_packages) - referenced() == {"vision"}  # It has torchvision's interface.


def test_everything_in_the_reference_has_a_docstring():
    found = {path: pkgutil.resolve_name(f"clorch.{path}") for path in referenced()}
    for path, module in list(found.items()):
        if inspect.ismodule(module):
            found |= {f"{path}.{name}": getattr(module, name) for name in module.__all__}
    assert [path for path, thing in found.items() if not thing.__doc__] == []

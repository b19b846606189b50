"""The examples in the docs print what they say."""

import doctest
import re

import pytest

from tests.processes import ROOT

# The architecture page quotes the source, and has no examples of use.
PAGES = [
    path for path in sorted(ROOT.glob("docs/*.md")) if "```python" in path.read_text() and path.stem != "architecture"
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        if ">>>" in block:
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples, clear_globs=False).failed == 0
            names = examples.globs
        else:
            exec(block, names)

"""`clorch check` follows imports into libraries. A comment in a library says what is expected of that line."""

import importlib.metadata
import json
import re
import sys
import textwrap

import pytest

from clorch._tools.check import libraries
from clorch._tools.check.command import main

discover = importlib.metadata.distributions

LIBRARY = {
    "made_up/__init__.py": """
        from typing import TYPE_CHECKING
        from . import layers
        from .tools.fitting import Trainer as Fitter, fit
        import made_up_base, not_installed
        raise SystemExit("It must never be run")
        try:
            from . import optional
        except ImportError:
            pass
        if TYPE_CHECKING:
            from .lazy import Lazy
            from .unused import Unused
        if is_fancy():
            import made_up.fancy
        if __name__ == "__main__":
            from . import unused
    """,
    "made_up/layers.py": """
        import torch, made_up
        from torch import nn
        from torch.absent import thing  # error torch.absent
        class Layer(nn.Absent):  # error torch.nn.Absent
            kind = torch.in_class  # error torch.in_class
            def forward(self, x=torch.as_default):  # error torch.as_default
                return torch.never_called(x)
        class Traced(torch.package.PackageImporter): pass
        graph = torch.package.PackageExporter()  # error torch.package.PackageExporter
        torch.patched = 1
        torch.patched, torch.jit.script, torch.ops.registered.later, graph.int_repr(), torch.in_class
        import torchaudio
        if hasattr(torch, "probed"): torch.probed
        if torch.__version__ < "2.0": torch.older
        try: from torch import caught
        except ImportError: from torch import fallback  # error torch.fallback
    """,
    "made_up/optional.py": "import torch.optional\ntorch.attribute",
    "made_up/fancy.py": "import torch\ntorch.maybe  # warning torch.maybe",
    "made_up/unused.py": "import torch.unused",
    "made_up/lazy.py": "import torch\nclass Lazy: torch.lazily  # error torch.lazily",
    "made_up/tools/fitting.py": """
        import torch
        class Trainer:
            def __init__(self, export=False):
                torch.when_made  # warning torch.when_made
                if export: torch.onnx.InputObserver()
            def save(self): torch.when_saved
        def fit(): torch.when_called  # warning torch.when_called
        def other(): torch.not_named
    """,
    "made_up_base.py": "import torch\ntorch.deeper  # error torch.deeper",
}
SCRIPT = "import os\nimport made_up as m\nfrom made_up import Lazy, fit\nm.Fitter().save(), fit()"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(script, files=LIBRARY, *options):
        for name, text in files.items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(textwrap.dedent(text))
        (tmp_path / "train.py").write_text(script)
        monkeypatch.syspath_prepend(tmp_path / "site")
        # Reading the descriptions of all that is installed would take most of each test's time.
        monkeypatch.setattr("importlib.metadata.distributions", lambda: discover(path=[str(tmp_path / "site")]))
        monkeypatch.chdir(tmp_path)
        status = main(["train.py", *options])
        output = capsys.readouterr().out
        return status, json.loads(output)["findings"] if "--json" in options else output

    return run


def test_what_importing_would_hit_is_reported_once(check, tmp_path):
    expected = {
        (f"{tmp_path / 'site' / name}:{number}", *mark.groups())
        for name, text in LIBRARY.items()
        for number, line in enumerate(text.splitlines(), 1)
        if (mark := re.search(r"# (error|warning) (\S+)$", line))
    }
    status, findings = check(SCRIPT, LIBRARY, "--json")
    assert sorted((each["within"], each["level"], each["name"]) for each in findings) == sorted(expected)
    assert {each["name"] for each in findings if each["line"] != 2} == {"torch.lazily", "torch.when_called"}
    assert status == 1 and "made_up" not in sys.modules


def test_the_report_names_both_places(check, tmp_path):
    assert check("import made_up_base")[1].splitlines()[:2] == [
        "train.py:1:8: error: torch.deeper is missing",
        f"    This import leads to it, at {tmp_path / 'site/made_up_base.py'}:2",
    ]


@pytest.mark.parametrize(
    "script",
    [
        "import made_up  # clorch: ignore",
        "try: import made_up\nexcept ImportError: pass",
        "import typing\nif typing.TYPE_CHECKING: import made_up",
    ],
)
def test_the_scripts_own_guards_count(check, script):
    assert check(script)[0] == 0


def test_a_module_that_was_guarded_once_still_fails_later(check):
    findings = check("import made_up.optional", LIBRARY, "--json")[1]
    assert {"torch.optional", "torch.attribute"} <= {each["name"] for each in findings if each["level"] == "error"}


def test_the_users_own_modules_lead_on_to_libraries(check, tmp_path):
    (tmp_path / "model.py").write_text("import made_up_base")
    assert [each["path"] for each in check("import model", LIBRARY, "--json")[1]] == ["train.py"]
    assert [each["path"] for each in check("import model", LIBRARY, "model.py", "--json")[1]] == ["model.py"]


@pytest.mark.parametrize(("requirement", "status"), [("numpy", 0), ("torch", 1)])
def test_only_distributions_that_mention_pytorch_are_read(check, requirement, status):
    described = {"base-1.dist-info/METADATA": f"Name: base\nRequires-Dist: {requirement}"}
    assert (
        check("import made_up_base", LIBRARY | described | {"base-1.dist-info/RECORD": "made_up_base.py,,"})[0]
        == status
    )


def test_a_file_that_is_not_python_hides_nothing_else(check):
    assert "torch.deeper" in check("import broken, made_up_base", LIBRARY | {"broken.py": "print 'old'"})[1]


def test_an_extension_that_links_to_pytorch_is_an_error(check):
    files = {
        "fast/__init__.py": "from . import _ops, _plain",
        "fast/_ops.so": "\0libc10.so\0",
        "fast/_plain.so": "libm.so",
    }
    assert [(each["level"], each["name"]) for each in check("import fast", files, "--json")[1]] == [
        ("error", "fast._ops")
    ]


def test_the_limit_is_stated(check, monkeypatch):
    monkeypatch.setattr(libraries, "MOST_FILES", 2)
    status, output = check(SCRIPT)
    assert status == 2 and "limits of 2 files" in output
    assert check(SCRIPT, LIBRARY, "--no-libraries")[0] == 0

"""Files that clorch 0.1.0 wrote from `released.py` must open in every later version."""

import inspect
import io
import pathlib
import pickle
import subprocess
import sys
import tarfile
import textwrap
import zipfile

import pytest

import clorch
from clorch._core.support import renamed
from clorch.serialization import _opcodes
from tests.processes import ROOT
from tests.serialization import released

KEPT = pathlib.Path(__file__).with_name("objects_from_0_1_0.tar.xz")
FORMATS = pytest.mark.parametrize("suffix", ["pkl", "pt"])


def kept(name):
    with tarfile.open(KEPT) as archive:
        return archive.extractfile(name).read()


def loaded(name, suffix):
    return opened(kept(f"{name}.{suffix}"), suffix)


def opened(content, suffix):
    return pickle.loads(content) if suffix == "pkl" else clorch.load(io.BytesIO(content), weights_only=False)


def globals_in(saved):
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        return _opcodes.globals_in(archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl"))))


def saved(obj):
    clorch.save(obj, buffer := io.BytesIO())
    return buffer.getvalue()


def outline(obj, seen=()):
    """The types and attribute names all through an object, which is what its methods rely on."""
    if isinstance(obj, type) or inspect.isroutine(obj) or id(obj) in seen:
        return type(obj)
    parts = obj.values() if isinstance(obj, dict) else obj if isinstance(obj, list | tuple) else ()
    seen = (*seen, id(obj))
    attributes = {name: outline(value, seen) for name, value in getattr(obj, "__dict__", {}).items()}
    return type(obj), [outline(part, seen) for part in parts], attributes


def run(script):
    prelude = "import pickle, sys, clorch\nold = sys.stdin.buffer.read()\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    result = subprocess.run(command, input=kept("references.pkl"), cwd=ROOT, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


# Public modules had only imported these. `graph.Node` is now an abstract class, as in PyTorch.
NO_LONGER_PUBLIC = {
    "clorch._C:parse_to": "clorch._operators.copies:parse_to",
    "clorch.autograd.graph:Node": "clorch._core.tape.node:Node",
    "clorch.ops:sliced": "clorch._operators.slicing:sliced",
    "clorch.storage:legacy_tensor": "clorch._operators.construction:legacy_tensor",
}


@FORMATS
def test_a_reference_is_what_its_public_name_gives(suffix):
    found = loaded("references", suffix)
    assert len(found) > 1500
    found = {NO_LONGER_PUBLIC.get(path, path): value for path, value in found.items()}
    assert [path for path, value in found.items() if value is not released.named(path)] == []


def test_save_still_writes_the_names_that_pytorch_reads():
    # A slot that has become a property still loads, but Python pickles no property.
    # Nor does it pickle the `__getattr__` of a module that the tables serve.
    found = {path: each for path, each in loaded("references", "pt").items() if path != "clorch._VF:__getattr__"}
    objects = [each for each in found.values() if not isinstance(each, property)]
    before, now = globals_in(kept("references.pt")), globals_in(saved(objects))
    # These four are now saved as PyTorch saves them, by the modules that define them there.
    moved = {("torch.fx", name) for name in ("Graph", "GraphModule", "Node", "Proxy")}
    gone = {each for each in before - now if each.module.partition(".")[0] == "torch"}
    # PyTorch never read `torch.vision`. Those names are now torchvision's.
    assert {each for each in gone if not each.module.startswith("torch.vision")} == moved
    assert ("torchvision.models.resnet", "Bottleneck") in now
    assert {("torch.fx.graph", "Graph"), ("torch.fx.proxy", "Proxy")} <= now


@FORMATS
@pytest.mark.filterwarnings("ignore")
def test_an_instance_has_all_that_a_new_one_has(suffix):
    old, new = loaded("instances", suffix), released.instances()
    new = opened(pickle.dumps(new) if suffix == "pkl" else saved(new), suffix)
    assert len(old) > 300 and str(old.pop("explanation"))
    assert [name for name in old if outline(old[name]) != outline(new[name])] == []


@FORMATS
def test_training_goes_on_as_it_did(suffix):
    state, losses = loaded("training", suffix)
    assert released.train(*state) == pytest.approx(losses, rel=1e-4)


def test_weights_only_takes_an_old_name_for_what_was_allowed():
    content = kept("references.pt")
    moved = [each for each in globals_in(content) if renamed.new_home(each.module) and each.name.isidentifier()]
    objects = [released.named(":".join(each)) for each in moved]
    names = {".".join(each) for each in moved}
    assert "clorch._core.versions.TorchVersion" in names
    assert names <= set(clorch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)))
    with clorch.serialization.safe_globals(objects):
        assert not names & set(clorch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)))


def test_weights_only_loads_an_old_version_once_it_is_allowed():
    with pytest.raises(pickle.UnpicklingError, match=r"clorch\._core\.versions\.TorchVersion"):
        clorch.load(io.BytesIO(kept("version.pt")))
    with clorch.serialization.safe_globals([clorch.torch_version.TorchVersion]):
        version = clorch.load(io.BytesIO(kept("version.pt")))
    assert type(version) is type(clorch.__version__)


def test_the_table_holds_only_what_pickles_name():
    modules = {each.module for name in ("references", "instances") for each in _opcodes.globals_in(kept(f"{name}.pkl"))}
    assert [old for old in renamed._MOVED if not any(f"{each}.".startswith(f"clorch.{old}.") for each in modules)] == []


def test_stand_ins_come_only_with_old_pickles_and_displace_nothing():
    run("""
        from clorch._core.support.renamed import is_stand_in
        def stand_ins():
            return [module for module in sys.modules.values() if is_stand_in(getattr(module, "__spec__", None))]
        assert not stand_ins()
        before = [(module, dict(vars(module))) for module in (clorch, clorch.nn.functional)]
        pickle.loads(old)
        assert stand_ins()
        assert [name for module, members in before for name in members if vars(module)[name] is not members[name]] == []
    """)


def test_the_launcher_opens_old_pickles_and_gives_torch_no_old_names():
    run("""
        import pytest
        clorch.install()
        for _ in range(2):
            with pytest.raises(ModuleNotFoundError, match="torch._ops"):
                import torch._ops.copies
            assert any(each is clorch.tanh for each in pickle.loads(old).values())
            clorch.install()
        with pytest.raises(ModuleNotFoundError):
            import clorch._ops.nonsense
    """)

"""`torch.export`. A program is held to the module that it came from, at other sizes than the example's."""

import copy
import io
import json
import re
import zipfile
from pathlib import Path

import pytest
import torch

import clorch
from clorch.export import Dim, export, load, save
from tests.exporting.test_to_jax import convolutional, language, module, recurrent
from tests.oracle import assert_matches, sample
from tests.processes import ROOT, run_python

KEPT = Path(__file__).parent / "program_v1.pt2"
F = clorch.nn.functional


def reloaded(program, **options):
    save(program, file := io.BytesIO(), **options)
    return load(io.BytesIO(file.getvalue()))


def function(forward):
    return module(clorch, forward)


def tokens(lib, *shape):
    return sample(lib, *shape, dtype="int64").abs() % 7


def pooled(lib):
    nn = lib.nn
    return nn.Sequential(nn.Conv2d(2, 3, 3, 2), nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("build", "make", "example", "other"),
    [
        (convolutional, sample, (1, 2, 6, 6), (5, 2, 6, 6)),
        (language, tokens, (3, 5), (1, 7)),
        pytest.param(recurrent, sample, (4, 2, 3), (9, 1, 3), marks=pytest.mark.long),
        pytest.param(pooled, sample, (2, 2, 32, 32), (3, 2, 21, 50), marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("executor", ["cold", pytest.param("hot", marks=pytest.mark.long)])
def test_a_saved_program_gives_pytorchs_results_at_other_sizes(build, make, example, other, executor):
    def model(lib):
        lib.manual_seed(0)
        made = build(lib).eval()
        return (
            module(lib, lambda self, x: self.inner(x), inner=made)
            if build is not recurrent
            else (module(lib, lambda self, x: self.cell(x)[0].mT, cell=made.cell))
        )

    shapes = {axis: Dim(f"d{axis}") for axis, size in enumerate(example) if size != other[axis]}
    program = reloaded(export(model(clorch), (make(clorch, *example),), dynamic_shapes={"x": shapes}))
    with clorch.executor(executor):
        assert_matches(program.module()(make(clorch, *other)), model(torch)(make(torch, *other)), tolerance=1e-5)
    assert program.state_dict.keys() == program.module().state_dict().keys() == model(torch).state_dict().keys()


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x.sum(0) / x.size(0) ** 0.5 + clorch.arange(x.shape[1]) + clorch.tensor(x.shape).sum(),
        lambda self, x: clorch.cat([x[:, 1:], x.flip(0)[:, -1:]], 1).reshape(-1).softmax(0),
        pytest.param(lambda self, x: (x @ x.T).tril()[: x.shape[0] // 2], marks=pytest.mark.long),
    ],
)
def test_numbers_and_views_follow_the_sizes(forward):
    model = function(forward)
    runner = export(model, (sample(clorch, 8, 6),), dynamic_shapes=([Dim.DYNAMIC] * 2,)).module()
    clorch.testing.assert_close(runner(sample(clorch, 37, 3)), model(sample(clorch, 37, 3)))


@pytest.mark.parametrize(
    ("forward", "kept"),
    [
        (lambda self, x: x + 1 if x.shape[0] == 37 else x * 2, (1, 36)),
        (lambda self, x: x.softmax(0 if len(x) > 900 else 1), (1, 900)),
        (lambda self, x: x * (2 if x.size(0) > 5 else 3), (6, None)),
        (lambda self, x: x[:100].sum(), (1, 100)),
    ],
)
def test_a_branch_on_a_size_limits_its_range(forward, kept):
    model, x = function(forward), clorch.ones(8, 2)
    with pytest.raises(RuntimeError, match=rf"(?s)holds only while n is from.*line {forward.__code__.co_firstlineno}"):
        export(model, (x,), dynamic_shapes=({0: Dim("n")},))
    program = export(model, (x,), dynamic_shapes=({0: Dim.AUTO},))
    assert program.range_constraints == {"x.shape[0]": kept}
    with pytest.raises(AssertionError, match="must be at"):
        program.module()(clorch.ones(kept[1] + 1 if kept[1] else kept[0] - 1, 2))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda self, x: x[x > 0], "reads a tensor's value"),
        (lambda self, x: sum(x[row] for row in range(len(x))), "depend on the size"),
        (lambda self, x: x + 1 if x.shape[0] % 2 else x * 2, ""),
    ],
)
def test_control_flow_is_never_frozen(forward, message):
    with pytest.raises(RuntimeError, match=rf"(?s)line {forward.__code__.co_firstlineno}.*{message}"):
        export(function(forward), (clorch.ones(8, 2),), dynamic_shapes=({0: Dim("n")},))


def test_sizes_that_must_agree_or_stay():
    model, x = function(lambda self, a, b: (a + b) @ clorch.ones(3)), clorch.ones(4, 3)
    program = export(model, (x, x.clone()), dynamic_shapes=([Dim.AUTO] * 2,) * 2)
    assert list(program.range_constraints) == ["a.shape[0]"]
    with pytest.raises(AssertionError, match=r"args\[1\].shape\[0\] is 4, but another size makes"):
        program.module()(x[:2], x)
    with pytest.raises(AssertionError, match="exported as 3"):
        program.module()(x.T, x.T)
    with pytest.raises(RuntimeError, match=r"exported for torch\.float32"):
        program.module()(x.double(), x)
    n = Dim("n", max=50)
    model = function(lambda self, a, b: a.view(-1, 2)[:, 0] + b[1:])
    runner = export(model, (clorch.ones(8), clorch.ones(5)), dynamic_shapes=({0: 2 * n}, {0: n + 1})).module()
    assert runner(clorch.arange(4.0), clorch.arange(3.0)).tolist() == [1, 4]


def test_trees_constants_writes_draws_and_checks():
    def forward(self, batch, *, scale):
        self.calls += 1
        batch["x"].mul_(scale)
        return {"max": self.table(batch["ids"]).max(1), "rest": [F.dropout(batch["x"]), None, "text"]}

    model = module(clorch, forward, table=clorch.nn.Embedding(3, 2, dtype=clorch.bfloat16))
    model.register_buffer("calls", clorch.tensor(0))
    batch = {"x": clorch.ones(99), "ids": clorch.tensor([2, 0])}
    runner = copy.deepcopy(reloaded(export(model, (batch,), {"scale": 2})).module())
    first, second = runner(batch, scale=2), runner(dict(reversed(batch.items())), scale=2)
    assert (runner.calls.item(), model.calls.item(), batch["x"][0].item()) == (2, 0, 4)
    assert first["max"].values.equal(model.table(batch["ids"]).max(1).values) and first["rest"][1:] == [None, "text"]
    assert set(first["rest"][0].tolist()) == {0, 4} and not (first["rest"][0] > 0).equal(second["rest"][0] > 0)
    with pytest.raises(IndexError, match=r"test_export\.py"):
        runner(batch | {"ids": clorch.tensor([3, 0])}, scale=2)
    with pytest.raises(AssertionError, match="was 2 when"):
        runner(batch, scale=3)
    with pytest.raises(NotImplementedError, match="no backward pass"):
        first["max"].values.sum().backward()
    assert runner.calls.item() == 2


def test_version_1_of_the_file_loads_and_plain_jax_runs_it():
    """It is Embedding(3, 2) holding 0 to 5, summed over the last dimension, for any number of ids."""
    extras = {}
    assert load(KEPT, extra_files=extras).module()(clorch.tensor([2, 0, 1, 1])).tolist() == [9, 1, 5, 5]
    save(export(function(lambda self, x: x[x]), (clorch.tensor([0]),)), file := io.BytesIO())
    assert str(ROOT).encode() not in file.getvalue()
    assert extras == {"note": "é"}
    recipe = re.search(r"(?s)```py\n(import json.*?)```", (ROOT / "docs/exporting.md").read_text())[1]
    recipe = recipe.replace('"model.pt2"', repr(str(KEPT)))
    script = f"import numpy, sys; x = numpy.array([2, 0])\n{recipe}\nprint(outputs[0], 'clorch' in sys.modules)"
    assert run_python("-c", script).stdout == "[9. 1.] False\n"


def rewritten(changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(KEPT) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name, lambda data: data)(old.read(name)))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: KEPT.read_bytes()[:-30], "damaged"),
        (lambda: b"", "damaged"),
        (lambda: rewritten({"state/0": lambda data: data[:-4]}), "damaged"),
        (lambda: rewritten({"program.jax": lambda data: data[:99]}), "damaged"),
        (lambda: rewritten({"manifest.json": lambda data: json.dumps(json.loads(data) | {"version": 2})}), "version 2"),
        (lambda: rewritten({"manifest.json": lambda data: data.ljust(65 << 20)}), "may have"),
        (lambda: rewritten({}, zipfile.ZIP_DEFLATED), "compressed"),
    ],
)
def test_a_bad_file_is_refused(data, message):
    with pytest.raises(RuntimeError, match=message):
        load(io.BytesIO(data()))


@pytest.mark.long
def test_pytorchs_file_is_refused_by_name(tmp_path):
    torch.export.save(torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),)), tmp_path / "theirs.pt2")
    with pytest.raises(RuntimeError, match=r"theirs\.pt2 is a \.pt2 archive from PyTorch"):
        load(tmp_path / "theirs.pt2")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(b"old")
    program = load(KEPT)
    program._tensors[0] = clorch.empty(3, 2, device="meta")
    with pytest.raises((RuntimeError, NotImplementedError)):
        save(program, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]

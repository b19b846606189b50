"""`clorch.explain()` names the lines that cut segments, and why programs were compiled."""

import sys

import pytest

import clorch as torch
from clorch._runtime.observe import history
from tests.training import Trainer


def next_line():
    return sys._getframe(1).f_lineno + 1


@pytest.fixture(autouse=True)
def clean_slate():
    torch.kernel_cache.clear()
    torch.explain(reset=True)


def test_each_cut_is_put_down_to_its_line():
    trainer = Trainer()
    for _ in range(2):
        loss, read = trainer.loss(), next_line()
        loss.item()
        trainer.update(loss)
    found = {site.cause: site for site in torch.explain(reset=True).sites}
    reading, stepping = found["a value was needed"], found["a training step ended"]
    assert (reading.file, reading.line, reading.cuts, reading.programs) == (__file__, read, 2, 0)
    assert (stepping.cuts, stepping.compiled_runs) == (2, 0)
    assert "loss.item()" in str(reading)
    assert "optimizer.step()" in str(stepping)
    assert not torch.explain().sites


def test_a_recompilation_has_its_reason():
    weight = torch.ones((), requires_grad=True)
    batches = [torch.tensor([[1.0] * length]) for length in (2, 2, 3)]
    with torch.executor("hot"):
        for batch in batches:
            (batch * weight).sum().item()
    site = max(torch.explain().sites, key=lambda site: site.cuts)
    assert site.reasons == {"the first program": 1, "an input changed from float32 [1, 2] to float32 [1, 3]": 1}
    assert (site.cuts, site.compiled_runs, site.programs) == (3, 3, 2)
    assert site.compile_seconds > 0


def test_one_warning_when_compiling_dominates(monkeypatch, compiles_repeats):
    monkeypatch.setattr(history, "_has_warned", False)
    monkeypatch.setattr(history, "_WARNING_SECONDS", 0)
    monkeypatch.setattr(history, "_WARNING_PROGRAMS", 2)
    monkeypatch.setattr(history, "_started", float("inf"))
    weight = torch.ones((), requires_grad=True)
    scaled = torch.compile(lambda x: (x * weight).sum())
    with pytest.warns(RuntimeWarning, match="explain") as caught:
        for length in range(1, 5):
            scaled(torch.ones(length)).item()
    assert [warning.filename for warning in caught] == [__file__]

"""Whole training scripts, unedited, give PyTorch's numbers."""

import json

import pytest

from tests.processes import ROOT, run_clorch, run_python

WORKLOADS = ROOT / "benchmarks/workloads"


def long(name):
    return pytest.param(name, marks=pytest.mark.long)


def values(finished):
    return json.loads(finished.stdout.splitlines()[-1])["values"]


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt-small", *map(long, ["resnet", "lstm", "gpt-deep", "gpt-long"])])
def test_training_gives_pytorchs_first_five_losses(name):
    arguments = (WORKLOADS / "train.py", name, "--steps", 5)
    assert values(run_clorch(*arguments)) == pytest.approx(values(run_python(*arguments)), abs=2e-3)


@pytest.mark.parametrize(
    "name",
    [
        "policy",
        "loader",
        *map(long, ["generate", "ragged", "cached", "sampling", "cells", "accumulate", "experts", "rows"]),
    ],
)
def test_irregular_program_gives_pytorchs_values(name):
    arguments = (WORKLOADS / "irregular.py", name)
    assert values(run_clorch(*arguments)) == pytest.approx(values(run_python(*arguments)), abs=1e-4)

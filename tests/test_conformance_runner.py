"""The conformance runner passes right ops, and catches a planted fault of each kind."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest

import clorch
from clorch._runtime.execute import policy
from conformance import cache, cli, comparison, known, pool, portable, referee, replay, report, runner
from conformance.plan import Options
from conformance.records import Trial
from conformance.referee import Ruling
from conformance.snapshots import Snapshot
from conformance.suites import SUITES
from tests.planting import entry, failing, plant, private_recordings  # noqa: F401

SMALL = ["--dtypes", "float32", "--samples", "3", "--executor", "cold"]
FORWARD = Trial("forward", "function")


@pytest.fixture(autouse=True)
def known_file(tmp_path, monkeypatch):
    monkeypatch.setattr(known, "FOLDER", tmp_path)
    return tmp_path / "family.toml"


def off_by_a_little(exp, x, **out):
    return exp(x, **out).add_(1e-3) if out else exp(x) + 1e-3


def wrong_gradient(exp, x, **out):
    return exp(x, **out) if out else exp(x) + (x - x.detach()) * 0.01


def wrong_curvature(exp, x, **out):
    return exp(x, **out) if out else exp(x) + (x - x.detach()) * (x - x.detach())


def spoils_input(exp, x, **out):
    result = exp(x.clone(), **out)
    x.detach().zero_()
    return result


def wrong_exception(t, x):
    if x.ndim > 2:
        raise ValueError("too many dimensions")
    return t(x)


@pytest.mark.parametrize("name", ["exp", "t", "T", "view", "where", "max.reduction_with_dim", "randn", "empty"])
def test_right_ops_pass(name):
    assert failing(name, executors=("cold", "hot") if name == "exp" else ("cold",)) == set()


@pytest.mark.parametrize(
    ("name", "path", "fault", "checks"),
    [
        ("exp", "exp", off_by_a_little, {"values", "out", "noncontiguous"}),
        ("exp", "exp", wrong_gradient, {"gradients", "second"}),
        ("exp", "exp", wrong_curvature, {"second"}),
        ("exp", "exp", spoils_input, {"aliasing"}),
        ("mul", "mul", lambda mul, x, y, **out: mul(x, y, **out).contiguous(), {"strides"}),
        ("exp", "exp", lambda exp, x, **out: exp(x), {"out"}),
        ("exp", "exp", lambda exp, x, **out: exp(x, **out).clone(), {"out"}),
        ("exp", "exp", lambda exp, x, **out: exp(x if x.is_contiguous() else -x, **out), {"noncontiguous"}),
        ("exp", "Tensor.exp", lambda exp, x: x.neg(), {"method"}),
        ("exp", "Tensor.exp_", lambda exp_, x: x.exp(), {"inplace"}),
        ("exp", "Tensor.exp_", lambda exp_, x: exp_(x).clone(), {"inplace"}),
        ("abs", "absolute", lambda absolute, x: -x, {"synonyms"}),
        ("t", "t", wrong_exception, {"errors"}),
        ("t", "t", lambda t, x: x if x.ndim > 2 else t(x), {"errors"}),
    ],
)
def test_a_fault_fails_its_own_checks_and_no_others(monkeypatch, name, path, fault, checks):
    plant(monkeypatch, path, fault)
    assert failing(name) == checks


@pytest.mark.parametrize(
    ("name", "path", "fault", "check"),
    [
        ("exp", "exp", lambda exp, x, **out: exp(x)[None], "shapes"),
        ("exp", "exp", lambda exp, x, **out: exp(x).detach(), "gradients"),
        ("exp", "exp", lambda exp, x, **out: 1 / 0, "values"),
        ("exp", "exp", lambda exp, x, **out: exp(x).double(), "dtypes"),
        ("t", "t", lambda t, x: t(x).clone(), "aliasing"),
        ("clone", "clone", lambda clone, x, **options: x, "aliasing"),
        ("max.reduction_with_dim", "max", lambda max, *args, **kwargs: tuple(max(*args, **kwargs)), "shapes"),
        ("empty", "empty", lambda empty, *args, **kwargs: empty(*args, **kwargs).double(), "dtypes"),
        # These two entries reach the op through a lambda that names `torch`.
        ("where", "where", lambda where, mask, x, y, **out: where(mask, y, x, **out), "values"),
        ("randn", "randn", lambda randn, *args, **kwargs: [randn(*args, **kwargs) for _ in "12"][1], "values"),
    ],
)
def test_a_fault_is_caught(monkeypatch, name, path, fault, check):
    plant(monkeypatch, path, fault)
    assert check in failing(name)


def rounding_only(name, dtype, check):
    """Whether the referee puts a check's failures down to rounding. The check must fail."""
    (cell,) = replay.run_entry(entry(name), Options((check,), (dtype,), ("cold",), samples=8))
    assert cell.failed
    return cell.first_failure.ruling < Ruling.FAULT


def in_double(op, x, *args, **kwargs):
    return op(x.double(), *args, **kwargs).to(x.dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (lambda tanh, x: tanh(x) * 1.05, "values"),
        (lambda tanh, x: x / (1 + x.abs()), "values"),
        (lambda tanh, x: tanh(x) + (x - x.detach()) * 0.05, "gradients"),
        (lambda tanh, x: tanh(x) + (x - x.detach()) * (x - x.detach()) * 0.05, "second"),
        (lambda tanh, x: tanh(x) * float("nan"), "values"),
    ],
)
def test_a_wrong_formula_is_not_rounding(monkeypatch, dtype, fault, check):
    plant(monkeypatch, "tanh", fault)
    assert not rounding_only("tanh", dtype, check)


def test_a_wrong_formula_is_not_rounding_where_pytorch_rounds_badly(monkeypatch):
    plant(monkeypatch, "softmax", in_double)
    assert rounding_only("softmax", "bfloat16", "gradients")
    plant(monkeypatch, "softmax", lambda softmax, x, *args: softmax(x + (x - x.detach()) * 0.2, *args))
    assert not rounding_only("softmax", "bfloat16", "gradients")


def test_other_random_numbers_are_not_rounding(monkeypatch):
    plant(monkeypatch, "randn_like", lambda randn_like, x, **options: -randn_like(x, **options))
    assert not rounding_only("randn_like", "float32", "values")


def test_the_referee_starts_from_the_rounded_inputs_and_weights():
    recording, trial = cache.recording(entry("neg"), "bfloat16", 0, 1), Trial("gradients", "function")
    (exact,) = referee.in_double_precision(recording, "bfloat16", 0, 0, trial)["gradient"]
    assert exact.dtype == "float64"
    assert np.array_equal(exact.values, recording.cases[0].expected[trial]["gradient"][0].values)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([1.25, 2.25], [1.5, 2.0], Ruling.ACCURATE),
        ([1.25, 2.250001], [1.5, 2.0], Ruling.ROUNDING),
        ([1.0, 2.000001], [1.0, 2.0], Ruling.ROUNDING),
        ([1.0, 2.19], [1.1, 2.0], Ruling.ROUNDING),
        ([1.0, 2.21], [1.1, 2.0], Ruling.FAULT),
        ([1.0, 2.0], [np.inf, 2.0], Ruling.ACCURATE),
        ([np.inf, 2.15], [np.inf, 1.9], Ruling.ROUNDING),
        ([1.0, 3.0], [np.inf, 2.0], Ruling.FAULT),
        ([np.nan, 2.0], [1.1, 2.0], Ruling.FAULT),
        ([1, 2], [2, 2], Ruling.ACCURATE),
        ([1, 3], [3, 3], Ruling.FAULT),
    ],
)
def test_the_referee_allows_pytorchs_summed_error_then_twice_its_largest(ours, theirs, expected):
    assert referee.ruling(np.array(ours), np.array(theirs), np.array([1, 2]), 1e-6, 0) is expected


def test_an_entry_counts_under_its_worst_ruling():
    def judged(*rulings):
        cells = [replay.Cell("values", first_failure=replay.Failure(0, "", "", each)) for each in rulings]
        return known.judge("", [replay.Cell("values"), *cells], [], whole_run=True)

    results = {
        entry("exp"): judged(),
        entry("sin"): judged(Ruling.ACCURATE),
        entry("cos"): judged(Ruling.ACCURATE, Ruling.ROUNDING),
        entry("tan"): judged(Ruling.ACCURATE, Ruling.FAULT),
    }
    assert report.totals(SUITES["op_db"], results, Options())["values"] == (1, 2, 3, 4)


def test_rounding_fails_in_the_totals_but_does_not_fail_the_run(monkeypatch, tmp_path):
    only = [entry("softmax")]
    monkeypatch.setattr(cache, "entries", lambda: only)
    plant(monkeypatch, "softmax", in_double)
    page = tmp_path / "parity.md"
    command = "--dtypes float32,bfloat16 --checks values,gradients --executor cold --jobs 0 --fresh --table"
    assert cli.main([*command.split(), str(page)]) == 0
    text = page.read_text()
    assert "| gradients | 0 | 1 | 1 | 1 |" in text and "| `softmax` | bfloat16: gradients |" in text
    assert "| values and gradients in bfloat16 | 0 | 1 | 1 | 1 |" in text
    assert "| values and gradients in float32 | 1 | 1 | 1 | 1 |" in text


def test_the_headline_counts_every_entry_and_the_samples_that_ran(monkeypatch, capsys, tmp_path):
    two = [entry("mul"), entry("nn.functional.batch_norm.without_cudnn")]
    monkeypatch.setattr(cache, "entries", lambda: two)
    page = tmp_path / "parity.md"
    command = "--dtypes float32 --checks values,gradients --samples 3 --hot-samples 1 --jobs 0 --fresh --table"
    assert cli.main([*command.split(), str(page)]) == 0
    text = page.read_text()
    assert "Of the 2 entries, **1** have values and gradients" in text
    assert "| values and gradients | 1 | 1 | 1 | 2 |" in text
    assert f"cannot run 1 of the entries on a CPU, and those count as failures: `{two[1].name}`" in text
    assert all("Samples run: 3 cold and 1 compiled" in each for each in (text, capsys.readouterr().out))


def test_the_hot_executor_can_run_fewer_samples():
    cells = replay.run_entry(entry("mul"), Options(("values",), ("float64",), hot_samples=2))
    total = cache.recording(entry("mul"), "float64", 0, None).total
    assert [(cell.executor, cell.samples, cell.complete) for cell in cells] == [
        ("cold", total, True),
        ("hot", 2, False),
    ]


def test_each_executor_is_run(monkeypatch):
    plant(monkeypatch, "exp", lambda exp, x: exp(x) + (policy.executor == "hot"))
    assert failing("exp", checks=("values",)) == set()
    assert failing("exp", checks=("values",), executors=("hot",)) == {"values"}


def test_a_program_that_fails_late_spoils_nothing_else(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("clorch._runtime.execute.hot.prepare", lambda program: 1 / 0)
        assert failing("exp", checks=("values",), executors=("hot",)) == {"values"}
        assert failing("exp") == set()


def test_samples_keep_their_geometry_and_shared_storage():
    import torch

    from conformance.freezing import Freezer

    base = torch.arange(12.0).bfloat16()
    window = base[2:8].view(2, 3).T.requires_grad_()
    extras = {"size": torch.Size([2]), "rest": [torch.int64, torch.device("cpu"), torch.channels_last]}
    frozen = Freezer()((base, window, slice(torch.tensor(1), None), extras))
    whole, view, part, rest = portable.Builder(clorch, "cpu", grad=True)(frozen)
    assert (view.stride(), view.storage_offset(), view.dtype) == ((1, 3), 2, clorch.bfloat16)
    assert view.requires_grad and view.is_leaf and not whole.requires_grad
    whole.add_(1)
    assert view.tolist() == (window + 1).tolist()
    assert isinstance(part.start, clorch.Tensor) and isinstance(rest["size"], clorch.Size)
    assert rest["rest"] == [clorch.int64, clorch.device("cpu"), clorch.channels_last]


def differences_after(name, change, trial=FORWARD, key="result"):
    """The checks that fail when PyTorch's own answer is changed in place by `change(*arrays)`."""
    recording, found = cache.recording(entry(name), "float32", 0, 12), set()
    for case in (case for case in recording.cases if trial in case.expected):

        def copied(leaf):
            return dataclasses.replace(leaf, values=leaf.values.copy()) if isinstance(leaf, Snapshot) else leaf

        ours = portable.mapped(copied, case.expected[trial])
        change(*(snapshot.values for snapshot in portable.leaves(ours[key], Snapshot)))
        found |= {each.check for each in comparison.differences(recording, case, trial, ours, same_stream=False)}
    return found


def negate(*positions):
    def change(*arrays):
        for position in positions:
            arrays[position][...] *= -1

    return change


@pytest.mark.parametrize(
    ("name", "free", "fixed"),
    [
        ("linalg.svd", (0, 2), (0,)),
        ("svd", (0, 2), (2,)),
        ("linalg.qr", (0, 1), (1,)),
        ("linalg.eigh", (1,), (0,)),
        ("linalg.eig", (1,), (0,)),
        ("linalg.lu", (), (1, 2)),
        ("linalg.lu_factor", (), (0,)),
        ("sort", (), (1,)),
        ("topk", (), (0,)),
    ],
)
def test_a_result_that_is_not_unique_is_judged_by_what_it_must_satisfy(name, free, fixed):
    assert differences_after(name, negate(*free)) == set()
    assert differences_after(name, negate(*fixed)) == {"values"}


def test_ties_may_come_in_any_order_unless_the_sort_is_stable():
    from conformance.invariants import TIES

    source = np.array([2.0, 1.0, 2.0])

    def same(indices, **options):
        ours, theirs = (TIES["argsort"]([np.array(each)], source, **options) for each in (indices, [1, 0, 2]))
        return all(np.array_equal(ours[fact], theirs[fact]) for fact in theirs)

    assert same([1, 2, 0])
    assert not same([1, 2, 0], stable=True)
    assert not same([1, 0, 0])


def test_without_a_shared_stream_draws_are_judged_by_distribution():
    def redraw(scale):
        return lambda draws: np.copyto(draws, scale * np.random.default_rng(0).standard_normal(draws.shape))

    draws = Trial("draws", "function")
    assert differences_after("randn", redraw(1), draws, "draws") == set()
    assert differences_after("randn", redraw(1.5), draws, "draws") == {"values"}


def test_a_failure_is_printed_with_a_command_that_repeats_it(monkeypatch, capsys):
    plant(monkeypatch, "Tensor.exp", lambda exp, x: 1 / 0)
    assert cli.main(["ex[p]", *SMALL, "--fresh", "--seed", "3"]) == 1
    heading, message, command = capsys.readouterr().out.splitlines()[:3]
    assert heading.startswith("FAIL exp [method | float32 | cold | cpu]")
    assert cli.main([*shlex.split(command)[3:], "--fresh"]) == 1
    repeated = capsys.readouterr().out
    assert message in repeated and "<float32 shape=" in repeated and "Traceback" in repeated


def test_known_differences_are_strict_and_count_as_failures(monkeypatch, capsys, known_file, tmp_path):
    known_file.write_text('[[difference]]\nentries = ["exp"]\nchecks = ["method"]\nreason = "Planted."\n')
    command = ["exp", "--dtypes", "float32", "--executor", "cold", "--fresh"]
    assert cli.main(command) == 1
    assert "passed, but family.toml lists it" in capsys.readouterr().out
    assert cli.main([*command, "--quick"]) == 0
    plant(monkeypatch, "Tensor.exp", lambda exp, x: x.neg())
    assert cli.main([*command, "--json", str(tmp_path / "out.json")]) == 0
    totals = json.loads((tmp_path / "out.json").read_text())["totals"]["op_db"]
    assert (
        totals["method"]
        == totals["every check"]
        == {"passed": 0, "passed_or_accurate": 0, "passed_or_rounding": 0, "of": 1}
    )
    assert totals["values"] == {"passed": 1, "passed_or_accurate": 1, "passed_or_rounding": 1, "of": 1}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('entries = ["exp"]\nchecks = ["out"]\nreason = " "', "needs a reason"),
        ('entries = ["expo"]\nchecks = ["out"]\nreason = "r"', "unknown entries"),
        ('entries = "exp"\nchecks = ["out"]\nreason = "r"', "must be a list"),
        ('entries = ["exp"]\nchecks = ["out"]\nreason = "r"\ndtype = ["bool"]', "dtype"),
    ],
)
def test_a_malformed_known_difference_is_refused(known_file, text, complaint):
    known_file.write_text("[[difference]]\n" + text)
    with pytest.raises(ValueError, match=f"family.toml.*{complaint}"):
        known.load(known_file.parent, ["exp"])


def test_the_known_differences_in_the_repository_are_well_formed():
    assert known.load(cache.HERE / "known", [each.name for each in cache.entries()])


def test_a_missing_op_fails_in_every_total_and_in_the_table(monkeypatch, capsys, tmp_path):
    two = [entry("exp"), entry("sqrt")]
    monkeypatch.setattr(cache, "entries", lambda: two)
    monkeypatch.delattr(clorch, "sqrt")
    assert cli.main(["--missing"]) == 0
    assert capsys.readouterr().out == "sqrt\n"
    page = tmp_path / "parity.md"
    page.write_text("# Title\n\nProse.\n")
    for _ in range(2):
        assert cli.main([*SMALL, "--dtypes", "float64", "--jobs", "0", "--fresh", "--table", str(page)]) == 1
    text = page.read_text()
    assert text.startswith("# Title\n\nProse.\n") and text.count("| `sqrt` | missing |") == 1
    assert all(f"| {check} | 1 | 1 | 1 | 2 |" in text for check in two[0].checks)


def test_a_run_resumes_until_the_source_changes(monkeypatch):
    command = ["sqrt", *SMALL]
    assert cli.main(command) == 0
    plant(monkeypatch, "sqrt", off_by_a_little)
    assert cli.main(command) == 0
    monkeypatch.setattr(runner, "source_hash", lambda: "edited")
    assert cli.main(command) == 1


def test_a_cached_run_does_not_import_pytorch():
    command = ["where", *SMALL, "--fresh"]
    assert cli.main(command) == 0
    program = f"import sys; from conformance.cli import main; sys.exit(main({command}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=cache.HERE.parent, check=True, capture_output=True)


def test_a_lost_entry_fails_as_a_crash_and_is_tried_again(monkeypatch, capsys):
    command = ["exp", *SMALL, "--jobs", "1", "--fresh"]
    monkeypatch.setattr(pool, "run", lambda function, tasks, *limits: [(task, pool.Lost("died")) for task in tasks])
    assert cli.main(command) == 1
    assert "FAIL exp: died" in (printed := capsys.readouterr().out) and "values 0/1" in printed
    assert cli.main(["exp", *SMALL]) == 0


def misbehave(task):
    if task == "crash":
        os._exit(3)
    time.sleep(600 if task == "hang" else 0)
    return task.upper()


def test_workers_outlive_a_crash_and_a_hang(monkeypatch):
    def begin(worker, task, timeout, begin=pool._Worker.begin):
        begin(worker, task, timeout if task == "hang" else 600)  # A busy machine must not make the others late.

    monkeypatch.setattr(pool._Worker, "begin", begin)
    assert dict(pool.run(misbehave, ["crash", "hang", "fine"], jobs=1, timeout=0.1)) == {
        "crash": pool.Lost("the process died with exit code 3"),
        "hang": pool.Lost("no result after 0.1 s"),
        "fine": "FINE",
    }

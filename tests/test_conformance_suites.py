"""The suites of layers, optimizers, schedulers and names each catch a planted fault of every kind."""

import pytest

import clorch
from clorch._core.support.refusals import refusal
from conformance import cache, cli, known, replay, report
from conformance.plan import Options
from conformance.records import Trial
from conformance.referee import Ruling
from conformance.suites import SUITES
from tests.planting import entry, failing, plant, private_recordings  # noqa: F401


def then(change):
    """A fault in which `change(self)` follows the method."""

    def fault(method, self, *args, **kwargs):
        result = method(self, *args, **kwargs)
        with clorch.no_grad():
            change(self)
        return result

    return fault


def wrong_weight_gradient(forward, layer, input):
    return forward(layer, input) + (layer.weight - layer.weight.detach()).sum()


def always_training(forward, layer, input):
    return forward(layer.train(), input)


def never_fails(forward, layer, input):
    try:
        return forward(layer, input)
    except ValueError:
        return input


@pytest.mark.parametrize(
    ("name", "method", "fault", "checks"),
    [
        ("nn.Linear", "forward", lambda forward, layer, input: forward(layer, input) + 1e-3, {"outputs", "modes"}),
        ("nn.Linear", "forward", wrong_weight_gradient, {"gradients", "modes"}),
        ("nn.Linear", "__init__", then(lambda layer: layer.weight.neg_()), {"initial"}),
        ("nn.Linear", "__init__", then(lambda layer: clorch.rand(1)), {"initial"}),
        ("nn.Linear", "forward", then(lambda layer: clorch.rand(1)), {"modes"}),
        ("nn.Linear", "extra_repr", lambda extra_repr, layer: "", {"repr"}),
        (
            "nn.Linear",
            "__init__",
            then(lambda layer: layer.register_buffer("a", clorch.ones(1), False)),
            {"state_dict"},
        ),
        ("nn.BatchNorm1d", "forward", always_training, {"modes"}),
        ("nn.BatchNorm1d", "forward", never_fails, {"errors"}),
    ],
)
def test_a_fault_in_a_layer_fails_its_own_checks(monkeypatch, name, method, fault, checks):
    assert failing(name) == set()
    plant(monkeypatch, f"{name}.{method}", fault)
    assert failing(name) == checks


def test_a_parameter_that_starts_at_zero_must_still_be_used(monkeypatch):
    def without_bias(forward, layer, input):
        return forward(layer, input) - (0 if layer.bias is None else layer.bias.detach())

    plant(monkeypatch, "nn.LayerNorm.forward", without_bias)
    assert "outputs" in failing("nn.LayerNorm", samples=None)


def test_an_error_from_the_constructor_does_not_pass_for_one_from_the_call(monkeypatch):
    plant(monkeypatch, "nn.BatchNorm1d.__init__", lambda *args, **kwargs: int("not a number"))
    assert failing("nn.BatchNorm1d", checks=("errors",)) == {"errors"}


def test_the_referee_repeats_a_layer_in_double_precision():
    from conformance.referee import in_double_precision

    recording, trial = cache.recording(entry("nn.Linear"), "float32", 0, 1), Trial("training", "function")
    exact, narrow = in_double_precision(recording, "float32", 0, 0, trial), recording.cases[0].expected[trial]
    assert exact["outputs"].dtype == "float64"
    assert exact["outputs"].values == pytest.approx(narrow["outputs"].values, abs=1e-6)


def test_bfloat16_has_only_a_total_of_its_own():
    failure = replay.Failure(0, "", "", Ruling.FAULT)
    cells = [replay.Cell("outputs", "float32"), replay.Cell("outputs", "bfloat16", first_failure=failure)]
    results = {entry("nn.GroupNorm"): known.judge("", cells, [], whole_run=True)}
    totals = report.totals(SUITES["module_db"], results, Options())
    headline = "outputs, gradients, initial and modes in"
    assert (totals[f"{headline} float32 and float64"].passed, totals[f"{headline} bfloat16"].passed) == (1, 0)


def each_state(change):
    return then(lambda optimizer: [change(state) for state in optimizer.state.values()])


@pytest.mark.parametrize(
    ("method", "fault", "checks"),
    [
        ("step", then(lambda optimizer: optimizer.param_groups[0]["params"][0].add_(1e-5)), {"parameters"}),
        ("step", each_state(lambda state: state.update(extra=1)), {"state"}),
        ("step", each_state(lambda state: state["exp_avg_sq"].add_(1e-3)), {"parameters", "state"}),
        ("__init__", then(lambda optimizer: optimizer.param_groups[0].update(extra=1)), {"param_groups"}),
        ("load_state_dict", lambda load_state_dict, optimizer, state: None, {"resume"}),
    ],
)
def test_a_fault_in_an_optimizer_is_caught(monkeypatch, method, fault, checks):
    assert failing("optim.Adam", checks=tuple(checks), samples=1) == set()
    plant(monkeypatch, f"optim.Adam.{method}", fault)
    assert failing("optim.Adam", checks=tuple(checks), samples=1) == checks


def test_a_warning_that_pytorch_gives_is_required(monkeypatch):
    assert failing("optim.SGD", checks=("errors",), samples=None) == set()
    monkeypatch.setattr("warnings.warn", lambda *args, **kwargs: None)
    assert failing("optim.SGD", checks=("errors",), samples=None) == {"errors"}


def nudge(key):
    def change(scheduler):
        scheduler.optimizer.param_groups[0][key] *= 1 + 1e-10

    return then(change)


@pytest.mark.parametrize(
    ("method", "fault", "check"),
    [
        ("step", nudge("lr"), "rates"),
        ("step", nudge("max_momentum"), "param_groups"),
        ("state_dict", lambda state_dict, scheduler: state_dict(scheduler) | {"extra": 1}, "state_dict"),
        ("load_state_dict", lambda load_state_dict, scheduler, state: None, "resume"),
    ],
)
def test_a_fault_in_a_scheduler_is_caught(monkeypatch, method, fault, check):
    name, options = "optim.lr_scheduler.OneCycleLR", {"checks": (check,), "dtypes": ("float64",), "samples": 1}
    assert failing(name, **options) == set()
    plant(monkeypatch, f"{name}.{method}", fault)
    assert failing(name, **options) == {check}


@pytest.mark.parametrize(
    ("function", "checks"),
    [
        (lambda input, p=0.5, training=True, inplace=False: None, set()),
        (lambda x, p=0.5, training=True, inplace=False: None, {"signature"}),
        (lambda input, p=0.4, training=True, inplace=False: None, {"signature"}),
        (lambda input, p=0.5, training=1, inplace=False: None, {"signature"}),
        (lambda input, p=0.5, inplace=False, training=True: None, {"signature"}),
        (lambda input, p=0.5, training=True, *, inplace=False: None, {"signature"}),
        (None, {"documented", "existence", "signature"}),
        (refusal("dropout", "it is not there"), {"missing"}),
    ],
)
def test_a_signature_must_have_the_same_names_kinds_order_and_defaults(monkeypatch, function, checks):
    monkeypatch.setattr(clorch.nn.functional, "dropout", function)
    assert failing("names.nn.functional.dropout") == checks


@pytest.mark.parametrize("method", [None, lambda self, seed: None])
def test_a_class_must_have_the_same_methods(monkeypatch, method):
    assert failing("names.nn.Linear") == set()
    monkeypatch.delattr(clorch.nn.Linear, "reset_parameters")
    if method:
        monkeypatch.setattr(clorch.nn.Linear, "reset_parameters", method, raising=False)
    assert failing("names.nn.Linear") == {"methods"}


def test_public_names_are_pytorchs_own_and_not_its_imports():
    found = {each.name.removeprefix("names.") for each in cache.entries() if each.suite == "names"}
    assert {"nn.functional.conv2d", "nn.functional.gelu", "nn.functional.max_pool2d", "linalg.LinAlgError"} <= found
    assert not {f"nn.functional.{name}" for name in ("math", "Optional", "Tensor", "has_torch_function")} & found


def test_a_documented_name_has_a_docstring_or_is_cited_in_one():
    documented = {each.path for each in cache.entries() if "documented" in each.checks}
    assert {"unique", "Tensor.add_", "nn.Linear", "amp.autocast", "float32", "quantize_per_tensor"} <= documented
    assert not {"parse_ir", "int3", "cudnn_convolution", "nn", "distributions.Normal"} & documented


def test_no_two_entries_share_a_name_or_a_file():
    assert len({cache.file_name(each.name).lower() for each in cache.entries()}) == len(cache.entries())


def test_each_suite_has_its_own_part_of_the_page(monkeypatch, tmp_path):
    three = [entry("exp"), entry("names.nn.Linear"), entry("names.optim.SGD")]
    monkeypatch.setattr(cache, "entries", lambda: three)
    monkeypatch.setattr(known, "FOLDER", tmp_path)
    page = tmp_path / "parity.md"
    command = ["--samples", "1", "--dtypes", "float32", "--jobs", "0", "--fresh", "--table", str(page)]
    assert cli.main(command) == 0
    ops, names = page.read_text().split("## Public names")
    assert "| values | 1 | 1 | 1 | 1 |" in ops and "| every check in optim | 1 | 1 | 1 | 1 |" in names
    monkeypatch.delattr(clorch, "exp")
    monkeypatch.setattr(clorch.optim, "SGD", clorch.optim.Adam)
    assert cli.main([*command, "--suite", "names"]) == 1
    same_ops, names = page.read_text().split("## Public names")
    assert same_ops == ops and "| every check in optim | 0 | 0 | 0 | 1 |" in names

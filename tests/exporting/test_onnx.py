"""The arguments of `torch.onnx.export`, its files and its errors."""

import inspect
import io
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import clorch
from clorch import nn
from clorch.onnx import TrainingMode, _program, export
from clorch.onnx.errors import OnnxExporterWarning, UnsupportedOperatorError
from tests.exporting.test_onnx_ops import checked, function
from tests.oracle import sample
from tests.processes import ROOT, run_clorch

X = sample(clorch, 2, 3, 20)


def network():
    return nn.Sequential(nn.BatchNorm1d(3), nn.Linear(20, 30), nn.Dropout(), nn.LayerNorm(30), nn.GELU())


def assert_runs_as(source, model, x=X, **more):
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    (result,) = session.run(None, {session.get_inputs()[0].name: x.numpy(), **more})
    np.testing.assert_allclose(result, model.eval()(x).detach().numpy(), atol=1e-5)


def described(ports):
    return {port.name: [n.dim_param or n.dim_value for n in port.type.tensor_type.shape.dim] for port in ports}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_signature_is_pytorchs():
    ours, theirs = (inspect.signature(each).parameters.values() for each in (export, torch.onnx.export))
    summary = lambda each: (each.name, each.kind, getattr(each.default, "name", each.default))  # noqa: E731
    assert [*map(summary, ours)] == [*map(summary, theirs)]


def test_it_exports_in_eval_mode_and_leaves_the_module_alone(tmp_path):
    model, seen = network(), set()
    model[0].eval()
    model.register_forward_hook(lambda part, *_: seen.add((part.training, clorch.onnx.is_in_onnx_export())))
    program = export(model, X, tmp_path / "m.onnx", verify=True)
    assert checked(program) == ["BatchNormalization", "MatMul", "Add", "LayerNormalization", "Gelu"]
    assert seen == {(False, True)} and not clorch.onnx.is_in_onnx_export()
    assert [part.training for part in model] == [False, True, True, True, True]
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_runs_as(tmp_path / "m.onnx", model)


def test_training_mode():
    with pytest.warns(OnnxExporterWarning, match="changes 0.running_mean"):
        program = export(network().eval(), X, training=TrainingMode.TRAINING)
    assert "RandomUniformLike" in checked(program)


def test_names_and_dynamic_axes():
    class Pair(nn.Module):
        def forward(self, first, rest, *, scale, unused):
            return {"sum": first.sum(1) * scale, "none": None, "joined": clorch.cat([first, rest["a"]]), "same": first}

    axes = {"x": {0: "n"}, "rest_a": {0: "n"}, "total": [0]}
    arguments = clorch.ones(2, 3), {"a": clorch.ones(4, 3)}, {"scale": 2, "unused": clorch.ones(1)}
    options = {"input_names": ["x"], "output_names": ["total"], "dynamic_axes": axes, "dynamo": False}
    file = io.BytesIO()
    assert export(Pair(), arguments, file, **options) is None
    onnx.checker.check_model(model := onnx.load_from_string(file.getvalue()), full_check=True)
    assert described(model.graph.input) == {"x": ["n", 3], "rest_a": ["n", 3], "unused": [1]}
    assert described(model.graph.output) == {"total": ["total_dim_0"], "output_1": ["n_4 + n", 3], "output_2": ["n", 3]}


def test_a_size_that_follows_another():
    halves = function(lambda x: x.view(2, -1).sum(0) + clorch.arange(len(x) // 2))
    program = export(halves, (clorch.ones(8),), dynamic_shapes=({0: 2 * clorch.export.Dim("half")},))
    assert described(program.model_proto.graph.input) == {"x": ["2*half"]}
    assert program(clorch.ones(6))[0].tolist() == [2, 3, 4]


def test_weights_as_inputs(tmp_path):
    model, other = network(), network()
    weights = {name: each.numpy() for name, each in other.state_dict().items() if each.ndim}
    export(model, X, tmp_path / "bare.onnx", export_params=False)
    assert_runs_as(tmp_path / "bare.onnx", other, **weights)
    export(model, X, tmp_path / "both.onnx", keep_initializers_as_inputs=True, external_data=False)
    assert_runs_as(tmp_path / "both.onnx", model)
    assert_runs_as(tmp_path / "both.onnx", other, **weights)
    assert names_in(tmp_path) == ["bare.onnx", "both.onnx"]


def test_a_program_keeps_the_weights_that_it_was_made_with():
    model = nn.Linear(20, 2)
    program, before = export(model, X), model(X).detach()
    nn.init.zeros_(model.weight)
    clorch.testing.assert_close(program(X)[0], before)


def test_weights_that_are_too_large_for_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(_program, "_MOST_INLINE_BYTES", 1000)
    export(model := network(), X, tmp_path / "m.onnx", dynamo=False)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_runs_as(tmp_path / "m.onnx", model)
    with pytest.raises(ValueError, match="Give a path"):
        export(model, X, io.BytesIO())


@pytest.mark.long
def test_weights_past_two_gigabytes(tmp_path):
    table = clorch.zeros(540_000, 1024)
    table[-1] = 3
    model = nn.Embedding.from_pretrained(table)
    export(model, (last := clorch.tensor([0, 539_999]),), tmp_path / "m.onnx", external_data=False)
    assert (tmp_path / "m.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(tmp_path / "m.onnx")
    assert_runs_as(tmp_path / "m.onnx", model, last)
    (tmp_path / "m.onnx.data").unlink()


@pytest.mark.parametrize("forward", [lambda x: clorch.fft.rfft(x).abs(), lambda x: x.lgamma(), lambda x: x.long() & 1])
def test_an_op_with_no_form_names_its_line_and_leaves_the_old_file(forward, tmp_path):
    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(UnsupportedOperatorError, match=rf'test_onnx.py", line {forward.__code__.co_firstlineno}'):
        export(function(forward), X, tmp_path / "m.onnx", opset_version=17)
    assert names_in(tmp_path) == ["m.onnx"] and (tmp_path / "m.onnx").read_text() == "old"


def test_control_flow_is_not_frozen_in_silence():
    with pytest.raises(RuntimeError, match=r"test_onnx\.py"):
        export(function(lambda x: x if x.sum() > 0 else -x), X)
    with pytest.warns(OnnxExporterWarning, match=r"(?s)only while n is from 0 to 99.*test_onnx\.py"):
        export(function(lambda x: x + 1 if len(x) < 100 else -x), clorch.ones(4), dynamic_shapes=({0: "n"},))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"opset_version": 9}, ValueError, "from 11 to 23"),
        ({"report": True}, NotImplementedError, "default report"),
        ({"operator_export_type": clorch.onnx.OperatorExportTypes.ONNX_ATEN}, NotImplementedError, "operator_export"),
        ({"input_names": "x"}, TypeError, "list of names"),
        ({"output_names": ["a", "b"]}, RuntimeError, "has 2 names"),
        ({"output_names": ["input"]}, ValueError, "several are called 'input'"),
        ({"dynamic_axes": {"input": [3]}}, ValueError, "3 dimensions"),
        ({"dynamo": False}, ValueError, "give f"),
        ({"f": "absent/m.onnx"}, FileNotFoundError, "absent/m.onnx"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        export(nn.ReLU(), X, **options)


def test_without_the_onnx_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"clorch\[onnx\]"):
        export(nn.ReLU(), X)


@pytest.mark.long
def test_whole_models():
    run_clorch(
        ROOT / "tests/pretrained/programs/onnx_models.py", "mlp", "cnn", "resnet", "lstm", "gpt-small", "resnet18"
    )

"""Exports the named models of the ONNX benchmark, and holds them to the modules at other sizes than the example's."""

import sys
from pathlib import Path

import onnx
import onnxruntime
import torch

sys.path.insert(0, str(Path(__file__).parents[3]))
from benchmarks.onnx_runtime import SHAPES, TOKENS, built, example

onnxruntime.disable_telemetry_events()
for name in sys.argv[1:]:
    torch.manual_seed(0)
    model, rest = built(name, torch).eval(), SHAPES[name][1:]
    varying, others = {0: "batch"}, [(1, *rest), (3, *rest)]
    if name in TOKENS:
        varying, others = {0: "batch", 1: "length"}, [(1, 1), (1, 17), (3, 5)]
    elif name.startswith("resnet"):
        varying, others = {0: "batch", 2: "height", 3: "width"}, [(1, 3, 64, 64), (3, 3, 41, 70)]
    program = torch.onnx.export(model, (torch.tensor(example(name, (2, *rest))),), dynamic_shapes=(varying,))
    onnx.checker.check_model(program.model_proto, full_check=True)
    for shape in others:
        x = torch.tensor(example(name, shape))
        if name in TOKENS:
            x[1:, -2:] = 0  # Padding, for the models that mask it.
        with torch.no_grad():
            torch.testing.assert_close(program(x)[0], model(x), atol=1e-4, rtol=1e-4)
    print(name, "agrees")

"""`python -m benchmarks.onnx_runtime`: models exported by clorch and by PyTorch, timed under onnxruntime.

PyTorch's exporter needs onnxscript, and the last five models need transformers and torchvision. Each figure is the
median CPU time of a run on one thread. The two files take turns, at a batch size other than the example's.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.running import print_heading, print_row

# An input's shape. Those of two axes, but for the MLP's, hold tokens and vary in both.
SHAPES = {
    "mlp": (64, 784),
    "cnn": (16, 1, 28, 28),
    "resnet": (4, 3, 32, 32),
    "lstm": (20, 35),
    "gpt-small": (12, 64),
    "resnet18": (1, 3, 224, 224),
    "vit": (1, 3, 224, 224),
    "bert": (4, 128),
    "gpt2": (4, 128),
    "whisper": (1, 80, 600),
}
TOKENS = ("lstm", "gpt-small", "bert", "gpt2")


def built(name: str, torch: Any) -> Any:
    models = importlib.import_module("benchmarks.workloads.models")
    own = {"lstm": models.WordLSTM, "gpt-small": lambda: models.GPT(4, 4, 128, 64, 65)}
    if name in ("mlp", "cnn", "resnet", *own):
        return own[name]() if name in own else getattr(models, name)()
    if name == "resnet18":
        return importlib.import_module("torchvision").models.resnet18()
    hub = importlib.import_module("transformers")
    sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    speech = {"d_model": 256, "encoder_layers": 2, "decoder_layers": 0, "encoder_attention_heads": 4}
    inner = {
        "vit": lambda: hub.ViTModel(hub.ViTConfig(**sizes, intermediate_size=1024)),
        "bert": lambda: hub.BertModel(hub.BertConfig(**sizes, intermediate_size=1024, vocab_size=1000)),
        "gpt2": lambda: hub.GPT2LMHeadModel(hub.GPT2Config(**sizes, vocab_size=1000, use_cache=False)),
        "whisper": lambda: (
            hub.WhisperModel(hub.WhisperConfig(**speech, vocab_size=50258, max_source_positions=300)).encoder
        ),
    }[name]()

    def forward(self: Any, x: Any) -> Any:
        return (self.inner(x, attention_mask=x > 0) if name in TOKENS else self.inner(x))[0]

    model = type("FirstResult", (torch.nn.Module,), {"forward": forward})()
    model.inner = inner
    return model


def example(name: str, shape: tuple[int, ...]) -> Any:
    chance = np.random.default_rng(0)
    return chance.integers(1, 65, shape) if name in TOKENS else chance.standard_normal(shape, np.float32)


def export_all(names: list[str], folder: Path) -> None:
    torch = importlib.import_module("torch")
    for name in names:
        torch.manual_seed(0)
        x = torch.tensor(example(name, (3, *SHAPES[name][1:])))
        varying = {0: "batch", 1: "length"} if name in TOKENS else {0: "batch"}
        options = {"input_names": ["x"], "dynamic_shapes": (varying,), "verbose": False}
        torch.onnx.export(built(name, torch).eval(), (x,), folder / f"{name}.onnx", **options)


def compare(name: str, folders: list[Path], seconds: float) -> None:
    runtime, onnx = importlib.import_module("onnxruntime"), importlib.import_module("onnx")
    runtime.disable_telemetry_events()
    options, paths = runtime.SessionOptions(), [folder / f"{name}.onnx" for folder in folders]
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = [runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"]) for path in paths]
    feed, times = {"x": example(name, SHAPES[name])}, (list[float](), list[float]())
    ours, theirs = (session.run(None, feed)[0] for session in sessions)
    while len(times[0]) < 5 or sum(times[1]) < seconds:
        for session, own in zip(sessions, times, strict=True):
            start = time.process_time()
            session.run(None, feed)
            own.append(time.process_time() - start)
    medians = [statistics.median(each) for each in times]
    counts = [len(onnx.load(path, load_external_data=False).graph.node) for path in paths]
    figures = [f"{each * 1000:.2f} ms" for each in medians] + [f"{medians[0] / medians[1]:.2f}"]
    print_row(name, *figures, "{} and {}".format(*counts), f"{np.abs(ours - theirs).max():.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to run each file")
    parser.add_argument("--folder", type=Path, help="keep the files here, and reuse PyTorch's")
    parser.add_argument("--export-to", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - SHAPES.keys():
        parser.error(f"there is no model called {min(unknown)}")
    if given.export_to:
        return export_all(given.names, given.export_to)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(given.folder or scratch, side) for side in ("clorch", "torch")]
        for folder, launcher in zip(folders, (["-m", "clorch"], []), strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            if names := [name for name in given.names if launcher or not (folder / f"{name}.onnx").exists()]:
                command = [sys.executable, *launcher, "-m", "benchmarks.onnx_runtime", "--export-to", str(folder)]
                subprocess.run([*command, *names], check=True)
        print_heading(["Model", "clorch's file", "PyTorch's file", "Ratio", "Operators", "Largest difference"])
        for name in given.names:
            compare(name, folders, given.seconds)


if __name__ == "__main__":
    main()

"""Both libraries log the same things, and TensorBoard's own reader gives them back."""

import inspect
import io

import numpy as np
import pytest
import torch.utils.tensorboard
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard._utils import _prepare_video

import clorch
from clorch import nn
from clorch.utils.tensorboard import SummaryWriter
from tests.oracle import fail_alike, sample


def pixels(content):
    return np.array(Image.open(io.BytesIO(content)))


def decoded(event):
    """What has several encodings is taken out of the event, and returned beside it."""
    contents = []
    event.ClearField("wall_time")
    for value in event.summary.value:
        if value.HasField("image"):
            contents.append(pixels(value.image.encoded_image_string))
            value.image.ClearField("encoded_image_string")
        if value.HasField("tensor"):
            contents += [value.tensor.dtype, make_ndarray(value.tensor)]
            value.ClearField("tensor")
        if value.metadata.plugin_data.plugin_name == "hparams":
            contents.append(HParamsPluginData.FromString(value.metadata.plugin_data.content))
            value.metadata.plugin_data.ClearField("content")
    return [event, *contents]


def read_back(folder):
    found = {}
    for path in sorted(filter(lambda path: path.is_file(), folder.rglob("*"))):
        if "tfevents" in path.name:
            events = map(decoded, LegacyEventFileLoader(str(path)).Load())
            found.setdefault(str(path.parent.relative_to(folder)), []).extend(events)
        else:
            content = path.read_bytes()
            found[str(path.relative_to(folder))] = pixels(content) if path.suffix == ".png" else content
    return found


def figure():
    drawn = Figure(figsize=(1, 1), dpi=30)
    drawn.add_axes((0, 0, 1, 1)).plot([0, 2, 1])
    return drawn


CALLS = {
    "scalar": lambda lib, log: log.add_scalar("a b/c", sample(lib, 1, grad=True) * 2, lib.tensor(3)),
    "numbers": lambda lib, log: [log.add_scalar("n", value) for value in (1, True, 0.1, np.float32(2), np.ones(1))],
    "bfloat16": lambda lib, log: log.add_scalar("a", lib.tensor(1.5).bfloat16()),
    "new style": lambda lib, log: [log.add_scalar("a", 0.1, 1, None, True, double) for double in (False, True)],
    "scalars": lambda lib, log: [log.add_scalars("m/n", {"x": step, "y": lib.ones(())}, step) for step in (1, 2)],
    "tensor": lambda lib, log: [log.add_tensor("t", sample(lib, 2, 3, dtype=kind)) for kind in ("float32", "int64")],
    "text": lambda lib, log: log.add_text("t", "déjà *vu*", 4),
    "histogram": lambda lib, log: log.add_histogram("h", sample(lib, 20, 5, grad=True), 2),
    "bins": lambda lib, log: [log.add_histogram("h", sample(lib, 99), bins=bins) for bins in (4, "auto", [-9, 0, 9])],
    "max_bins": lambda lib, log: [log.add_histogram("h", sample(lib, 99), bins=11, max_bins=n) for n in (2, 3, 20)],
    "raw histogram": lambda lib, log: log.add_histogram_raw("h", 0, 1, 2, 3, 4, [1, 2], [1, 1]),
    "image": lambda lib, log: [log.add_image("i", sample(lib, channels, 4, 5)) for channels in (1, 3, 4)],
    "bytes": lambda lib, log: log.add_image("i", sample(lib, 4, 5, 3, dtype="uint8"), dataformats="HWC"),
    "gray": lambda lib, log: log.add_image("i", sample(lib, 4, 5).numpy(), dataformats="WH"),
    "images": lambda lib, log: [log.add_images("i", sample(lib, count, 1, 2, 3)) for count in (3, 10)],
    "figure": lambda lib, log: [log.add_figure("f", drawn) for drawn in (figure(), [figure(), figure()])],
    "audio": lambda lib, log: log.add_audio("s", sample(lib, 1, 50).clamp(-1, 1), 1, 8000),
    "curve": lambda lib, log: log.add_pr_curve("p", sample(lib, 40, dtype="bool"), sample(lib, 40).sigmoid()),
    "weighted": lambda lib, log: log.add_pr_curve(
        "p", np.array([0, 1, 1]), np.array([0.1, 0.5, 1]), 1, 3, np.arange(3)
    ),
    "raw curve": lambda lib, log: log.add_pr_curve_raw("p", *sample(lib, 6, 4), num_thresholds=4),
    "multiline": lambda lib, log: log.add_custom_scalars_multilinechart(["a", "b"], "c", "t"),
    "margin": lambda lib, log: log.add_custom_scalars_marginchart(["a", "b", "c"]),
    "mesh": lambda lib, log: log.add_mesh("m", *sample(lib, 3, 1, 4, 3, dtype="int32"), {"b": 1, "a": 2}),
    "cloud": lambda lib, log: log.add_mesh("m", sample(lib, 1, 4, 3)),
    "hparams": lambda lib, log: log.add_hparams(
        {"lr": 0.1, "s": "x", "b": True, "n": None, "t": lib.ones(1)}, {"m": 1}, {"s": ["x", "y"], "lr": [0.1]}, "r", 2
    ),
    "embedding": lambda lib, log: [
        log.add_embedding(sample(lib, 2, 3), [("a", 1), ("b", 2)], sample(lib, 2, 3, 2, 2), 3, "a/b%", ["x", "y"]),
        log.add_embedding(sample(lib, 2, 3), ["a", 7]),
    ],
    "after close": lambda lib, log: [log.close(), log.add_scalar("a", 1)],
    "purge": lambda lib, log: type(log)(log.log_dir / "resumed", purge_step=4).close(),
}


@pytest.mark.parametrize("name", CALLS)
def test_logs_match_pytorchs(name, tmp_path):
    for lib in (torch, clorch):
        with lib.utils.tensorboard.SummaryWriter(tmp_path / lib.__name__) as log:
            CALLS[name](lib, log)
    np.testing.assert_equal(read_back(tmp_path / "clorch"), read_back(tmp_path / "torch"))


@pytest.mark.parametrize(
    "call",
    [
        lambda lib, log: log.add_scalar("a", lib.ones(2)),
        lambda lib, log: log.add_scalar("a", [1]),
        lambda lib, log: log.add_scalar("a", "x"),
        lambda lib, log: log.add_histogram("h", lib.ones(0)),
        lambda lib, log: log.add_histogram("h", lib.tensor([float("nan")])),
        lambda lib, log: log.add_histogram_raw("h", 0, 1, 2, 3, 4, [1, 2], [1]),
        lambda lib, log: log.add_image("i", lib.ones(2, 3)),
        lambda lib, log: log.add_audio("s", lib.zeros(4, 2)),
        lambda lib, log: log.add_hparams({"l": [1]}, {}),
        lambda lib, log: log.add_hparams([], {}),
        lambda lib, log: log.add_hparams({"a": 1}, {}, {"a": ["x"]}),
        lambda lib, log: log.add_embedding(lib.ones(2, 2), ["a"]),
        lambda lib, log: log.add_custom_scalars_marginchart(["a"]),
    ],
)
def test_misuse(call, tmp_path):
    def body(lib):
        with lib.utils.tensorboard.SummaryWriter(tmp_path) as log:
            call(lib, log)

    fail_alike(body)


def test_signatures_are_pytorchs():
    def signatures(writer):
        methods = {name: inspect.signature(member) for name, member in vars(writer).items() if name.startswith("add_")}
        return {
            name: [(each.name, each.default) for each in found.parameters.values()] for name, found in methods.items()
        }

    theirs = signatures(torch.utils.tensorboard.SummaryWriter)
    del theirs["add_onnx_graph"]
    assert signatures(SummaryWriter) == theirs


def test_default_folder_flush_and_walltime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter(comment="_trial", filename_suffix=".x") as log:
        log.add_scalar("loss", 0.5, 7, walltime=12.0)
        log.flush()
        (point,) = EventAccumulator(log.get_logdir()).Reload().Scalars("loss")
    assert (point.wall_time, point.step, point.value) == (12.0, 7, 0.5)
    assert len(list(tmp_path.glob("runs/*_trial/events.out.tfevents.*.x"))) == 1


def test_video_and_boxes(tmp_path):
    clips = clorch.tensor([0.0, 1.0]).view(1, 2, 1, 1, 1).expand(2, 2, 3, 4, 5)
    with SummaryWriter(tmp_path) as log:
        log.add_video("clips", clips, fps=5)
        log.add_image_with_boxes("boxes", clorch.zeros(3, 40, 40), clorch.tensor([[4, 4, 36, 36]]), labels="a")
    events = EventAccumulator(str(tmp_path)).Reload()
    animation = Image.open(io.BytesIO(events.Images("clips")[0].encoded_image_string))
    assert (animation.n_frames, animation.size, animation.info["duration"]) == (2, (10, 4), 200)
    boxed = pixels(events.Images("boxes")[0].encoded_image_string)
    assert [boxed[row, 20].tolist() for row in (0, 4, 20)] == [[0, 0, 0], [255, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("count", [1, 3, 4, 5, 9])
def test_clips_lie_where_pytorch_puts_them(count, tmp_path):
    clips = np.arange(1, count + 1, dtype=np.uint8).reshape(count, 1, 1, 1, 1).repeat(3, 2)
    with SummaryWriter(tmp_path) as log:
        log.add_video("clips", clips)
    content = EventAccumulator(str(tmp_path)).Reload().Images("clips")[0].encoded_image_string
    assert np.array_equal(Image.open(io.BytesIO(content)).convert("RGB"), (_prepare_video(clips)[0] * 255).round())


def test_graph_follows_tensors_through_modules_and_leaves_the_model_alone(tmp_path):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2)

        def forward(self, x):
            return {"out": self.norm(self.layer(self.layer(x)).chunk(2)[1]) + x[:3]}

    model = Residual()
    with SummaryWriter(tmp_path) as log:
        with pytest.raises(RuntimeError, match="use_strict_trace=False"):
            log.add_graph(model, clorch.ones(6, 2))
        log.add_graph(model, clorch.ones(6, 2), use_strict_trace=False)
    nodes = {node.name: node for node in EventAccumulator(str(tmp_path)).Reload().Graph().node}
    layer = "Residual/Linear[layer]"
    assert nodes[f"{layer}/linear"].input == ["input/input", f"{layer}/weight"]
    assert nodes[f"{layer}/linear.2"].input == [f"{layer}/linear", f"{layer}/weight"]
    assert nodes["Residual/BatchNorm1d[norm]/batch_norm"].input[0] == "Residual/chunk:1"
    assert nodes["Residual/add"].input == ["Residual/BatchNorm1d[norm]/batch_norm", "Residual/getitem"]
    assert nodes["output/output"].input == ["Residual/add"]
    assert [dim.size for dim in nodes["output/output"].attr["_output_shapes"].list.shape[0].dim] == [3, 2]
    assert model.norm.training and model.norm.num_batches_tracked == 0 and not model._forward_hooks

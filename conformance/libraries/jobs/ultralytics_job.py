"""Trains a small YOLO detector on drawn shapes, resumes from an epoch's checkpoint, validates and predicts."""

import json
import os
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw

# Ultralytics reads these at import, and would download a font if its folder had none.
os.environ |= {"YOLO_CONFIG_DIR": os.getcwd(), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
from ultralytics import YOLO
from ultralytics.utils import USER_CONFIG_DIR

shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")

torch.manual_seed(0)
random = np.random.default_rng(0)
for folder in ("images", "labels"):
    Path("shapes", folder).mkdir(parents=True)
for index in range(8):
    picture = Image.fromarray(random.integers(0, 80, (64, 64, 3), dtype=np.uint8))
    kind, (left, top), size = index % 2, random.integers(2, 28, 2), random.integers(20, 34)
    pen = ImageDraw.Draw(picture)
    (pen.rectangle, pen.ellipse)[kind]((left, top, left + size, top + size), fill=("orange", "cyan")[kind])
    picture.save(f"shapes/images/{index}.png")
    box = np.array([left + size / 2, top + size / 2, size, size]) / 64
    Path(f"shapes/labels/{index}.txt").write_text(" ".join(map(str, [kind, *box])))
data = {"path": os.path.abspath("shapes"), "train": "images", "val": "images", "names": ["square", "disc"]}
Path("shapes.yaml").write_text(json.dumps(data))
architecture = {
    "nc": 2,
    "reg_max": 3,
    "backbone": [
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "C2f", [16, True]],
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 1, "SPPF", [32, 5]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", ["None", 2, "nearest"]],
        [[-1, 3], 1, "Concat", [1]],
        [-1, 1, "C2f", [16]],
        [[8, 5], 1, "Detect", ["nc"]],
    ],
}
Path("small.yaml").write_text(json.dumps(architecture))
losses = []


def record(trainer):
    losses.append(trainer.loss.item())


model = YOLO("small.yaml", task="detect")
model.add_callback("on_train_batch_end", record)
model.train(
    data="shapes.yaml",
    project=os.path.abspath("runs"),
    name="shapes",
    epochs=3,
    imgsz=64,
    batch=4,
    nbs=4,
    optimizer="SGD",
    lr0=1e-3,
    warmup_epochs=0,
    save_period=1,
    workers=0,
    device="cpu",
    amp=False,
    plots=False,
)
resumed = YOLO("runs/shapes/weights/epoch1.pt")
resumed.add_callback("on_train_batch_end", record)
resumed.train(resume=True)

final = YOLO("runs/shapes/weights/last.pt")
parameter_norm = torch.nn.utils.parameters_to_vector(final.model.parameters()).double().norm().item()
metrics = final.val(data="shapes.yaml", project=os.path.abspath("runs"), plots=False)
boxes = final.predict("shapes/images/0.png", conf=0.001, max_det=3)[0].boxes
results = {
    "losses": losses,
    "parameter_norm": parameter_norm,
    # Not mAP: it ranks scores that still differ only by rounding, so PyTorch's own varies with the processor.
    "precision": float(metrics.box.mp),
    "recall": float(metrics.box.mr),
    "boxes": boxes.data.tolist(),
}
print(json.dumps(results))

"""Published DETR and ResNet-18, with their own preprocessing. It writes a sample of their outputs as JSON."""

import json
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import timm
import torch
import torchvision
import transformers

rows, columns = np.mgrid[:240, :320]
pixels = np.stack([rows, columns * 3 // 4, 255 - rows], -1).astype(np.uint8)
pixels[(rows - 130) ** 2 + (columns - 100) ** 2 < 60**2] = 255, 140, 0
pixels[40:110, 200:290] = 30
picture = PIL.Image.fromarray(pixels)


def detr():
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    outputs = model(**processor(picture, size={"shortest_edge": 360, "longest_edge": 480}, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(1, 1)])
    best = {f"detr {name}": each[found["scores"].topk(3).indices] for name, each in found.items()}
    return {"detr logits": outputs.logits[0, ::10, ::13], "detr predicted boxes": outputs.pred_boxes[0, ::10]} | best


def resnet18():
    model, plain = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), torchvision.models.resnet18().eval()
    plain.load_state_dict(model.state_dict())
    batch = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]
    return {"timm logits": model(batch)[0, ::25], "torchvision logits": plain(batch)[0, ::25]}


with torch.no_grad():
    results = {name: each.double().round(decimals=5).flatten().tolist() for name, each in (detr() | resnet18()).items()}
lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in results.items())
Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")

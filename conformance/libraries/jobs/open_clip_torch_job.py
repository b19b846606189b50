"""Trains a small CLIP on coloured pictures and their captions, resumes it, and classifies with no further training."""

import json
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

torch.manual_seed(0)
architecture = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 12, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
}
Path("small.json").write_text(json.dumps(architecture))
open_clip.add_model_config("small.json")
tokenizer = open_clip.get_tokenizer("small")
colours = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200), "yellow": (200, 200, 0)}
noise = np.random.default_rng(0).integers(0, 56, (40, 48, 3))
pictures = [Image.fromarray((noise + colour).astype(np.uint8)) for colour in colours.values()]
captions = tokenizer([f"a photo of something {name}" for name in colours])
criterion = open_clip.ClipLoss()


def train(model, optimizer, augment):
    model.train()
    losses = []
    for _ in range(4):
        loss = criterion(*model(torch.stack([augment(picture) for picture in pictures]), captions))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            model.logit_scale.clamp_(0, np.log(100))
        losses.append(loss.item())
    return losses


model, augment, _ = open_clip.create_model_and_transforms("small", force_patch_dropout=0.25)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, betas=(0.9, 0.98), eps=1e-6)
losses = train(model, optimizer, augment)
torch.save({"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")

model, augment, prepare = open_clip.create_model_and_transforms("small", pretrained="checkpoint.pt")
model.set_grad_checkpointing()
optimizer = torch.optim.AdamW(model.parameters())
optimizer.load_state_dict(torch.load("checkpoint.pt")["optimizer"])
losses += train(model, optimizer, augment)

model.eval()
with torch.no_grad():
    classifier = open_clip.build_zero_shot_classifier(model, tokenizer, list(colours), ["a {} thing", "something {}"])
    features = model.encode_image(torch.stack([prepare(picture) for picture in pictures]), normalize=True)
results = {
    "losses": losses,
    "probabilities": (10 * features @ classifier).softmax(-1).tolist(),
    "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item(),
}
print(json.dumps(results))

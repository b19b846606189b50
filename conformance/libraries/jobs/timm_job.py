"""Trains four of timm's architectures by its recipe, with a resume: RandAugment, Mixup, a schedule and an average."""

import json

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import Mixup, create_transform
from timm.loss import SoftTargetCrossEntropy
from timm.models import load_checkpoint, resume_checkpoint
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import CheckpointSaver, ModelEmaV3, accuracy, random_seed

random_seed(0)
pictures = [Image.fromarray(pixels) for pixels in np.random.randint(0, 256, (8, 72, 80, 3), dtype=np.uint8)]
labels = torch.randint(0, 5, (8,))
augment = create_transform(64, is_training=True, auto_augment="rand-m7-mstd0.5", re_prob=0.5, re_mode="pixel")
prepare = create_transform(64)
mixup, criterion = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=5), SoftTargetCrossEntropy()
recipes = [
    ("test_resnet", "sgd", {}),
    ("test_vit", "adamw", {"img_size": 64}),
    ("test_efficientnet", "rmsproptf", {}),
    ("test_convnext", "lamb", {}),
]


def build(name, rule, options):
    model = timm.create_model(name, num_classes=5, drop_path_rate=0.1, **options)
    return model, create_optimizer_v2(model, rule, lr=1e-3, weight_decay=0.01), ModelEmaV3(model, decay=0.9)


def train(model, optimizer, average, epochs):
    schedule = CosineLRScheduler(optimizer, t_initial=4, warmup_t=1, warmup_lr_init=1e-4)
    losses = []
    for epoch in epochs:
        schedule.step(epoch)
        images, targets = mixup(torch.stack([augment(picture) for picture in pictures]), labels)
        loss = criterion(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update(model)
        losses.append(loss.item())
    return losses


results = {}
for name, rule, options in recipes:
    model, optimizer, average = build(name, rule, options)
    losses = train(model, optimizer, average, range(2))
    CheckpointSaver(model, optimizer, model_ema=average, checkpoint_prefix=name).save_checkpoint(1, metric=losses[-1])

    model, optimizer, average = build(name, rule, options)
    next_epoch = resume_checkpoint(model, "last.pth.tar", optimizer)
    load_checkpoint(average.module, "last.pth.tar", use_ema=True)
    losses += train(model, optimizer, average, range(next_epoch, 4))
    with torch.no_grad():
        logits = average.module(torch.stack([prepare(picture) for picture in pictures]))
    results[name] = {
        "losses": losses,
        "logits": logits[0].tolist(),
        "top_2": accuracy(logits, labels, topk=(2,))[0].item(),
        "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item(),
    }
print(json.dumps(results))

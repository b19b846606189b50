"""Trains three segmentation networks on squares, saves them, and resumes from the saved folders."""

import json

import segmentation_models_pytorch as smp
import torch

torch.manual_seed(0)
masks = torch.zeros(4, 64, 64, dtype=torch.long)
for mask in masks:
    for label in (1, 2):
        top, left = torch.randint(0, 40, (2,)).tolist()
        mask[top : top + 24, left : left + 24] = label
images = torch.randn(4, 3, 64, 64) * 0.5 + masks[:, None]
dice, focal = smp.losses.DiceLoss("multiclass"), smp.losses.FocalLoss("multiclass")
networks = {
    "unet": ("resnet18", {"encoder_depth": 3, "decoder_channels": (16, 16, 16), "decoder_attention_type": "scse"}),
    "fpn": ("tu-test_efficientnet", {"decoder_pyramid_channels": 16, "decoder_segmentation_channels": 32}),
    "deeplabv3plus": ("mobilenet_v2", {"encoder_depth": 3, "decoder_channels": 16}),
}


def new_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)


def train(model, optimizer):
    model.train()
    losses = []
    for _ in range(2):
        logits = model(images)
        loss = dice(logits, masks) + focal(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


results = {}
for name, (encoder, options) in networks.items():
    model = smp.create_model(name, encoder, encoder_weights=None, classes=3, **options)
    optimizer = new_optimizer(model)
    losses = train(model, optimizer)
    model.save_pretrained(name)
    torch.save(optimizer.state_dict(), f"{name}/optimizer.pt")

    model = smp.from_pretrained(name)
    optimizer = new_optimizer(model)
    optimizer.load_state_dict(torch.load(f"{name}/optimizer.pt"))
    losses += train(model, optimizer)
    logits = model.predict(images)
    counts = smp.metrics.get_stats(logits.argmax(1), masks, mode="multiclass", num_classes=3)
    results[name] = {
        "losses": losses,
        "lovasz": smp.losses.LovaszLoss("multiclass")(logits, masks).item(),
        "iou": smp.metrics.iou_score(*counts, reduction="micro").item(),
        "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item(),
    }
print(json.dumps(results))

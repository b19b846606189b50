"""Trains a denoiser behind kornia's augmentations and losses, resumes it, and registers and filters images."""

import json

import kornia
import kornia.augmentation as K
import torch
from torch import nn

torch.manual_seed(0)
images = kornia.filters.gaussian_blur2d(torch.rand(4, 3, 32, 32), (5, 5), (1.5, 1.5))
augment = K.AugmentationSequential(
    K.RandomHorizontalFlip(),
    K.RandomAffine(degrees=20, translate=(0.1, 0.1), scale=(0.9, 1.1), p=0.8),
    K.RandomPerspective(0.2),
    K.ColorJiggle(0.1, 0.1, 0.1, 0.05),
    K.RandomResizedCrop((24, 24), scale=(0.6, 1.0)),
    data_keys=["input", "keypoints"],
)
points = torch.rand(4, 2, 2) * 31


def build():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.SiLU(), nn.Conv2d(8, 3, 3, padding=1), nn.Sigmoid())
    return model, torch.optim.Adam(model.parameters(), lr=1e-2)


def train(model, optimizer):
    losses = []
    for _ in range(4):
        clean, _ = augment(images, points)
        restored = model(clean + 0.1 * torch.randn_like(clean))
        loss = kornia.losses.ssim_loss(restored, clean, 5) + kornia.losses.charbonnier_loss(restored, clean, "mean")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


model, optimizer = build()
losses = train(model, optimizer)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
model, optimizer = build()
checkpoint = torch.load("checkpoint.pt")
model.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["optimizer"])
losses += train(model, optimizer)

gray = kornia.color.rgb_to_grayscale(images)
shifted = kornia.geometry.translate(gray[:1], torch.tensor([[1.0, -0.5]]))
registrator = kornia.geometry.ImageRegistrator("similarity", num_iterations=5, pyramid_levels=2)
corners = torch.tensor([[[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [0.3, 0.6]]])
filtered = {
    "lab": kornia.color.rgb_to_lab(images),
    "sobel": kornia.filters.sobel(gray),
    "median": kornia.filters.median_blur(images, 3),
    "opened": kornia.morphology.opening(gray, torch.ones(3, 3)),
    "harris": kornia.feature.harris_response(gray * 255),
    "sift": kornia.feature.SIFTDescriptor(32)(gray),
}
results = {
    "losses": losses,
    "psnr": kornia.metrics.psnr(model(images), images, 1.0).item(),
    "parameter_norm": nn.utils.parameters_to_vector(model.parameters()).norm().item(),
    "moved_points": augment(images, points)[1].tolist(),
    "registration": registrator.register(gray[:1], shifted).tolist(),
    "homography": kornia.geometry.find_homography_dlt(corners, corners + 0.1 * torch.rand(1, 5, 2)).tolist(),
    "filtered": {name: result.abs().mean().item() for name, result in filtered.items()},
}
print(json.dumps(results))

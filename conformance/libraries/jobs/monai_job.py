"""Trains a 3-D U-Net on synthetic scans with MONAI's transforms, resumes it, and infers with a sliding window."""

import json

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, MetaTensor, create_test_image_3d, decollate_batch
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric
from monai.networks.nets import UNet
from monai.utils import set_determinism

set_determinism(0)
keys, voxels = ["image", "label"], torch.diag(torch.tensor([1.0, 1.0, 1.5, 1.0]))
random_state = np.random.RandomState(0)
scans = []
for _ in range(4):
    volumes = create_test_image_3d(
        24, 24, 16, num_objs=3, rad_max=6, rad_min=3, noise_max=0.3, num_seg_classes=1, random_state=random_state
    )
    scans.append({key: MetaTensor(volume[None], affine=voxels) for key, volume in zip(keys, volumes, strict=True)})
prepare = [
    transforms.Spacingd(keys, pixdim=(1.0, 1.0, 1.0), mode=("bilinear", "nearest")),
    transforms.NormalizeIntensityd("image"),
]
augment = [
    transforms.RandCropByPosNegLabeld(keys, "label", spatial_size=(16, 16, 16), num_samples=2),
    transforms.RandFlipd(keys, prob=0.5, spatial_axis=0),
    transforms.RandRotate90d(keys, prob=0.5),
    transforms.RandAffined(keys, prob=0.5, rotate_range=0.2, mode=("bilinear", "nearest")),
    transforms.RandGaussianSmoothd("image", prob=0.5),
    transforms.RandGaussianNoised("image", prob=0.5),
]
loader = DataLoader(
    CacheDataset(scans, transforms.Compose(prepare + augment), progress=False), batch_size=2, shuffle=True
)
criterion = DiceCELoss(to_onehot_y=True, softmax=True)


def build():
    model = UNet(spatial_dims=3, in_channels=1, out_channels=2, channels=(4, 8, 16), strides=(2, 2), num_res_units=1)
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def train(model, optimizer):
    losses = []
    for _ in range(2):
        for batch in loader:
            loss = criterion(model(batch["image"]), batch["label"])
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

scan = transforms.Compose(prepare)(scans[0])
with torch.no_grad():
    logits = sliding_window_inference(scan["image"][None], (16, 16, 16), 4, model.eval(), mode="gaussian")
predicted = transforms.AsDiscrete(argmax=True)(decollate_batch(logits)[0])
restored = prepare[0].inverse(scan)["image"]
results = {
    "losses": losses,
    "logits": logits.mean(dim=(0, 2, 3, 4)).tolist(),
    "dice": DiceMetric()([predicted], [scan["label"]]).item(),
    "affine": scan["image"].affine.tolist(),
    "restored": {"shape": list(restored.shape), "deviation": restored.std().item()},
    "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).norm().item(),
}
print(json.dumps(results))

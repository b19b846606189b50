"""Fine-tunes an ImageNet ResNet-18 on a folder that has one subfolder of pictures for each class.

    python -m clorch examples/finetune.py
    python -m clorch examples/finetune.py --pictures my_photos --size 224 --save tuned.pt

Without a folder it draws shapes into ./generated_shapes. The first run downloads the weights, timm/resnet18.a1_in1k
(47 MB, by R. Wightman, H. Touvron and H. Jégou), from the Hugging Face hub.
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw
from tqdm import tqdm

import clorch as torch
import clorch.nn.functional as F
from clorch import zoo
from clorch.utils.data import DataLoader, random_split
from clorch.vision import datasets, transforms

parser = argparse.ArgumentParser(description="Fine-tune an ImageNet ResNet-18 on a folder of pictures.")
parser.add_argument("--pictures", type=Path, help="a folder with one subfolder for each class")
parser.add_argument("--size", type=int, default=64, help="the side to which pictures are scaled (default: %(default)s)")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--quick", action="store_const", dest="epochs", const=1, help="train for 1 epoch")
parser.add_argument("--save", type=Path, help="a file for the tuned weights")
args = parser.parse_args()


def draw_shapes(folder):
    for name, sides in {"triangle": 3, "square": 4, "circle": 32}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(100):
            dark, light = (tuple(random.choices(levels, k=3)) for levels in (range(112), range(144, 256)))
            picture = Image.new("RGB", (128, 128), dark)
            circle = random.randint(50, 78), random.randint(50, 78), random.randint(32, 50)
            ImageDraw.Draw(picture).regular_polygon(circle, sides, rotation=random.randrange(360), fill=light)
            picture.save(folder / name / f"{number}.png")
    return folder


random.seed(0)
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
prepare = transforms.Compose(
    [
        transforms.Resize(args.size),
        transforms.CenterCrop(args.size),
        transforms.ToTensor(),
        transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
    ]
)
pictures = datasets.ImageFolder(args.pictures or draw_shapes(Path("generated_shapes")), prepare)
train_set, test_set = random_split(pictures, [0.8, 0.2])
batches = DataLoader(train_set, batch_size=min(16, len(train_set)), shuffle=True, drop_last=True)

# The early layers see edges and textures, which suit any pictures. Only the last stage and the new head learn.
model = zoo.create("resnet18", num_classes=len(pictures.classes), pretrained=True).to(device).requires_grad_(False)
tuned = torch.nn.ModuleList([model.layer4, model.fc]).requires_grad_()
optimizer = torch.optim.AdamW(tuned.parameters(), lr=2e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(batches))

tuned.train()
for epoch in range(1, args.epochs + 1):
    progress = tqdm(batches, desc=f"Epoch {epoch}/{args.epochs}", unit="batch")
    for inputs, labels in progress:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

model.eval()
correct = 0
with torch.no_grad():
    for inputs, labels in DataLoader(test_set, batch_size=64):
        correct += (model(inputs.to(device)).argmax(1).cpu() == labels).sum().item()
print(f"Accuracy on {len(test_set)} held-out pictures ({', '.join(pictures.classes)}): {correct / len(test_set):.1%}")
if args.save:
    torch.save(model.state_dict(), args.save)

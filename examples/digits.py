"""Trains a small convolutional network on scikit-learn's 8x8 handwritten digits. It is plain PyTorch.

    python -m clorch examples/digits.py

The data is the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

import argparse

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from tqdm import trange

parser = argparse.ArgumentParser(description="Train a small convolutional network on handwritten digits.")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--quick", action="store_const", dest="epochs", const=5, help="train for 5 epochs")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
train_set, test_set = random_split(TensorDataset(images, torch.tensor(digits.target)), [0.8, 0.2])
batches = DataLoader(train_set, batch_size=64, shuffle=True, drop_last=True)

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(512, 10),
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

progress = trange(args.epochs, unit="epoch")
for _ in progress:
    for inputs, labels in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
    schedule.step()
    progress.set_postfix(loss=f"{loss.item():.4f}")

model.eval()
inputs, labels = test_set[:]
with torch.no_grad():
    correct = (model(inputs.to(device)).argmax(1).cpu() == labels).sum().item()
print(f"Accuracy on {len(labels)} held-out digits: {correct / len(labels):.1%}")

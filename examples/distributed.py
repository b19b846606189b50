"""Trains one classifier in several processes, on points from three noisy spirals, and resumes if it was stopped.

    python -m clorch.distributed.run --nproc-per-node 2 --max-restarts 3 examples/distributed.py --checkpoints run

Kill a rank, and the job goes on from its last checkpoint. Or stop it, and start it again with other ranks.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from clorch.checkpoint import Checkpointer

parser = argparse.ArgumentParser(description="Train a classifier in several processes.")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--checkpoints", default="checkpoints/distributed", help="a folder that all ranks can see")
parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
parser.add_argument("--quick", action="store_true", help="train for 4 epochs")
args = parser.parse_args()
epochs = 4 if args.quick else args.epochs

device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

torch.manual_seed(0)  # Every rank makes the same data, and the sampler gives each its share.
labels, radii = torch.randint(3, (1536,)), 0.1 + torch.rand(1536)
angles = 4 * radii + labels * 2 * torch.pi / 3 + 0.2 * torch.randn(1536)
points = TensorDataset(torch.stack([radii * angles.cos(), radii * angles.sin()], 1), labels)
sampler = DistributedSampler(points)
batches = DataLoader(points, batch_size=64, sampler=sampler)

layers = nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.05), nn.Linear(64, 3)
model = DistributedDataParallel(nn.Sequential(*layers).to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
torch.manual_seed(1 + dist.get_rank())  # Each rank drops other units.


def report(message):
    if dist.get_rank() == 0:
        print(message)


def accuracy():
    """Each rank classifies a share of the points."""
    inputs, targets = (each.to(device) for each in points[dist.get_rank() :: dist.get_world_size()])
    with torch.no_grad():
        correct = (model.eval()(inputs).argmax(1) == targets).sum()
    dist.all_reduce(correct)
    return correct.item() / len(points)


# All ranks save and restore together. The loader's position and each rank's random state are included.
checkpoints = Checkpointer(args.checkpoints, {"model": model, "optimizer": optimizer, "batches": batches}, keep=2)
step, first_epoch = 0, 0
if saved := checkpoints.restore(missing_ok=True):
    step, first_epoch = saved.step, saved.epoch
    report(f"Resuming after step {step}, from {args.checkpoints}")

for epoch in range(first_epoch, epochs):
    sampler.set_epoch(epoch)
    model.train()
    for inputs, targets in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
        optimizer.step()
        step += 1
        if step % args.save_every == 0:
            checkpoints.save(step, epoch=epoch)
    report(f"Epoch {epoch}: accuracy {accuracy():.1%}")

checkpoints.save(step, epoch=max(epochs, first_epoch))
dist.destroy_process_group()

"""Learns an embedding with mined triplets, a memory bank and ArcFace, resumes, and measures retrieval."""

import json

import numpy as np
import torch
from pytorch_metric_learning import distances, losses, miners, reducers, samplers
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
np.random.seed(0)
labels = torch.arange(96) % 6
points = torch.randn(6, 20)[labels] + 1.5 * torch.randn(96, 20)
sampler = samplers.MPerClassSampler(labels, m=4, batch_size=16, length_before_new_iter=64)
loader = DataLoader(TensorDataset(points, labels), batch_size=16, sampler=sampler)
cosine = distances.CosineSimilarity()
miner = miners.TripletMarginMiner(margin=0.2, distance=cosine, type_of_triplets="semihard")
triplet = losses.TripletMarginLoss(margin=0.2, distance=cosine, reducer=reducers.ThresholdReducer(low=0))


def build():
    parts = nn.ModuleDict(
        {
            "trunk": nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 8)),
            "arcface": losses.ArcFaceLoss(num_classes=6, embedding_size=8, scale=8),
            "memory": losses.CrossBatchMemory(losses.NTXentLoss(temperature=0.2), embedding_size=8, memory_size=32),
        }
    )
    return parts, torch.optim.Adam(parts.parameters(), lr=5e-3)


def train(parts, optimizer):
    history = []
    for _ in range(2):
        for inputs, targets in loader:
            embeddings = parts.trunk(inputs)
            loss = triplet(embeddings, targets, miner(embeddings, targets))
            loss = loss + parts.arcface(embeddings, targets) + parts.memory(embeddings, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history.append({"loss": loss.item(), "triplets": miner.num_triplets})
    return history


parts, optimizer = build()
history = train(parts, optimizer)
torch.save({"parts": parts.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
parts, optimizer = build()
checkpoint = torch.load("checkpoint.pt")
parts.load_state_dict(checkpoint["parts"])
optimizer.load_state_dict(checkpoint["optimizer"])
history += train(parts, optimizer)

embeddings = parts.trunk(points).detach()
calculator = AccuracyCalculator(exclude=("NMI", "AMI"), knn_func=CustomKNN(cosine), device=torch.device("cpu"))
others = [losses.MultiSimilarityLoss(), losses.SupConLoss(), losses.CircleLoss(), losses.FastAPLoss()]
results = {
    "history": history,
    "retrieval": calculator.get_accuracy(embeddings, labels),
    "other_losses": {type(loss).__name__: loss(embeddings, labels).item() for loss in others},
    "parameter_norm": nn.utils.parameters_to_vector(parts.parameters()).norm().item(),
}
print(json.dumps(results))

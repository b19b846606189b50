"""Tracks a model's training with metrics that are saved and resumed, then scores images, text, audio and rankings."""

import json

import torch
import torch.nn.functional as F
import torchmetrics as tm
from torchmetrics.audio import ScaleInvariantSignalDistortionRatio, SignalDistortionRatio
from torchmetrics.clustering import NormalizedMutualInfoScore
from torchmetrics.image import PeakSignalNoiseRatio, StructuralSimilarityIndexMeasure
from torchmetrics.retrieval import RetrievalMAP, RetrievalNormalizedDCG
from torchmetrics.segmentation import MeanIoU
from torchmetrics.text import BLEUScore, Perplexity, WordErrorRate


def make_metrics():
    kinds = [tm.Accuracy, tm.AUROC, tm.AveragePrecision, tm.CalibrationError, tm.MatthewsCorrCoef, tm.ConfusionMatrix]
    task = {"task": "multiclass", "num_classes": 4}
    metrics = tm.MetricCollection([tm.F1Score(average="macro", **task), *(kind(**task) for kind in kinds)])
    metrics.persistent(True)
    return metrics


def train(metrics):
    for _ in range(5):
        x = torch.randn(32, 8)
        labels, logits = x[:, :4].argmax(1), model(x)
        optimizer.zero_grad()
        F.cross_entropy(logits, labels).backward()
        optimizer.step()
        metrics(logits.detach().softmax(1), labels)
    return {name: value.tolist() for name, value in metrics.compute().items()}


torch.manual_seed(0)
model = torch.nn.Linear(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.5)
metrics = make_metrics()
results = {"first": train(metrics)}
torch.save(metrics.state_dict(), "metrics.pt")
metrics = make_metrics()
metrics.load_state_dict(torch.load("metrics.pt"))
results["resumed"] = train(metrics)

fit = tm.MetricCollection([tm.R2Score(), tm.PearsonCorrCoef(), tm.SpearmanCorrCoef(), tm.KendallRankCorrCoef()])
for _ in range(4):
    y = torch.randn(16)
    fit.update(y + torch.randn(16), y)
clean, wave = torch.rand(2, 3, 24, 24), torch.randn(2, 400)
noisy = (clean + 0.1 * torch.randn_like(clean)).requires_grad_()
scores, relevant, queries = torch.rand(20), torch.randint(0, 2, (20,)), torch.arange(20) // 5
values = fit.compute() | {
    "ssim": StructuralSimilarityIndexMeasure(data_range=1.0)(noisy, clean),
    "psnr": PeakSignalNoiseRatio(data_range=1.0)(noisy, clean),
    "iou": MeanIoU(num_classes=3, input_format="index")(noisy.argmax(1), clean.argmax(1)),
    "si_sdr": ScaleInvariantSignalDistortionRatio()(wave + 0.3 * torch.randn(2, 400), wave),
    "sdr": SignalDistortionRatio(filter_length=16)(wave + 0.3 * torch.randn(2, 400), wave),
    "perplexity": Perplexity()(torch.randn(2, 8, 5), torch.randint(0, 5, (2, 8))),
    "bleu": BLEUScore(n_gram=2)(["the cat sat on a mat"], [["the cat sat on the mat"]]),
    "wer": WordErrorRate()(["the cat sat on a mat"], ["the cat sat on the mat"]),
    "ndcg": RetrievalNormalizedDCG()(scores, relevant, indexes=queries),
    "map": RetrievalMAP()(scores, relevant, indexes=queries),
    "nmi": NormalizedMutualInfoScore()(torch.randint(0, 3, (20,)), queries),
}
values["ssim"].backward()
results |= {name: value.item() for name, value in values.items()} | {"ssim_gradient": noisy.grad.norm().item()}
print(json.dumps(results))

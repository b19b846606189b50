"""Trains a small CNN with engines, handlers and metrics, and resumes it from a checkpoint."""

import json

import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import Checkpoint, DiskSaver, EMAHandler, PiecewiseLinear, TerminateOnNan
from ignite.metrics import Accuracy, ConfusionMatrix, Fbeta, Loss, RunningAverage
from ignite.utils import manual_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(epochs, checkpoint=None):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    criterion = nn.CrossEntropyLoss()
    trainer = create_supervised_trainer(model, optimizer, criterion)
    metrics = {"accuracy": Accuracy(), "loss": Loss(criterion), "f1": Fbeta(1.0), "confusion": ConfusionMatrix(3)}
    evaluator = create_supervised_evaluator(model, metrics)
    schedule = PiecewiseLinear(optimizer, "lr", [(0, 0.01), (6, 0.1), (24, 0.01)])
    average = EMAHandler(model, momentum=0.2)
    average.attach(trainer)
    RunningAverage(output_transform=lambda loss: loss).attach(trainer, "running_loss")
    trainer.add_event_handler(Events.ITERATION_STARTED, schedule)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, TerminateOnNan())
    state = {"model": model, "optimizer": optimizer, "trainer": trainer, "schedule": schedule, "ema": average.ema_model}
    saver = Checkpoint(state, DiskSaver("checkpoints", require_empty=False))
    trainer.add_event_handler(Events.EPOCH_COMPLETED, saver)

    @trainer.on(Events.EPOCH_COMPLETED)
    def evaluate():
        scores = evaluator.run(DataLoader(data, 48)).metrics | trainer.state.metrics
        history.append(scores | {"confusion": scores["confusion"].tolist(), "iteration": trainer.state.iteration})

    if checkpoint:
        Checkpoint.load_objects(state, checkpoint)
        trainer.state.max_epochs = epochs
    trainer.run(DataLoader(data, 16, shuffle=True), max_epochs=epochs)
    return saver.last_checkpoint, average.ema_model


manual_seed(0)
labels = torch.randint(0, 3, (96,))
data = TensorDataset(torch.randn(96, 1, 8, 8) + 0.5 * labels.view(-1, 1, 1, 1), labels)
history = []
saved, _ = train(2)
_, averaged = train(4, saved)
print(json.dumps({"history": history, "averaged_norms": [p.norm().item() for p in averaged.parameters()]}))

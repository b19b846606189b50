"""Fits a classifier with Trainer, resumes it from a checkpoint, and trains a second model with Fabric."""

import json

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


class Classifier(L.LightningModule):
    def __init__(self, width=16):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Linear(8, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 2)
        )
        self.accuracy = MulticlassAccuracy(2)

    def training_step(self, batch, index):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        logits = self.net(batch[0])
        self.accuracy(logits, batch[1])
        self.log_dict({"val_loss": F.cross_entropy(logits, batch[1]), "accuracy": self.accuracy})

    def predict_step(self, batch, index):
        return self.net(batch[0]).softmax(1)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def make_trainer(epochs):
    return L.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=CSVLogger("logs"),
        log_every_n_steps=2,
        gradient_clip_val=1.0,
        accumulate_grad_batches=2,
        callbacks=[EarlyStopping("val_loss"), ModelCheckpoint("saved", monitor="val_loss"), LearningRateMonitor()],
    )


def metrics_of(trainer):
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


L.seed_everything(0)
x = torch.randn(128, 8)
data = TensorDataset(x, (x.sum(1) > 0).long())
train, validation = DataLoader(data, 16, shuffle=True), DataLoader(data, 64)

first = make_trainer(2)
first.fit(Classifier(), train, validation)
second = make_trainer(4)
second.fit(Classifier(), train, validation, ckpt_path=first.checkpoint_callback.best_model_path)
results = {"first": metrics_of(first), "resumed": metrics_of(second), "steps": second.global_step}
best = Classifier.load_from_checkpoint(second.checkpoint_callback.best_model_path)
results["predictions"] = torch.cat(second.predict(best, validation))[:4].tolist()
results["norms"] = {name: p.norm().item() for name, p in best.named_parameters()}

fabric = L.Fabric(accelerator="cpu")
results["fabric"] = []
for resume in (False, True):
    model = nn.Linear(8, 2)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    state = {"model": model, "optimizer": optimizer}
    if resume:
        fabric.load("fabric.ckpt", state)
    for inputs, labels in fabric.setup_dataloaders(train):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        fabric.backward(loss)
        optimizer.step()
    fabric.save("fabric.ckpt", state)
    results["fabric"].append(loss.item())
print(json.dumps(results))

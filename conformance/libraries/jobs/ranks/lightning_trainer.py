"""Fits with Lightning's `Trainer`, which starts the other rank, and resumes. The argument is ddp, or FSDP's options."""

import json
import sys

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.strategies import FSDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(8, 9), nn.Tanh(), nn.Linear(9, 9)), nn.Linear(9, 2)
        self.losses = []

    def training_step(self, batch):
        loss = F.cross_entropy(self.head(self.body(batch[0])), batch[1])
        self.losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def validation_step(self, batch):
        self.log("loss", F.cross_entropy(self.head(self.body(batch[0])), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class ByHand(Classifier):
    """Takes two steps for each batch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.head = nn.Sequential(self.head)  # FSDP gathers the outermost module's own parameters only once a call.

    def training_step(self, batch):
        for _ in range(2):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch))
            self.optimizers().step()


def placement():
    if not sys.argv[1:]:
        return {"accelerator": "cpu", "devices": 1}
    if sys.argv[1] == "ddp":
        return {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}
    policies = {"auto_wrap_policy": {nn.Sequential}, "activation_checkpointing_policy": {nn.Sequential}}
    return {"accelerator": "cuda", "devices": 2, "strategy": FSDPStrategy(**policies, **json.loads(sys.argv[1]))}


def fit(kind, seed, epochs, accumulated=2, **resuming):
    torch.manual_seed(seed)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=epochs, accumulate_grad_batches=accumulated, **quiet, **placement())
    model, loader = kind(), DataLoader(data, 8 // trainer.num_devices)
    ordered = torch.utils.data.DistributedSampler(data, trainer.num_devices, trainer.global_rank, shuffle=False)
    trainer.fit(model, DataLoader(data, loader.batch_size, sampler=ordered), loader, **resuming)
    trainer.save_checkpoint(f"epoch-{epochs}.ckpt")
    return trainer, {"losses": model.losses, "validation": trainer.callback_metrics["loss"].item()}


torch.manual_seed(0)
x = torch.randn(32, 8)
data = TensorDataset(x, (x.sum(1) > 0).long())
_, first = fit(Classifier, 0, 1)
trainer, resumed = fit(Classifier, 1, 2, ckpt_path="epoch-1.ckpt")
_, by_hand = fit(ByHand, 0, 1, accumulated=1)
if trainer.is_global_zero:
    print(json.dumps({"first": first, "resumed": resumed, "by hand": by_hand}))

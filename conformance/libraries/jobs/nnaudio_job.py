"""Trains a pitch classifier through a learnable mel spectrogram, resumes it, and takes nnAudio's other transforms."""

import json

import torch
from nnAudio import features
from torch import nn

RATE = 8000
torch.manual_seed(0)
labels = torch.arange(12) % 4
seconds = torch.arange(4096) / RATE
sounds = torch.sin(2 * torch.pi * 220 * (labels[:, None] + 1) * seconds) + 0.3 * torch.randn(12, 4096)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.mel = features.MelSpectrogram(
            RATE, n_fft=128, n_mels=16, hop_length=64, trainable_mel=True, trainable_STFT=True, verbose=False
        )
        self.head = nn.Linear(16, 4)

    def forward(self, sounds):
        return self.head(torch.asinh(self.mel(sounds)).mean(-1))


def build():
    model = Classifier()
    groups = [{"params": model.mel.parameters(), "lr": 1e-5}, {"params": model.head.parameters()}]
    return model, torch.optim.SGD(groups, lr=0.1, momentum=0.9)


def train(model, optimizer):
    losses = []
    for _ in range(5):
        loss = nn.functional.cross_entropy(model(sounds), labels)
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

stft = features.STFT(n_fft=128, hop_length=32, sr=RATE, iSTFT=True, verbose=False)
transforms = {
    "mfcc": features.MFCC(RATE, n_mfcc=8, n_fft=256, n_mels=20, verbose=False),
    "cqt": features.CQT(RATE, hop_length=256, fmin=220, n_bins=24, verbose=False),
    "octave_cqt": features.CQT2010v2(RATE, hop_length=256, fmin=220, n_bins=36, verbose=False),
    "gammatone": features.Gammatonegram(RATE, n_fft=256, n_bins=16, verbose=False),
}
results = {
    "losses": losses,
    "parameter_norms": {name: parameter.double().norm().item() for name, parameter in model.named_parameters()},
    "inverted": stft.inverse(stft(sounds), length=4096)[0, 1000:1008].tolist(),
    "spectra": {name: transform(sounds).abs().mean(dim=(0, 2)).tolist() for name, transform in transforms.items()},
}
print(json.dumps(results))

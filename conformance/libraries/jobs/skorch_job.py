"""Fits a network as a scikit-learn estimator, resumes it, pickles it and puts it through a grid search."""

import json
import pickle

import numpy as np
import torch
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from skorch.callbacks import Checkpoint, EpochScoring, GradientNormClipping, LRScheduler
from torch import nn


class Classifier(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, 2))

    def forward(self, x):
        return self.layers(x).softmax(-1)


def make_net(*callbacks):
    return NeuralNetClassifier(
        Classifier,
        optimizer=torch.optim.Adam,
        max_epochs=3,
        batch_size=32,
        iterator_train__shuffle=True,
        callbacks=[GradientNormClipping(1.0), *callbacks],
        verbose=0,
    )


torch.manual_seed(0)
x, y = make_classification(160, 10, random_state=0)
x = x.astype(np.float32)
checkpoint = Checkpoint(monitor=None, dirname="saved")
make_net(checkpoint, EpochScoring("roc_auc"), LRScheduler("ExponentialLR", gamma=0.9)).fit(x, y)

net = make_net(EpochScoring("roc_auc")).initialize()
net.load_params(checkpoint=checkpoint)
net.partial_fit(x, y)
results = {name: [float(v) for v in net.history[:, name]] for name in ("train_loss", "valid_loss", "roc_auc")}
results["probabilities"] = pickle.loads(pickle.dumps(net)).predict_proba(x[:4]).tolist()

grid = {"neuralnetclassifier__module__width": [4, 8]}
search = GridSearchCV(make_pipeline(StandardScaler(), make_net()), grid, cv=2, scoring="neg_log_loss").fit(x, y)
results |= {"search": search.cv_results_["mean_test_score"].tolist(), "best": search.best_params_}
print(json.dumps(results))

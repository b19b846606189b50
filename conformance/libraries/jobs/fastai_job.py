"""Fits tabular and image learners with the one-cycle policy, and saves, resumes and exports them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fastai.tabular.all import Categorify, FillMissing, Normalize, TabularDataLoaders, tabular_learner
from fastai.vision.all import (
    CategoryBlock,
    ConvLayer,
    ImageDataLoaders,
    Learner,
    PoolFlatten,
    accuracy,
    aug_transforms,
    load_learner,
    set_seed,
)
from PIL import Image
from torch import nn

set_seed(0)
random = np.random.default_rng(0)
table = pd.DataFrame({"size": random.normal(size=160), "age": random.normal(size=160)})
table["colour"] = random.choice(["red", "green", "blue"], 160)
table["label"] = np.where(table["size"] + (table["colour"] == "red") > 0.3, "yes", "no")
table.loc[::9, "age"] = np.nan
rows = TabularDataLoaders.from_df(
    table,
    procs=[Categorify, FillMissing, Normalize],
    cat_names=["colour"],
    cont_names=["size", "age"],
    y_names="label",
    y_block=CategoryBlock(),
    bs=32,
)

learner = tabular_learner(rows, layers=[16], metrics=accuracy)
learner.fit_one_cycle(2, 1e-2)
results = {"first": [list(epoch) for epoch in learner.recorder.values]}
learner.save("tabular")
learner = tabular_learner(rows, layers=[16], metrics=accuracy).load("tabular")
learner.fit(2, 1e-2)
results["resumed"] = [list(epoch) for epoch in learner.recorder.values]
learner.export("tabular.pkl")
results["prediction"] = load_learner("tabular.pkl").predict(table.iloc[1])[2].tolist()

names = [Path(f"{'dark' if index % 2 else 'light'}_{index}.png") for index in range(40)]
for name in names:
    Image.fromarray(random.integers(0, 128 if "dark" in name.stem else 256, (16, 16, 3), dtype=np.uint8)).save(name)
pictures = ImageDataLoaders.from_name_re(
    ".", names, r"([a-z]+)_\d+", seed=0, bs=8, batch_tfms=aug_transforms(), num_workers=2
)
model = nn.Sequential(ConvLayer(3, 8, stride=2), ConvLayer(8, 8), PoolFlatten(), nn.Linear(8, 2))
learner = Learner(pictures, model, metrics=accuracy)
learner.fit_one_cycle(2, 1e-2)
results["images"] = [list(epoch) for epoch in learner.recorder.values]
results["image_predictions"] = torch.as_tensor(learner.get_preds()[0])[:4].tolist()
print(json.dumps(results))

"""Tensors that are handed to other libraries, and their objects handed to ops, give what PyTorch's do."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn import linear_model, metrics, model_selection
from tqdm import tqdm

import clorch
from tests.oracle import fail_alike, sample


def axes():
    return Figure().add_subplot()


def postfix(**values):
    with tqdm(file=io.StringIO()) as bar:
        bar.set_postfix(**values)
        return bar.postfix


# Each gets the library, a matrix and its rows' labels.
USES = {
    "array": lambda lib, x, y: (np.asarray(x), np.array(x, "f8"), np.array([x[0], x[1]]), np.array(list(y))),
    "ufuncs": lambda lib, x, y: (np.exp(x), np.isnan(x), np.maximum(x, 0), np.sqrt(y[1])),
    "functions": lambda lib, x, y: (np.argmax(x, 1), np.transpose(x), np.stack([x, x]), np.unique(y), np.median(x)),
    "mean of losses": lambda lib, x, y: np.mean([x.sum(), x.max()]),
    "index an array": lambda lib, x, y: (np.arange(9)[y], np.arange(9)[y[1]], np.arange(6)[y > 0]),
    "array operands": lambda lib, x, y: (x + np.ones(3), np.float32(2) * x, x @ np.ones((3, 2)), y @ np.ones(6)),
    "frames": lambda lib, x, y: (pd.DataFrame(x).to_numpy(), pd.DataFrame({"x": x[:, 0], "y": y}).dtypes.tolist()),
    "series": lambda lib, x, y: (pd.Series(y).value_counts().to_dict(), pd.Series(range(9)).iloc[y].tolist()),
    "from pandas": lambda lib, x, y: (lib.tensor(pd.Series([1, 2])), lib.Tensor(pd.Series([0.5]))),
    "pandas as an index": lambda lib, x, y: (x[pd.Series([1, 2])], x[pd.Index([0]), 1], y[pd.Series(y) > 0]),
    "plot": lambda lib, x, y: [line.get_xydata() for line in axes().plot(y, x) + axes().plot(list(x[0]))],
    "pictures": lambda lib, x, y: (axes().imshow(x).get_array(), axes().scatter(x[:, 0], x[:, 1], c=y).get_array()),
    "columns": lambda lib, x, y: (axes().hist(x)[0], axes().boxplot(x)["medians"][0].get_ydata()),
    "metrics": lambda lib, x, y: (metrics.confusion_matrix(y, x.argmax(1)), metrics.roc_auc_score(y > 0, x[:, 0])),
    "estimators": lambda lib, x, y: linear_model.Ridge().fit(x, y).predict(x),
    "split": lambda lib, x, y: model_selection.train_test_split(x, y, random_state=0),
    "progress": lambda lib, x, y: (list(tqdm(y, file=io.StringIO())), postfix(loss=x[0, 0], label=y[1])),
    "formats": lambda lib, x, y: f"{x[0, 0]:.3f} {y[1]:03d} {y[2]} {y}",
}


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert type(ours).__name__ == type(theirs).__name__
        assert str(getattr(ours, "dtype", None)) == str(getattr(theirs, "dtype", None))
        if hasattr(theirs, "dtype"):
            np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-6)
        else:
            assert ours == theirs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", USES)
def test_use(name):
    expected = USES[name](torch, sample(torch, 6, 3), torch.arange(6) % 3)
    assert_same(USES[name](clorch, sample(clorch, 6, 3), clorch.arange(6) % 3), expected)


@pytest.mark.parametrize("use", [np.asarray, np.exp, pd.Series, lambda x: axes().plot(x), lambda x: np.mean(list(x))])
def test_a_tensor_with_a_history_is_refused(use):
    fail_alike(lambda lib: use(sample(lib, 3, grad=True) * 2), "detach")

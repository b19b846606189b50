"""A model's inner values, under torchvision's names."""

import hashlib
import json
from pathlib import Path

import pytest

import clorch
from clorch.vision import models, ops
from clorch.vision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from tests.fx.models import network
from tests.fx.test_modules import COPIES
from tests.oracle import sample

# For each model, a digest of what torchvision 0.28 returns, made as in the test below.
DIGESTS = json.loads(Path(__file__).with_name("node_names_0_28.json").read_text())
OPTIONS = {
    "inception_v3": {"init_weights": False, "transform_input": True},
    "fcn_resnet50": {"weights_backbone": None, "aux_loss": True},
    "deeplabv3_resnet50": {"weights_backbone": None},
}
QUICK = ("resnet18", "vit_b_32")


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.long) for n in DIGESTS])
def test_nodes_have_torchvisions_names(name):
    with clorch.device("meta"):
        model = models.get_model(name, **OPTIONS.get(name, {}))
    names = get_graph_node_names(model, suppress_diff_warning=True)
    assert hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16] == DIGESTS[name], names


@pytest.mark.parametrize("copied", [lambda module: module, *COPIES])
def test_values_are_the_models_in_each_mode(copied):
    model, x = network(clorch).eval(), sample(clorch, 3, 4)
    extractor = copied(create_feature_extractor(model, {"blocks.0": "block", "blocks.0.layers.0": "linear"}))
    assert not model.training and not extractor.training and "HeadLayer.weight" not in extractor.state_dict()
    for mode in (False, True):
        clorch.manual_seed(0)
        found = extractor.train(mode)(x)
        clorch.manual_seed(0)
        block = model.train(mode).blocks[0]
        assert list(found) == ["linear", "block"]
        clorch.testing.assert_close(found, {"linear": block.layers[0](x), "block": block(x)})


def test_modes_that_differ():
    class Auxiliary(clorch.nn.Module):
        def forward(self, x):
            x = ops.stochastic_depth(x, 0.0, "row")
            return x.neg() if self.training else x.exp()

    model, x = Auxiliary(), clorch.ones(1)
    with pytest.warns(UserWarning, match="different nodes"):
        assert get_graph_node_names(model) == (["x", "stochastic_depth", "neg"], ["x", "stochastic_depth", "exp"])
    with pytest.raises(ValueError, match="no node 'neg'"):
        create_feature_extractor(model, ["neg"], suppress_diff_warning=True)
    with pytest.raises(ValueError, match="either return_nodes"):
        create_feature_extractor(model, train_return_nodes=["neg"])
    extractor = create_feature_extractor(model, None, ["neg"], ["exp"], suppress_diff_warning=True)
    assert model.training and (list(extractor(x)), list(extractor.eval()(x))) == (["neg"], ["exp"])

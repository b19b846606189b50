"""`clorch.to_jax`, against the same module in PyTorch."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

import clorch
from tests.processes import run_python

RANDOM = np.random.default_rng(0)
IMAGES, TOKENS = RANDOM.normal(size=(4, 2, 6, 6)).astype("f"), RANDOM.integers(0, 7, (3, 5))
ROWS = RANDOM.normal(size=(4, 3)).astype("f")


def close(ours, theirs, tolerance=2e-5):
    theirs = jax.tree.map(lambda each: each.detach().numpy() if hasattr(each, "detach") else each, theirs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), ours, theirs)


def module(lib, forward, **members):
    made = type("Model", (lib.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, member)
    return made


def convolutional(lib):
    nn = lib.nn
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, 2))


def language(lib):
    def forward(self, tokens):
        hidden = self.layer(self.embed(tokens) + self.embed(lib.arange(tokens.shape[1])))
        return lib.nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten(), reduction="none")

    embed, head = lib.nn.Embedding(7, 4, padding_idx=0), lib.nn.Linear(4, 7, bias=False)
    head.weight = embed.weight
    layer = lib.nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
    return module(lib, forward, embed=embed, head=head, layer=layer)


def recurrent(lib):
    return module(lib, lambda self, x: self.cell(x)[0].T, cell=lib.nn.LSTM(3, 2))


def with_its_own_gradients(lib):
    class Reversed(lib.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, grad: -3 * grad)

    def forward(self, x):
        hidden = self.layer(x)
        with lib.no_grad():
            scale = hidden.abs().max()
        if hidden.requires_grad:
            hidden.register_hook(lambda grad: grad.clamp(-1, 1))
        kinked = (hidden - hidden.detach()).relu() + (hidden - hidden.detach()).abs()
        return Reversed.apply(hidden) / scale + (hidden.round() - hidden).detach() + hidden + kinked

    return module(lib, forward, layer=lib.nn.Linear(3, 2))


def both(build):
    for lib in (clorch, torch):
        lib.manual_seed(0)
        yield build(lib)


def loss_of(apply):
    def loss(parameters, state, x):
        result, state = apply({**state, "parameters": parameters}, x)
        return jnp.sin(result).sum(), state

    return loss


MODELS = [(convolutional, IMAGES), (language, TOKENS), (with_its_own_gradients, ROWS)]


@pytest.mark.parametrize("is_wide", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(("build", "x"), [*MODELS, pytest.param(recurrent, ROWS, marks=pytest.mark.long)])
def test_losses_gradients_and_buffers_are_pytorchs(build, x, is_wide):
    ours, theirs = both(build)
    with jax.enable_x64(is_wide):
        state, apply = clorch.to_jax(ours)
        (loss, new), gradients = jax.jit(jax.value_and_grad(loss_of(apply), has_aux=True))(
            state["parameters"], state, x
        )
    expected = theirs(torch.tensor(x)).sin().sum()
    expected.backward()
    close((loss, new["buffers"]), (expected, dict(theirs.named_buffers())))
    close(gradients, {name: each.grad for name, each in theirs.named_parameters()})
    assert jax.tree.map(lambda each: each.dtype, new) == jax.tree.map(lambda each: each.dtype, state)


@pytest.mark.parametrize(("build", "x"), [MODELS[0], pytest.param(*MODELS[1], marks=pytest.mark.long)])
def test_training_in_a_scan_with_optax(build, x):
    ours, theirs = both(build)
    (state, apply), optimizer = clorch.to_jax(ours), optax.sgd(0.05, momentum=0.9)

    def step(carry, x):
        state, moments = carry
        (loss, state), gradients = jax.value_and_grad(loss_of(apply), has_aux=True)(state["parameters"], state, x)
        updates, moments = optimizer.update(gradients, moments)
        return ({**state, "parameters": optax.apply_updates(state["parameters"], updates)}, moments), loss

    (state, _), _ = jax.lax.scan(step, (state, optimizer.init(state["parameters"])), jnp.stack([x] * 3))
    reference = torch.optim.SGD(theirs.parameters(), 0.05, momentum=0.9)
    for _ in range(3):
        reference.zero_grad()
        theirs(torch.tensor(x)).sin().sum().backward()
        reference.step()
    close(state["parameters"] | state["buffers"], dict([*theirs.named_parameters(), *theirs.named_buffers()]), 1e-4)


@pytest.mark.long
def test_gradients_for_each_sample_and_through_a_scan():
    ours, theirs = both(language)
    state, apply = clorch.to_jax(ours)

    def loss(parameters, row):
        return apply({**state, "parameters": parameters}, row[None])[0].sum()

    each = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(state["parameters"], TOKENS)
    total = jax.grad(lambda p: jax.lax.scan(lambda sum, row: (sum + loss(p, row), None), 0.0, TOKENS)[0])
    expected = [torch.autograd.grad(theirs(row[None]).sum(), theirs.embed.weight)[0] for row in torch.tensor(TOKENS)]
    close(each["embed.weight"], torch.stack(expected))
    close(total(state["parameters"])["embed.weight"], sum(expected))


def test_second_derivatives_respect_detach():
    ours, theirs = both(lambda lib: module(lib, lambda s, x: s.layer(x).tanh() * x.detach(), layer=lib.nn.Linear(3, 3)))
    state, apply = clorch.to_jax(ours)

    def penalty(parameters):
        slope = jax.grad(lambda x: jnp.sin(apply({**state, "parameters": parameters}, x)[0]).sum())(ROWS)
        return (slope**2).sum()

    x = torch.tensor(ROWS, requires_grad=True)
    torch.autograd.grad(theirs(x).sin().sum(), x, create_graph=True)[0].square().sum().backward()
    close(
        jax.jit(jax.grad(penalty))(state["parameters"]), {name: each.grad for name, each in theirs.named_parameters()}
    )


def test_an_unused_result_adds_no_nan_and_complex_gradients_are_jaxs():
    _, apply = clorch.to_jax(module(clorch, lambda self, x: (x * (1 + 2j), (x * 0).log(), x.real.argmax())))
    z, state = jnp.array([1 + 1j, 2 - 3j]), {}
    ours = jax.grad(lambda z: jnp.abs(apply(state, z)[0][0] + 1).sum())(z)
    close(ours, jax.grad(lambda z: jnp.abs(z * (1 + 2j) + 1).sum())(z))


@pytest.mark.parametrize("is_recomputed", [False, True])
def test_randomness_follows_the_key_in_both_passes(is_recomputed):
    def forward(self, x):
        if is_recomputed:
            return clorch.utils.checkpoint.checkpoint(self.drop, x, use_reentrant=False), self.drop(x)
        return self.drop(x), self.drop(x)

    model, x = module(clorch, forward, drop=clorch.nn.Dropout()), jnp.ones(1000)
    state, apply = clorch.to_jax(model)
    model.eval()
    before = clorch.get_rng_state()
    (first, second), _ = apply(state, x, rng=jax.random.key(0))
    assert 400 < (first == 0).sum() < 600 and 400 < (first != second).sum() < 600
    assert 400 < (first != apply(state, x, rng=jax.random.PRNGKey(1))[0][0]).sum() < 600
    close(jax.grad(lambda x: apply(state, x, rng=jax.random.key(0))[0][0].sum())(x), first)
    assert clorch.equal(before, clorch.get_rng_state()) and not model.drop.training
    with pytest.raises(TypeError, match=r"(?s)Pass a key.*test_to_jax\.py"):
        apply(state, x)


def test_assigned_buffers_frozen_parameters_and_results_of_any_form():
    def forward(self, x, *, scale, extra=None):
        self.total, self.last = self.total + x.sum(0), x
        return collections.OrderedDict(largest=(self.layer(x) * self.plain * scale).max(1), name="text", nothing=extra)

    model = module(clorch, forward, layer=clorch.nn.Linear(3, 2), plain=clorch.tensor([1.0, 2.0]))
    model.register_buffer("total", clorch.zeros(3), persistent=False)
    model.layer.bias.requires_grad_(False)
    state, apply = clorch.to_jax(model)
    assert {group: list(each) for group, each in state.items()} == {
        "parameters": ["layer.weight"],
        "frozen": ["layer.bias"],
        "buffers": ["total"],
    }
    for scale in (2, -1.5):
        result, state = apply(state, ROWS, scale=scale)
    close(state["buffers"]["total"], 2 * ROWS.sum(0))
    assert not hasattr(model, "last") and not model.total.any()
    expected = model(clorch.tensor(ROWS), scale=-1.5)
    close(result.pop("largest"), tuple(expected["largest"]))
    assert result == {"name": "text", "nothing": None}


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda self, x: self.plain.add_(1), "register_buffer"),
        (lambda self, x: clorch.manual_seed(0), "such as a seed"),
        (lambda self, x: clorch.rand(1, generator=clorch.Generator()), "a generator of its own"),
    ],
)
def test_what_is_not_pure_is_refused_at_its_line(forward, message):
    model = module(clorch, forward, plain=clorch.zeros(1), layer=clorch.nn.Linear(1, 1))
    weight, (state, apply) = model.layer.weight, clorch.to_jax(model)
    with pytest.raises(clorch.jit.CaptureError, match=rf"(?s)line {forward.__code__.co_firstlineno}.*{message}"):
        apply(state, ROWS)
    assert model.layer.weight is weight and model.plain.item() == 0


def test_a_bad_index_gives_nan_and_attention_draws_from_the_key():
    model = language(clorch)
    model.layer.self_attn.dropout = 0.5
    state, apply = clorch.to_jax(model)
    first, second = (apply(state, TOKENS, rng=jax.random.key(seed))[0] for seed in (0, 1))
    assert np.isfinite(first).all() and not np.allclose(first, second)
    assert np.isnan(apply(state, TOKENS + 5, rng=jax.random.key(0))[0]).all()


def test_bad_states_and_arguments():
    layer = clorch.nn.Linear(3, 2)
    state, apply = clorch.to_jax(layer)
    with pytest.raises(TypeError, match="whole state"):
        apply(state["parameters"], ROWS)
    with pytest.raises(ValueError, match=r"lacks \['parameters'\]\['bias'\]"):
        apply({"parameters": {"weight": state["parameters"]["weight"]}}, ROWS)
    with pytest.raises(ValueError, match="bias has the shape"):
        apply({"parameters": state["parameters"] | {"bias": jnp.ones(1)}}, ROWS)
    with pytest.raises(TypeError, match=r"jax\(\) method"):
        apply(state, clorch.tensor(ROWS))
    with pytest.raises(TypeError, match="jax_enable_x64"):
        clorch.to_jax(layer.double())


@pytest.mark.long
def test_sharding_and_orbax(tmp_path):
    script = """
import sys, jax, numpy as np, orbax.checkpoint, clorch
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from tests.exporting.test_to_jax import IMAGES, TOKENS, close, convolutional, language, loss_of

mesh = Mesh(np.array(jax.devices()), ("data",))
for build, x in ((convolutional, IMAGES), (language, TOKENS[:2])):
    state, apply = clorch.to_jax(build(clorch))
    step = jax.jit(jax.grad(loss_of(apply), has_aux=True))
    alone = step(state["parameters"], state, x)
    spread = jax.device_put(x, NamedSharding(mesh, P("data")))
    close(step(state["parameters"], state, spread), alone)
    assert "all-reduce" in step.lower(state["parameters"], state, spread).compile().as_text()
local = jax.shard_map(lambda x: apply(state, x)[0], mesh=mesh, in_specs=P("data"), out_specs=P("data"), check_vma=False)
close(jax.jit(local)(spread), apply(state, x)[0])
with orbax.checkpoint.StandardCheckpointer() as files:
    files.save(sys.argv[1], state)
    files.wait_until_finished()
    close(files.restore(sys.argv[1], state), state, 0)
"""
    run_python("-c", script, tmp_path / "state", JAX_NUM_CPU_DEVICES=2)

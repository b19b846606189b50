"""The steps of train.py, written by hand for `jax.jit`: the same sizes, loss, clipping, AdamW and schedule.

The weights are drawn differently, so only the times compare. The last line printed is JSON.
"""

import argparse
import functools
import json
import math
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

ON_GPU = jax.default_backend() != "cpu"
random = np.random.default_rng(0)


class Weights:
    """Hands out the parameters in the order in which a model asks for them, and makes them on the first pass."""

    def __init__(self, given=None, dtype=jnp.float32):
        self.made, self.given, self.dtype = [], given and iter(given), dtype

    def __call__(self, *shape):
        if self.given:
            return next(self.given).astype(self.dtype)
        self.made.append(random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]) or 1))
        return jnp.zeros(shape)


def dense(w, x, width):
    return x.astype(w.dtype) @ w(x.shape[-1], width) + w(width)


def conv(w, x, channels, size, stride=1, padding=0):
    kernel, forms = w(size, size, x.shape[-1], channels), ("NHWC", "HWIO", "NHWC")
    pads = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(x.astype(w.dtype), kernel, (stride, stride), pads, dimension_numbers=forms)


def norm(w, x, axes):
    return jax.nn.standardize(x.astype(jnp.float32), axes) * w(x.shape[-1]) + w(x.shape[-1])


def mlp(w, x):
    return dense(w, jax.nn.relu(dense(w, jax.nn.relu(dense(w, x, 256)), 256)), 10)


def cnn(w, x):
    x = jax.nn.relu(conv(w, jax.nn.relu(conv(w, x, 32, 3) + w(32)), 64, 3) + w(64))
    x = x.reshape(len(x), 12, 2, 12, 2, 64).max((2, 4))
    return dense(w, jax.nn.relu(dense(w, x.reshape(len(x), -1), 128)), 10)


def resnet(w, x):
    x = conv(w, x, 64, 3, padding=1)
    for channels, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        inner = jax.nn.relu(norm(w, conv(w, x, channels, 3, stride, 1), (0, 1, 2)))
        inner = norm(w, conv(w, inner, channels, 3, 1, 1), (0, 1, 2))
        x = jax.nn.relu(inner + (conv(w, x, channels, 1, stride) if stride > 1 else x))
    return dense(w, x.mean((1, 2)), 10)


def lstm(w, tokens):
    gates, recurrent = dense(w, w(1000, 200)[tokens.T], 800), w(200, 800)

    def cell(state, given):
        keep_in, keep, candidate, show = jnp.split(given + state[0] @ recurrent, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(keep_in) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(memory)
        return (hidden, memory), hidden

    start = (jnp.zeros((len(tokens), 200)),) * 2
    return dense(w, jax.lax.scan(cell, start, gates, unroll=ON_GPU)[1].swapaxes(0, 1), 1000)


def gpt(layers, heads, width, vocab, w, tokens):
    table = w(vocab, width)
    x = (table[tokens] + w(tokens.shape[1], width)).astype(jnp.float32)
    for _ in range(layers):
        parts = jnp.split(dense(w, norm(w, x, -1), 3 * width), 3, -1)
        q, k, v = (part.reshape(*tokens.shape, heads, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn" if ON_GPU else None)
        x += dense(w, mixed.reshape(x.shape), width)
        x += dense(w, jax.nn.gelu(dense(w, norm(w, x, -1), 4 * width), approximate=False), width)
    return norm(w, x, -1).astype(w.dtype) @ table.T


# name: (model, input shape, classes, whether the inputs are tokens, whether a GPU runs it in bfloat16)
WORKLOADS = {
    "mlp": (mlp, (64, 784), 10, False, False),
    "cnn": (cnn, (64, 28, 28, 1), 10, False, False),
    "resnet": (resnet, (16, 32, 32, 3), 10, False, True),
    "lstm": (lstm, (20, 35), 1000, True, False),
    "gpt-small": (functools.partial(gpt, 4, 4, 128, 65), (12, 64), 65, True, True),
    "resnet-large": (resnet, (128, 64, 64, 3), 10, False, True),
    "gpt-baby": (functools.partial(gpt, 6, 6, 384, 65), (64, 256), 65, True, True),
    "gpt2": (functools.partial(gpt, 12, 12, 768, 50304), (8, 1024), 50304, True, True),
}

parser = argparse.ArgumentParser()
parser.add_argument("name", choices=WORKLOADS)
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--to-jax", action="store_true", help="take train.py's model through clorch.to_jax, on the CPU")
args = parser.parse_args()

model, shape, classes, on_tokens, low_precision = WORKLOADS[args.name]
if args.to_jax and len(shape) == 4:
    shape = (shape[0], shape[3], *shape[1:3])
pool = (8, *shape)
inputs = list(jnp.array(random.integers(classes, size=pool) if on_tokens else random.standard_normal(pool)))
targets = list(jnp.array(random.integers(classes, size=pool if on_tokens else pool[:2])))
if args.to_jax:
    import models
    import torch

    builders = {"lstm": models.WordLSTM, "gpt-small": lambda: models.GPT(4, 4, 128, 64, 65)}
    others, apply = torch.to_jax((builders.get(args.name) or getattr(models, args.name))())
    parameters = others.pop("parameters")
else:
    first, others = Weights(), None
    jax.eval_shape(functools.partial(model, first), inputs[0])
    parameters = [jnp.array(weight) for weight in first.made]
schedule = optax.cosine_decay_schedule(3e-4, args.steps)
optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.01))
state = optimizer.init(parameters)


def loss_of(parameters, others, x, y):
    if args.to_jax:
        logits, others = apply({**others, "parameters": parameters}, x, rng=jax.random.key(0))
        del others["parameters"]
    else:
        logits = model(Weights(parameters, jnp.bfloat16 if low_precision and ON_GPU else jnp.float32), x)
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), y).mean(), others


# The option that clorch chooses for convolutions on the CPU. Without it they take up to three times as long.
tuned = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


@functools.partial(jax.jit, donate_argnums=(0, 1), compiler_options=tuned if model in (cnn, resnet) else None)
def train(parameters, state, others, x, y):
    (loss, others), gradients = jax.value_and_grad(loss_of, has_aux=True)(parameters, others, x, y)
    updates, state = optimizer.update(gradients, state, parameters)
    return optax.apply_updates(parameters, updates), state, others, loss


losses, seconds = [], []
for step in range(args.steps):
    start = time.perf_counter()
    parameters, state, others, loss = train(parameters, state, others, inputs[step % 8], targets[step % 8])
    losses.append(loss.item())
    seconds.append(time.perf_counter() - start)

step_ms = statistics.median(seconds[args.steps // 2 :]) * 1e3
times = {"step_ms": step_ms, "total_s": sum(seconds), "first_s": seconds[0], "slowest_s": max(seconds)}
print(json.dumps({"values": losses[:10], "steps": args.steps, **times}))

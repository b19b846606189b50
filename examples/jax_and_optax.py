"""Teaches a torch.nn network to throw a ball at a target, through a simulator written in JAX, with an optax optimizer.

python -m clorch examples/jax_and_optax.py
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from tqdm import trange

import clorch as torch
from clorch import nn

GRAVITY, DRAG, FLIGHT_SECONDS, TICKS = 9.81, 0.05, 2.0, 40

parser = argparse.ArgumentParser(description="Train a network through a JAX simulator, with an optax optimizer.")
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--quick", action="store_const", dest="steps", const=300, help="train for 300 steps")
args = parser.parse_args()


@jax.vmap
def fly(velocity):
    """Plain JAX: where a ball is at the end of its flight through the air."""
    seconds = FLIGHT_SECONDS / TICKS

    def tick(velocity, _):
        velocity -= seconds * (jnp.array([0, GRAVITY]) + DRAG * jnp.linalg.norm(velocity) * velocity)
        return velocity, seconds * velocity

    return jax.lax.scan(tick, velocity, length=TICKS)[1].sum(axis=0)


def aim(targets):
    """Plain PyTorch: the velocity of the throw. The network works with numbers near 1."""
    return 10 * model(targets / 5 - 1)


def mean_miss(targets):
    """`from_jax` and `jax()` pass arrays across without copying them."""
    velocities = aim(torch.from_jax(targets)).jax()
    return jnp.linalg.norm(fly(velocities) - targets, axis=1).mean()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))
rule = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(1e-2, args.steps)))
optimizer = torch.optim.Optax(model.parameters(), rule)
test_targets = jax.random.uniform(jax.random.key(0), (1000, 2), maxval=10)
print(f"Mean miss before training: {mean_miss(test_targets):.3f} m")

progress = trange(args.steps, unit="step")
for _ in progress:
    targets = 10 * torch.rand(64, 2)
    optimizer.zero_grad()
    # Gradients flow through `fly`, and the network, the simulator and the optimizer compile into one program.
    loss = nn.functional.mse_loss(torch.call_jax(fly, aim(targets)), targets)
    loss.backward()
    optimizer.step()
    progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)

print(f"Mean miss after training: {mean_miss(test_targets):.3f} m")

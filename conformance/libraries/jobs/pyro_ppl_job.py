"""Fits a Bayesian regression by SVI, resumes it and samples it by HMC, then fits a mixture by enumeration."""

import json

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import HMC, MCMC, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta
from pyro.optim import ClippedAdam
from torch.distributions import constraints


def regression(x, y=None):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(3), 1.0).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(0.0, 1.0))
    with pyro.plate("data", len(x)):
        pyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def guide(x, y=None):
    mean = pyro.param("mean", torch.zeros(3))
    spread = pyro.param("spread", 0.1 * torch.eye(3), constraint=constraints.lower_cholesky)
    pyro.sample("weights", dist.MultivariateNormal(mean, scale_tril=spread))
    pyro.sample("noise", dist.LogNormal(pyro.param("log_noise", torch.tensor(0.0)), 0.1))


@config_enumerate
def mixture(points):
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
    centres = pyro.sample("centres", dist.Normal(torch.tensor([-1.0, 1.0]), 3.0).to_event(1))
    with pyro.plate("points", len(points)):
        cluster = pyro.sample("cluster", dist.Categorical(shares))
        pyro.sample("point", dist.Normal(centres[cluster], 1.0), obs=points)


pyro.set_rng_seed(0)
x = torch.randn(40, 3)
y = x @ torch.tensor([1.0, -0.5, 0.2]) + 0.5 * torch.randn(40)

optimizer = ClippedAdam({"lr": 0.05})
svi = SVI(regression, guide, optimizer, Trace_ELBO())
results = {"first": [svi.step(x, y) for _ in range(10)]}
torch.save(pyro.get_param_store().get_state(), "parameters.pt")
optimizer.save("optimizer.pt")

pyro.clear_param_store()
pyro.get_param_store().set_state(torch.load("parameters.pt", weights_only=False))
optimizer = ClippedAdam({"lr": 0.05})
optimizer.load("optimizer.pt")
svi = SVI(regression, guide, optimizer, Trace_ELBO())
results["resumed"] = [svi.step(x, y) for _ in range(10)]
results["parameters"] = {name: value.tolist() for name, value in pyro.get_param_store().items()}
results["predicted"] = Predictive(regression, guide=guide, num_samples=8)(x[:4])["y"].mean(0).tolist()

kernel = HMC(regression, step_size=0.03, num_steps=4, adapt_step_size=False, adapt_mass_matrix=False)
start = {"weights": pyro.param("mean").detach(), "noise": torch.tensor(0.0)}
chain = MCMC(kernel, num_samples=10, warmup_steps=2, initial_params=start, disable_progbar=True)
chain.run(x, y)
results["posterior"] = {name: draws.mean(0).tolist() for name, draws in chain.get_samples().items()}

points = torch.cat([torch.randn(20) - 2, torch.randn(10) + 3])
modes = AutoDelta(pyro.poutine.block(mixture, hide=["cluster"]))
svi = SVI(mixture, modes, pyro.optim.Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
results["mixture"] = [svi.step(points) for _ in range(10)]
results["modes"] = {name: value.tolist() for name, value in modes.median().items()}
print(json.dumps(results))

"""Runs two rounds of Bayesian optimization, the second from the saved model, and scores a batch by Monte Carlo."""

import json

import torch
from botorch.acquisition import LogExpectedImprovement, qUpperConfidenceBound
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.sampling import draw_sobol_samples
from gpytorch.mlls import ExactMarginalLogLikelihood


def objective(points):
    return -(points - 0.6).square().sum(-1, keepdim=True) + 0.05 * torch.randn(len(points), 1, dtype=points.dtype)


torch.manual_seed(0)
bounds = torch.tensor([[0.0, 0.0], [2.0, 2.0]], dtype=torch.float64)
x = draw_sobol_samples(bounds, n=10, q=1, seed=0).squeeze(1)
y = objective(x)
rounds = []
for resume in (False, True):
    model = SingleTaskGP(x, y, input_transform=Normalize(2, bounds=bounds))
    if resume:
        model.load_state_dict(torch.load("model.pt"))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    torch.save(model.state_dict(), "model.pt")
    improvement = LogExpectedImprovement(model, best_f=y.max())
    candidate, value = optimize_acqf(improvement, bounds, q=1, num_restarts=2, raw_samples=16)
    rounds.append(
        {
            "lengthscale": model.covar_module.lengthscale.tolist(),
            "noise": model.likelihood.noise.item(),
            "candidate": candidate.tolist(),
            "improvement": value.item(),
        }
    )
    x, y = torch.cat([x, candidate]), torch.cat([y, objective(candidate)])

batches = draw_sobol_samples(bounds, n=3, q=2, seed=1).requires_grad_()
scores = qUpperConfidenceBound(model, beta=0.5, sampler=SobolQMCNormalSampler(torch.Size([32]), seed=0))(batches)
scores.sum().backward()
print(json.dumps({"rounds": rounds, "scores": scores.tolist(), "gradient": batches.grad.tolist()}))

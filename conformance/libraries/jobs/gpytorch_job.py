"""Fits an exact GP and a variational GP classifier, resumes each, and predicts."""

import json

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.variational import CholeskyVariationalDistribution, VariationalStrategy


class Regressor(gpytorch.models.ExactGP):
    def __init__(self):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = ScaleKernel(RBFKernel(ard_num_dims=2, lengthscale_prior=gpytorch.priors.GammaPrior(3.0, 6.0)))

    def forward(self, points):
        return MultivariateNormal(self.mean(points), self.kernel(points))

    def objective(self):
        return gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)(self(x), y)


class Classifier(gpytorch.models.ApproximateGP):
    def __init__(self):
        super().__init__(VariationalStrategy(self, torch.rand(6, 2), CholeskyVariationalDistribution(6)))
        self.mean = gpytorch.means.ZeroMean()
        self.kernel = ScaleKernel(MaternKernel(nu=1.5))
        self.likelihood = gpytorch.likelihoods.BernoulliLikelihood()

    def forward(self, points):
        return MultivariateNormal(self.mean(points), self.kernel(points))

    def objective(self):
        return gpytorch.mlls.VariationalELBO(self.likelihood, self, len(x))(self(x), (y > 0).float())


def train(kind, resume):
    model = kind()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    if resume:
        for part, state in zip((model, optimizer), torch.load("state.pt"), strict=True):
            part.load_state_dict(state)
    losses = []
    for _ in range(6):
        optimizer.zero_grad()
        loss = -model.objective()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.save((model.state_dict(), optimizer.state_dict()), "state.pt")
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        predicted = model.likelihood(model.eval()(unseen))
        return {"losses": losses, "mean": predicted.mean.tolist(), "variance": predicted.variance.tolist()}


torch.manual_seed(0)
x, unseen = torch.rand(30, 2), torch.rand(4, 2)
y = torch.sin(6 * x[:, 0]) + 0.3 * x[:, 1] + 0.1 * torch.randn(30)
print(json.dumps({kind.__name__: [train(kind, False), train(kind, True)] for kind in (Regressor, Classifier)}))

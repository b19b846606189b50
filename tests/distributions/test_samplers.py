"""The ops behind the samples, and the gradients that flow through them."""

import numpy as np
import pytest
from scipy import special, stats

import clorch
from clorch import distributions as D
from clorch._operators import weighted_sampling
from clorch._runtime.random import rejection
from conformance import distributions_probes as probes
from tests.oracle import agree, fail_alike


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rejection_samplers_follow_pytorchs_stream(dtype):
    def body(lib):
        def rows(*values):
            return lib.tensor(values, dtype=getattr(lib, dtype)).expand(100, -1)

        shapes, own = rows(0.0, 1e-3, 0.4, 1.0, 2.5, 800.0), lib.Generator().manual_seed(5)
        return [
            lib._standard_gamma(shapes),
            lib.randn(3),
            lib._standard_gamma(shapes.T, own),
            lib._sample_dirichlet(shapes[:, 1:]),
            lib.binomial(rows(0, 5, 5, 5, 19, 40, 40, 5000), rows(0.5, 0, 1, 0.3, 0.5, 0.4, 0.95, 0.7)),
            lib.rand(3),
        ]

    agree(body, executors=("cold",))


def test_parameters_that_are_not_finite_end_the_loop():
    odd = clorch.tensor([np.nan, np.inf])
    for samples in (clorch._standard_gamma(odd), clorch.binomial(odd, clorch.tensor(0.5))):
        np.testing.assert_array_equal(samples.numpy(), odd.numpy())
    assert D.VonMises(0.0, odd[0], validate_args=False).sample().isnan()


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.binomial(lib.tensor([3]), lib.tensor([0.5])),
        lambda lib: lib.binomial(lib.ones(2), lib.ones(2).double()),
        lambda lib: lib.binomial(lib.ones(2), lib.ones(3)),
        lambda lib: lib.binomial(lib.ones(2).requires_grad_(), lib.ones(2)).sum().backward(),
        lambda lib: lib._standard_gamma(lib.tensor([3])),
        lambda lib: lib._sample_dirichlet(lib.ones(2).half()),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)


def quantile_slope(cdf, density, parameter):
    step = 1e-6 * parameter
    return -(cdf(parameter + step) - cdf(parameter - step)) / (2 * step) / density


def test_implicit_gradients_are_exact(executor):
    clorch.manual_seed(0)
    a, b = (np.tile(row, 20) for row in ([0.3, 1.0, 2.0, 9.0, 400.0], [0.8, 1.0, 50.0, 3.0, 700.0]))
    first, second = (clorch.tensor(each, requires_grad=True) for each in (a, b))
    gammas, betas = D.Gamma(first, 1.0).rsample(), D.Beta(first, second).rsample()
    found = [*clorch.autograd.grad(gammas.sum(), first), *clorch.autograd.grad(betas.sum(), (first, second))]
    g, x = gammas.detach().numpy(), betas.detach().numpy()
    expected = [
        quantile_slope(lambda a: special.gammainc(a, g), stats.gamma.pdf(g, a), a),
        quantile_slope(lambda a: special.betainc(a, b, x), stats.beta.pdf(x, a, b), a),
        quantile_slope(lambda b: special.betainc(a, b, x), stats.beta.pdf(x, a, b), b),
    ]
    np.testing.assert_allclose([each.numpy() for each in found], expected, rtol=1e-6)


def test_each_samples_gradient_is_close_to_pytorchs_approximation():
    def body(lib):
        shapes = lib.tensor([0.5, 1.5, 6.0], requires_grad=True)
        laws = (lib.distributions.Dirichlet(shapes), lib.distributions.StudentT(shapes + 2))
        return [lib.autograd.grad(law.rsample((4,)).cos().sum(), shapes) for law in laws]

    agree(body, executors=("cold",), tolerance=2e-3)


def test_gradients_of_samples_that_underflow_are_finite():
    shapes = clorch.tensor([1e-4, 1e-3, 1e4], requires_grad=True)
    for law in (D.Gamma(shapes, 10.0), D.Dirichlet(shapes), D.Dirichlet(shapes[:1])):
        samples = law.rsample((50,))
        assert (samples > 0).all()
        assert clorch.autograd.grad(samples.square().sum(), shapes)[0].isfinite().all()


def test_samplers_inside_a_kernel():
    """A GPU and vmap use these."""
    clorch.manual_seed(0)
    threes = clorch.full((2, 2000), 3.0)
    gammas = clorch.vmap(clorch._standard_gamma, randomness="different")(threes)
    assert stats.kstest(gammas.numpy().ravel(), stats.gamma(3).cdf).pvalue > 1e-3
    assert not gammas[0].equal(gammas[1])
    assert clorch.equal(*clorch.vmap(clorch._standard_gamma, randomness="same")(threes))
    counts = weighted_sampling._keyed([threes, threes / 10], 1, 0, "binomial").long().flatten().bincount()
    assert stats.chisquare(counts.numpy(), 4000 * stats.binom(3, 0.3).pmf(range(4))).pvalue > 1e-3


def test_the_statistical_checks_catch_a_wrong_sampler(monkeypatch):
    import torch

    def verdicts():
        found = []
        for lib, seed in ((clorch, 1), (torch, 2)):
            lib.manual_seed(seed)
            make = probes.Maker(lib, lib.float64, grad=True)
            law = make(probes.Make("Gamma", [2.0], 3.0))
            found.append((probes.projections(law, probes.DRAWS), probes.gradient_estimates(make, law, probes.DRAWS)))
        samples, slopes = zip(*found, strict=True)
        return probes.compare_samples(*samples) == probes.CONSISTENT, probes.compare_means(*slopes) == probes.CONSISTENT

    assert verdicts() == (True, True)
    right = rejection.gamma
    monkeypatch.setattr(rejection, "gamma", lambda stream, shape: 1.2 * right(stream, shape))
    assert not verdicts()[0]
    monkeypatch.undo()
    monkeypatch.setattr(D.gamma, "at_least_tiny", lambda sample: 1.2 * sample - 0.2 * sample.detach())
    assert verdicts() == (True, False)


def test_logistic_matches_scipy():
    loc, scale = (clorch.tensor(each, dtype=clorch.float64, requires_grad=True) for each in ([-1, 2], [0.5, 3]))
    ours, theirs = D.Logistic(loc, scale), stats.logistic([-1, 2], [0.5, 3])
    x, p = np.array([[-400.0], [-1.0], [0.3], [900.0]]), np.array([[0.0], [0.01], [0.7], [1.0]])
    pairs = [
        (ours.log_prob(clorch.tensor(x)), theirs.logpdf(x)),
        (ours.cdf(clorch.tensor(x)), theirs.cdf(x)),
        (ours.icdf(clorch.tensor(p)), theirs.ppf(p)),
        *zip((ours.mean, ours.mode, ours.variance), (theirs.mean(), theirs.median(), theirs.var()), strict=True),
        (ours.expand((2,)).entropy(), theirs.entropy()),
        (ours.stddev, theirs.std()),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found.detach().numpy(), expected, rtol=1e-12)
    clorch.manual_seed(0)
    samples = ours.rsample((5000,))
    assert stats.kstest(theirs.cdf(samples.detach().numpy()).ravel(), "uniform").pvalue > 1e-3
    clorch.testing.assert_close(clorch.autograd.grad(samples.sum(), scale)[0], ((samples - loc) / scale).sum(0))

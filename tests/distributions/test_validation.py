"""Validation raises what PyTorch raises, at the call, and leaves a training step compiled."""

import pytest

import clorch as torch
from clorch import distributions as D
from clorch import kernel_cache, nn
from tests.training import pending, program_runs


@pytest.mark.parametrize("size", [3, 200_000])
def test_data_on_the_host_fails_at_the_call(size):
    scale = nn.Parameter(torch.tensor([-1.0] * size))
    with pytest.raises(ValueError, match=r"(?s)parameter scale .* GreaterThan\(lower_bound=0.0\).*-1"):
        D.Normal(0.0, scale)
    with pytest.raises(ValueError, match="within the support"):
        D.Exponential(1.0).log_prob(scale)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pending_data_fails_at_the_call(executor, gpu, device):
    weight = nn.Parameter(torch.tensor([1.0, -1.0], device=device))
    with pytest.raises(ValueError, match=r"(?s)parameter scale .* GreaterThan\(lower_bound=0.0\).*-2"):
        D.Normal(0.0, weight * 2)


def test_a_sample_outside_pending_bounds_fails_at_the_call():
    low = pending(torch.zeros(2))
    with pytest.raises(ValueError, match="within the support Interval"):
        D.Uniform(low, low + 1).log_prob(torch.tensor(3.0))


def test_validation_can_be_turned_off():
    assert D.Normal(0.0, -1.0, validate_args=False).expand((2,)).log_prob(torch.tensor(0.0)).isnan().all()
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.OneHotCategorical(torch.ones(2)).log_prob(torch.ones(2)).isfinite()
        with pytest.raises(torch.linalg.LinAlgError):
            D.MultivariateNormal(torch.zeros(2), -torch.eye(2))
        with pytest.raises(ValueError):
            D.OneHotCategorical(torch.ones(2), validate_args=True).log_prob(torch.ones(2))
    finally:
        D.Distribution.set_default_validate_args(True)


def test_under_vmap_and_on_meta():
    entropy = torch.vmap(lambda scale: D.Normal(0.0, scale).entropy())
    torch.testing.assert_close(entropy(torch.ones(2)), D.Normal(0.0, torch.ones(2)).entropy())
    with pytest.raises(ValueError, match="scale"):
        entropy(torch.tensor([1.0, -1.0]))
    law = D.Gamma(torch.ones(3, device="meta"), 1.0)
    assert law.log_prob(law.rsample((2,))).shape == (2, 3)


def test_assert_async():
    torch._assert_async(torch.ones(1))
    with pytest.raises(RuntimeError, match="ambiguous"):
        torch._assert_async(torch.ones(2))
    with pytest.raises(RuntimeError, match="at once"):
        torch._assert_async(torch.zeros(1), "at once")
    with pytest.raises(RuntimeError, match="computed first"):
        torch._assert_async(pending(torch.zeros(1)), "computed first")


def autoencoder(outputs, inputs):
    posterior = D.Independent(D.Normal(outputs[:, :4], outputs[:, 4:].exp()), 1)
    prior = D.Independent(D.Normal(torch.zeros(4), 1.0), 1)
    likelihood = D.Bernoulli(logits=posterior.rsample()).log_prob((inputs > 0).float()).sum(-1)
    return (D.kl_divergence(posterior, prior) - likelihood).mean()


def policy_gradient(outputs, inputs):
    policy = D.Categorical(logits=outputs)
    old = D.Categorical(outputs.detach().softmax(-1))
    return (D.kl_divergence(old, policy) - policy.log_prob(policy.sample()) * inputs[:, 0] - policy.entropy()).mean()


def squashed_policy(outputs, inputs):
    normal = D.MultivariateNormal(outputs[:, :4], outputs[:, 4:].exp().diag_embed())
    policy = D.TransformedDistribution(normal, D.TanhTransform(cache_size=1))
    return policy.log_prob(policy.rsample()).mean()


@pytest.mark.parametrize("objective", [autoencoder, policy_gradient, squashed_policy])
@pytest.mark.parametrize("validates", [True, False])
def test_a_step_stays_compiled(objective, validates, monkeypatch, compiles_repeats):
    monkeypatch.setattr(D.Distribution, "_validate_args", validates)
    torch.manual_seed(0)
    model = nn.Linear(4, 8)
    optimizer = torch.optim.Adam(model.parameters())

    def train(steps):
        for _ in range(steps):
            inputs = torch.randn(16, 4)
            optimizer.zero_grad()
            loss = objective(model(inputs), inputs)
            loss.backward()
            optimizer.step()
            loss.item()

    train(8)
    runs, misses = program_runs(), kernel_cache.stats().misses
    train(5)
    assert program_runs() - runs >= 5 and kernel_cache.stats().misses == misses


@pytest.mark.parametrize("objective", [autoencoder, policy_gradient])
def test_jit_gives_the_same_numbers_and_still_validates(objective):
    def losses(step):
        torch.manual_seed(0)
        return torch.stack([step(torch.randn(16, 8), torch.randn(16, 4)) for _ in range(4)])

    jitted = torch.jit(objective)
    torch.testing.assert_close(losses(jitted), losses(objective))
    with pytest.raises(ValueError, match="parameter"):
        jitted(torch.full((16, 8), torch.nan), torch.ones(16, 4)).item()

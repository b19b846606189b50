"""Probability distributions, transforms of them, and the divergences between them."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributions import _kl_across, _kl_within, constraints, transforms, utils
from clorch.distributions.bernoulli import Bernoulli
from clorch.distributions.beta import Beta
from clorch.distributions.binomial import Binomial
from clorch.distributions.categorical import Categorical
from clorch.distributions.cauchy import Cauchy
from clorch.distributions.chi2 import Chi2
from clorch.distributions.constraint_registry import biject_to, transform_to
from clorch.distributions.continuous_bernoulli import ContinuousBernoulli
from clorch.distributions.dirichlet import Dirichlet
from clorch.distributions.distribution import Distribution
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.exponential import Exponential
from clorch.distributions.fishersnedecor import FisherSnedecor
from clorch.distributions.gamma import Gamma
from clorch.distributions.generalized_pareto import GeneralizedPareto
from clorch.distributions.geometric import Geometric
from clorch.distributions.gumbel import Gumbel
from clorch.distributions.half_cauchy import HalfCauchy
from clorch.distributions.half_normal import HalfNormal
from clorch.distributions.independent import Independent
from clorch.distributions.inverse_gamma import InverseGamma
from clorch.distributions.kl import kl_divergence, register_kl
from clorch.distributions.kumaraswamy import Kumaraswamy
from clorch.distributions.laplace import Laplace
from clorch.distributions.lkj_cholesky import LKJCholesky
from clorch.distributions.log_normal import LogNormal
from clorch.distributions.logistic import Logistic
from clorch.distributions.logistic_normal import LogisticNormal
from clorch.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from clorch.distributions.mixture_same_family import MixtureSameFamily
from clorch.distributions.multinomial import Multinomial
from clorch.distributions.multivariate_normal import MultivariateNormal
from clorch.distributions.negative_binomial import NegativeBinomial
from clorch.distributions.normal import Normal
from clorch.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from clorch.distributions.pareto import Pareto
from clorch.distributions.poisson import Poisson
from clorch.distributions.relaxed_bernoulli import RelaxedBernoulli
from clorch.distributions.relaxed_categorical import RelaxedOneHotCategorical
from clorch.distributions.studentT import StudentT
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from clorch.distributions.uniform import Uniform
from clorch.distributions.von_mises import VonMises
from clorch.distributions.weibull import Weibull
from clorch.distributions.wishart import Wishart

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "biject_to",
    "identity_transform",
    "kl_divergence",
    "register_kl",
    "transform_to",
]

__getattr__ = _missing_names(__name__)

"""What the OpInfo samples leave out: poles, wide ranges, exact results, overflow and the complex views."""

import math

import numpy as np
import pytest
import scipy.special

import clorch
from tests.oracle import agree, fail_alike, sample

EDGES = [-math.inf, -3.0, -2.5, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, 30.0, math.inf, math.nan]
UNARY = """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma entr erfc erfcx erfinv gammaln i0 i0e i1 i1e log_ndtr
    logit modified_bessel_k0 modified_bessel_k1 ndtr ndtri scaled_modified_bessel_k1 spherical_bessel_j0"""
BINARY = "gammainc gammaincc xlog1py xlogy zeta"
POLYNOMIALS = "chebyshev_polynomial_u shifted_chebyshev_polynomial_v hermite_polynomial_h legendre_polynomial_p"


@pytest.mark.long
def test_special_functions_at_poles_and_infinities():
    def body(lib):
        x = lib.tensor(EDGES)
        degrees = lib.tensor([-1, 0, 1, 2.5, 9, math.nan])
        results = {name: getattr(lib.special, name)(x) for name in UNARY.split()}
        results |= {name: getattr(lib.special, name)(x[1:, None], x[1:]) for name in BINARY.split()}
        results |= {name: getattr(lib.special, name)(x[:, None], degrees) for name in POLYNOMIALS.split()}
        return results, lib.polygamma(2, x[1:])

    agree(body)


def test_series_and_envelopes_reach_double_precision(executor):
    references = {
        "airy_ai": lambda x: scipy.special.airy(x)[0],
        "bessel_j0": scipy.special.j0,
        "bessel_j1": scipy.special.j1,
        "bessel_y0": scipy.special.y0,
        "bessel_y1": scipy.special.y1,
        "erfcx": scipy.special.erfcx,
        "scaled_modified_bessel_k0": scipy.special.k0e,
        "scaled_modified_bessel_k1": scipy.special.k1e,
    }
    points = np.linspace(-20, 60, 1000)
    results = {name: getattr(clorch.special, name)(clorch.tensor(points)) for name in references}
    for name, reference in references.items():
        np.testing.assert_allclose(results[name].numpy(), reference(points), rtol=1e-12, atol=1e-13, err_msg=name)


def test_results_that_programs_expect_to_be_exact():
    def body(lib):
        steps = lib.arange(-30.0, 31.0)
        powers = lib.exp2(steps)
        tens = lib.tensor([10.0**k for k in range(10)])
        scaled = lib.ldexp(lib.tensor([2.0**-100, 1.0, 0.0]), lib.tensor([200, -500, 5000]))
        return [
            powers == lib.tensor([2.0**k for k in range(-30, 31)]),
            powers.log2() == steps,
            tens.log10().frac() == 0,
            scaled,
            steps * 41 / 41 == steps,
            lib.div(steps * 41, 41, rounding_mode="trunc"),
        ]

    agree(body)


def test_integers_wrap_in_comparisons():
    def body(lib):
        unsigned, signed = lib.tensor([0, 44, 255], dtype=lib.uint8), lib.tensor([-128, 44, 127], dtype=lib.int8)
        return unsigned == 256, unsigned > -1, unsigned < 300, signed == 300, signed >= -200, unsigned.int() < 2**40

    agree(body)


@pytest.mark.filterwarnings("ignore:This overload")
def test_a_factor_may_come_second():
    def body(lib):
        x, y = sample(lib, 3), sample(lib, 3, seed=1)
        return lib.add(x, 2, y), x.clone().sub_(0.5, y), x.clone().addcmul_(3, y, y), lib.addcdiv(x, -1, x, y)

    agree(body)


def test_complex_parts_are_views():
    def body(lib):
        z = sample(lib, 2, 3, dtype="complex64")
        pairs = lib.view_as_real(z.T)
        z.real = 2
        z[1].imag.mul_(3)
        lib.view_as_complex(pairs)[0] += 1j
        return z, pairs, z.imag.stride(), z[1].imag.storage_offset()

    agree(body)


def test_gradients_pass_through_writes_to_complex_parts():
    def body(lib):
        z, x = sample(lib, 3, dtype="complex64", grad=True), sample(lib, 3, grad=True)
        written = z * 2
        real = written.real
        written.imag = x * x
        return lib.autograd.grad(written.abs().sum() + real.sin().sum(), (z, x))

    agree(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.ones(2, dtype=lib.uint8).clamp(max=300),
        lambda lib: lib.ones(2, dtype=lib.float16).clamp(min=-1e6),
        lambda lib: lib.ones(2, dtype=lib.uint8) ** 300,
        lambda lib: lib.ones(2, dtype=lib.uint8).add(1, alpha=300),
        lambda lib: lib.where(lib.ones(2) > 0, lib.ones(2, dtype=lib.int8), 300),
        lambda lib: lib.ones(2).add(1, alpha=True),
        lambda lib: lib.ones(2).lerp(lib.ones(2).double(), 0.5),
        lambda lib: lib.ones(2).float_power_(2),
        lambda lib: lib.ones(2, dtype=lib.complex64).abs_(),
        lambda lib: lib.ones(2).polygamma(-1),
        lambda lib: lib.view_as_complex(lib.ones(5)[1:].view(2, 2)),
    ],
)
def test_bad_input(body):
    fail_alike(body)


def test_lgamma_is_correctly_rounded():
    """Log-probabilities of counts subtract large values of it."""
    agree(lambda t: t.arange(1.0, 300.0).lgamma(), tolerance=1.2e-7)

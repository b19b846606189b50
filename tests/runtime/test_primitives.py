"""Each NumPy rule against XLA. A test's functions are compiled together, as one program."""

import functools
import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from clorch._runtime.host.interpreter import translate
from clorch._runtime.ir.arrays import tracing, with_numpy

TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-11}
VALID_1D = {"window_strides": (1,), "padding": "VALID"}
EDGES = [0.0, -0.0, np.nan, np.inf, -np.inf, 1.0, -1.0, 0.5, -0.5, 2.5, -2.5, 1.5]


def normal(*shape, dtype="float32", seed=0):
    generator = np.random.default_rng([seed, *shape])
    values = generator.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def integers(low, high, *shape, dtype="int32"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def case(function, *arrays, **options):
    return functools.partial(function, **options), arrays


def with_pullback(function):
    def both(*arrays):
        result, pullback = jax.vjp(function, *arrays)
        return result, pullback(result)

    return both


def translated(function, *arrays):
    with tracing():
        return translate(jax.make_jaxpr(function)(*arrays))


def check(*cases):
    with tracing():
        run_all = jax.jit(lambda inputs: [f(*arrays) for (f, _), arrays in zip(cases, inputs, strict=True)])
        compiled = run_all.lower([arrays for _, arrays in cases]).compile({"xla_backend_optimization_level": 0})
        expected = compiled([arrays for _, arrays in cases])
    for number, ((function, arrays), wanted) in enumerate(zip(cases, expected, strict=True)):
        label = f"case {number}: {function}"
        on_numpy = translated(function, *arrays)
        assert on_numpy is not None, label
        inputs = [np.array(array) for array in arrays]
        for array in inputs:
            array.flags.writeable = False
        for got, want in zip(with_numpy(on_numpy, *inputs), jax.tree.leaves(wanted), strict=True):
            assert_same(got, np.asarray(want), label)
        # LAPACK's wrappers do not all respect the read-only flag.
        assert [array.tobytes() for array in inputs] == [np.asarray(array).tobytes() for array in arrays], label


def assert_same(got, want, label):
    assert isinstance(got, np.ndarray), label
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    tolerance = TOLERANCES[want.dtype.name.replace("complex128", "float64")]
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance, err_msg=label)


def named(module, names):
    return [getattr(module, name) for name in names.split()]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_real_elementwise(dtype):
    x = np.concatenate([EDGES, normal(20)]).astype(dtype)
    pairs = np.repeat(x, len(x)), np.tile(x, len(x))
    unary = "abs acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor is_finite log log1p logistic"
    unary += " neg round rsqrt sign sin sinh sqrt square tan tanh erf erfc erf_inv lgamma stop_gradient"
    check(
        *(case(f, x) for f in [*named(lax, unary), jnp.rint, jnp.copy, lax.optimization_barrier]),
        *(case(f, *pairs) for f in named(lax, "add sub mul div rem max min pow atan2 eq ne lt le gt ge nextafter")),
        *(case(lax.integer_pow, x, y=y) for y in (0, 1, 2, 5, -1, -2)),
        case(lax.clamp, x[7], x, x[::-1]),
        case(lax.pow, x, integers(-3, 4, 32)),
        case(lax.select_n, integers(0, 3, 32), x, -x, x[::-1]),
        case(lax.select, x[5] > 0, x, -x),
        case(lax.reduce_precision, x, exponent_bits=2, mantissa_bits=3),
    )


def test_complex_elementwise():
    z, w = normal(9, dtype="complex64"), normal(9, dtype="complex64", seed=1)
    unary = "abs acos acosh asin asinh atan atanh conj cos exp expm1 imag log log1p logistic real rsqrt sign sqrt tanh"
    check(
        *(case(f, z) for f in named(lax, unary)),
        *(case(f, z, w) for f in named(lax, "add mul div pow eq max")),
        case(lax.complex, np.float32(EDGES), np.float32(EDGES[::-1])),
        case(lambda z: lax.log1p(z * 1e-12) * 1e12, z),
    )


def test_library_functions_and_their_pullbacks():
    x = normal(3, 4, dtype="float64")
    unit = 1 / (1 + np.exp(x))
    anywhere = named(jax.nn, "relu gelu silu softplus softmax log_softmax elu mish log_sigmoid hard_tanh")
    anywhere += named(jnp, "tanh sinc i0 var cumprod prod max sort") + named(special, "i0e i1e logsumexp ndtr digamma")
    inside = named(jnp, "log2 log10 arcsin arctanh") + named(special, "gammaln erfinv logit entr")
    check(
        *(case(with_pullback(f), x) for f in anywhere),
        *(case(with_pullback(f), unit) for f in inside),
        *(case(f, unit + 1, unit * 3) for f in named(special, "gammainc gammaincc zeta xlogy")),
        *(case(f, x) for f in (jnp.frexp, jax.checkpoint(jnp.sin), jax.device_put)),
        case(special.betainc, unit + 1, unit * 3, unit),
        case(special.polygamma, integers(0, 4, 3, 4), unit),
        case(jnp.ldexp, x, integers(-4, 4, 3, 4)),
        case(jnp.polyval, x[0], x),
        case(lambda: jnp.hanning(7)),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integers(dtype):
    limits = np.iinfo(dtype)
    x = np.array([0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, 100, limits.min, limits.max]).astype(dtype)
    pairs = np.repeat(x, len(x)), np.tile(x, len(x))
    binary = "add sub mul div rem max shift_left shift_right_arithmetic shift_right_logical bitwise_and bitwise_xor"
    check(
        *(case(f, *pairs) for f in [*named(lax, binary), jnp.floor_divide, jnp.remainder, jnp.bitwise_or]),
        *(case(f, x) for f in named(lax, "neg sign bitwise_not clz population_count cumsum cumprod cummax")),
        *(case(f, x, axes=(0,)) for f in named(lax, "reduce_sum reduce_prod reduce_min reduce_and reduce_xor")),
        case(lax.div, x[-2], x[4]),
        case(lax.integer_pow, x, y=3),
        case(lax.top_k, x, k=9),
    )


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_conversions():
    floats = np.array([*EDGES, 127.9, 255.5, -129, 2.0**31, 2.0**63, -(2.0**63), 1e30], "float32")
    sources = [floats, floats.astype("bfloat16"), floats.astype("float64"), floats[5], integers(-300, 300, 9)]
    sources += [np.complex64([1j, 2.5 - 1j, 0]), floats > 0]
    targets = ["bool", "uint8", "int32", "int64", "uint64", "float16", "bfloat16", "complex64"]
    check(
        *(case(lax.convert_element_type, x, new_dtype=dtype) for x in sources for dtype in targets),
        *(case(lax.bitcast_convert_type, normal(2, 3).T, new_dtype=dtype) for dtype in ("int32", "uint8", "int64")),
        case(lax.bitcast_convert_type, floats[5], new_dtype="int32"),
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_shapes(dtype):
    x = normal(3, 4, 5, dtype=dtype)
    paddings = [(1, 2, 0), (-1, 2, 1), (2, -3, 2), (-2, -1, 3), (-6, 4, 0), (4, -6, 0)]
    starts = [np.int32([1, 1, 2]), np.int32([-9, 9, 4])]
    check(
        case(lax.broadcast_in_dim, x[:, :1], shape=(3, 2, 4, 5), broadcast_dimensions=(0, 2, 3)),
        case(lax.reshape, x, new_sizes=(10, 6), dimensions=(2, 0, 1)),
        case(lambda x: (x.ravel(), x.T, x[1], x[1, 2, 3], x[::-1, 1::2], x[:0], jnp.tile(x, (2, 1, 2))), x),
        case(lambda x: (jnp.split(x, [1, 1, 3], 2), jnp.unstack(x, axis=1), jnp.unstack(x[0, 0])), x),
        case(lambda x: (jnp.stack([x, -x], 2), jnp.concatenate([x, x[:, :1]], 1), jnp.tril(x)), x),
        case(lambda: lax.broadcasted_iota(dtype, (2, 3, 4), 1)),
        *(case(lax.pad, x[0], x[1, 1, 1], padding_config=[(1, 0, 1), padding]) for padding in paddings),
        case(lax.pad, x[0, :0], x[1, 1, 1], padding_config=[(1, 1, 2), (0, 0, 0)]),
        *(case(lax.dynamic_slice, x, start, slice_sizes=(2, 2, 3)) for start in starts),
        *(case(lax.dynamic_update_slice, x, -x[:2, :2, :3], start) for start in starts),
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_reductions_and_ordering(dtype):
    x = normal(3, 4, 5, dtype=dtype)
    edges = np.array([EDGES, EDGES[::-1], [1, -np.nan, np.nan] * 4, [2, 0, 2] * 4], dtype)
    ties = integers(0, 3, 4, 12)

    def larger(a, b):
        first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1])

    check(
        *(case(f, x, axis=axis) for f in named(jnp, "sum prod max min any all") for axis in (None, (0, 2), ())),
        *(case(f, edges, axis=1) for f in named(jnp, "max min argmax argmin sort argsort")),
        *(case(f, edges, axis=1) for f in (lax.cummax, lax.cummin)),
        *(case(f, x, axis=1, reverse=r) for f in named(lax, "cumsum cumprod cumlogsumexp") for r in (False, True)),
        case(lambda x: (x.sum(1), x.max(1, initial=-9), (x > 0).all(1)), x[:, :0]),
        case(lambda *keys: lax.sort(keys, num_keys=2), ties, edges, ties[::-1]),
        case(jnp.sort, (ties + 1j * ties[::-1]).astype("complex64"), axis=0),
        case(lax.top_k, edges[[0, 1, 3]], k=12),
        case(lax.top_k, x, k=2, axis=1),
        *(case(jnp.searchsorted, np.sort(edges[0]), edges, side=side) for side in ("left", "right")),
        case(lambda x, i: lax.reduce((x, i), (np.array(-np.inf, dtype), 0 * i[0, 0]), larger, (1,)), x[0], ties[:, :5]),
    )


@pytest.mark.parametrize("axis", [0, (0, 1), (0, 2), (1, 2), None])
def test_long_sums_do_not_drift(axis):
    x = np.full((40000, 3, 2), 0.1, "float32")
    for operand in (x, x.T):
        (total,) = translated(functools.partial(jnp.sum, axis=axis), operand)(operand)
        assert_same(total, operand.sum(axis, "float64").astype("float32"), operand.shape)


def test_dot_general():
    forms = ["ij,jk->ik", "ji,kj->ik", "bij,bjk->bik", "ibj,kjb->bki", "i,i->", "i,j->ij", "bi,bi->b", "ijk,kjl->il"]
    sizes = {"b": 2, "i": 3, "j": 4, "k": 5, "l": 6}
    cases = []
    for form, dtype in itertools.product(forms, ["float32", "bfloat16", "complex64"]):
        shapes = [[sizes[letter] for letter in term] for term in form.split("->")[0].split(",")]
        cases.append(case(functools.partial(jnp.einsum, form), *(normal(*shape, dtype=dtype) for shape in shapes)))
    small = integers(-128, 128, 4, 4, dtype="int8")
    check(
        *cases,
        *(case(lax.dot, small, small, preferred_element_type=dtype) for dtype in ("int8", "int32")),
        case(jnp.matmul, small > 50, small > 0),
        case(jnp.matmul, normal(3, 0), normal(0, 2)),
        case(lambda x, y: jnp.broadcast_to(x, (3, 4)) @ y[::-1], normal(4), normal(4, 2)),
    )


def convolution(image_shape, kernel_shape, strides, padding, layout=("NHWC", "HWIO", "NHWC"), **options):
    function = functools.partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, dimension_numbers=layout, **options
    )
    return case(with_pullback(function), normal(*image_shape, dtype="float64"), normal(*kernel_shape, dtype="float64"))


def test_convolutions_and_their_pullbacks():
    same, uneven = [(1, 1), (1, 1)], [(2, -1), (-1, 3)]
    check(
        convolution((2, 6, 7, 3), (3, 3, 3, 4), (1, 1), same),
        convolution((2, 6, 7, 3), (3, 3, 3, 4), (2, 2), same),
        convolution((2, 6, 7, 3), (1, 1, 3, 4), (2, 2), "VALID"),
        convolution((2, 6, 7, 3), (2, 3, 3, 4), (2, 3), uneven, lhs_dilation=(4, 2), rhs_dilation=(2, 3)),
        convolution((2, 6, 7, 4), (3, 3, 2, 6), (1, 2), uneven, feature_group_count=2),
        convolution((2, 6, 7, 4), (3, 3, 1, 4), (2, 1), same, feature_group_count=4),
        convolution((2, 6, 7, 4), (3, 3, 1, 8), (1, 1), same, feature_group_count=4),
        convolution((4, 6, 7, 3), (3, 2, 3, 6), (1, 1), same, batch_group_count=2),
        convolution((2, 4, 9), (6, 2, 3), (2,), [(2, 0)], None, feature_group_count=2, rhs_dilation=(2,)),
        convolution((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), (1, 2, 1), "SAME", None),
        convolution((7, 3, 6, 2), (4, 3, 3, 2), (2, 1), same, ("WCHN", "OWIH", "HNWC")),
        convolution((2, 3), (4, 3), (), [], None),
        # These two need several blocks: of whole images, and of parts of one.
        convolution((9, 12, 12, 32), (3, 3, 32, 2), (1, 1), same),
        convolution((2, 40, 40, 32), (3, 3, 32, 2), (1, 1), same),
        case(lax.conv, normal(1, 2, 5, dtype="bfloat16"), normal(3, 2, 2, dtype="bfloat16"), **VALID_1D),
        case(lax.conv, integers(-9, 9, 1, 2, 5), integers(-9, 9, 3, 2, 2), **VALID_1D),
    )


def test_windows():
    x = normal(2, 7, 40)
    ties = np.round(x)
    broken = np.where(x > 1.5, np.nan, np.where(x < 0, -np.inf, x))
    geometries = [
        ((1, 2, 2), (1, 2, 2), "VALID"),
        ((1, 3, 3), (1, 2, 2), [(0, 0), (1, 1), (1, 2)]),
        ((2, 1, 18), (1, 3, 5), "SAME"),
    ]
    dilated = ((1, 2, 17), (1, 2, 3), [(0, 0), (1, 2), (2, 0)], (1, 2, 2), (1, 3, 2))
    monoids = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)]

    def pool(monoid, geometry):
        return lambda x: lax.reduce_window(x, x.dtype.type(monoid[0]), monoid[1], *geometry)

    check(
        *(case(with_pullback(pool(monoid, geometry)), ties) for monoid in monoids for geometry in geometries),
        *(case(pool(monoid, dilated), x) for monoid in monoids),
        case(with_pullback(pool(monoids[1], geometries[1])), broken),
        case(with_pullback(pool(monoids[1], geometries[0])), x.astype("bfloat16")),
        case(lambda x, tangent: jax.jvp(pool(monoids[1], geometries[1]), (x,), (tangent,)), x, ties),
        case(pool((1, lax.mul), geometries[1]), x),
        case(pool((-128, lax.max), geometries[1]), ties.astype("int8")),
    )


@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_gather_and_scatter(mode):
    x, rows = normal(5, 4, 6), np.array([[0, 4, 9], [-1, -8, 4]])
    starts = integers(-1, 6, 3, 5, 2)
    gather_numbers = lax.GatherDimensionNumbers((0, 2), (), (2, 1), (0,), (1,))
    scatter_numbers = lax.ScatterDimensionNumbers((0, 2), (), (2, 1), (0,), (1,))
    scatters = named(lax, "scatter_add scatter_sub scatter_mul scatter_min scatter_max")
    check(
        *(case(lambda x, i: x.at[:, i].get(mode=mode), x.astype(t), rows) for t in ("bfloat16", "int8", "bool")),
        case(with_pullback(lambda x: x.at[rows, :, rows[0]].get(mode=mode)), x),
        case(with_pullback(lambda x: jnp.take_along_axis(x, starts[:1].T.reshape(5, 2, 1), 1, mode=mode)), x),
        *(
            case(lax.gather, x, i, dimension_numbers=gather_numbers, slice_sizes=(1, 2, 3), mode=mode)
            for i in (starts, starts.astype("uint8"))
        ),
        *(case(f, x, starts, normal(2, 3, 3, 5), dimension_numbers=scatter_numbers, mode=mode) for f in scatters),
        case(lambda x, i, new: x.at[i].set(new, mode=mode), x, rows, normal(2, 3, 4, 6)),
        case(lambda x, i: (x.at[i].set(1, mode=mode), x.at[1:4:2].add(2), x.at[i, i, i].get(mode=mode)), x, rows[0, 2]),
        case(lambda x, i: x.at[i].add(1, mode=mode), x.astype("bfloat16"), rows[0]),
        case(lambda x, i: x.at[i].max(True, mode=mode), x > 0, rows),
    )


def test_control_flow():
    x, weight = normal(5, 3), normal(3, 3)

    def recur(x, weight, reverse):
        return lax.scan(lambda state, row: (jnp.tanh(state @ weight + row), state.sum()), x.sum(0), x, reverse=reverse)

    def grow(row, limit):
        return lax.while_loop(lambda state: state.sum() < limit, lambda state: state + row * row, row)

    check(
        *(case(with_pullback(functools.partial(recur, reverse=reverse)), x, weight) for reverse in (False, True)),
        case(recur, x[:0], weight, reverse=False),
        case(grow, x[0], np.float32(20)),
        case(jax.vmap(grow, (0, None)), x, np.float32(20)),
        *(case(lambda i, x: lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], x), np.int32(i), x) for i in (-1, 1, 7)),
        case(lambda x: lax.platform_dependent(x, tpu=jnp.sin, cpu=jnp.cos, default=jnp.exp), x),
        case(jnp.diagonal, weight),
    )


def test_fourier_transforms():
    x = normal(2, 5, 6)
    check(
        *(case(with_pullback(f), x) for f in named(jnp.fft, "fft ifft2 rfft rfftn")),
        *(case(jnp.fft.irfft, normal(3, 4, dtype="complex128"), n=n) for n in (6, 7)),
    )


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_factorizations(dtype):
    square, tall = normal(2, 4, 4, dtype=dtype) + 3 * np.eye(4, dtype=dtype), normal(2, 5, 3, dtype=dtype)
    positive = square @ square.conj().mT
    flags = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
    settings = [dict.fromkeys(chosen, True) for chosen in itertools.combinations(flags, 2)]
    linalg = lax.linalg
    check(
        case(with_pullback(jnp.linalg.cholesky), positive),
        case(with_pullback(jnp.linalg.solve), square, normal(2, 4, 2, dtype=dtype)),
        *(case(linalg.triangular_solve, square, square.mT / 4, **setting) for setting in settings),
        case(linalg.triangular_solve, square, square[:, 0], left_side=True),
        *(case(f, x) for f in (linalg.lu, linalg.qr, linalg.svd, jnp.linalg.svdvals) for x in (tall, tall.mT)),
        *(case(f, tall, full_matrices=False) for f in (linalg.qr, linalg.svd)),
        case(linalg.qr, tall, pivoting=True),
        case(jnp.linalg.qr, tall, mode="raw"),
        case(linalg.householder_product, tall, tall[:, 0, :2]),
        case(linalg.lu_pivots_to_permutation, integers(0, 5, 2, 3), permutation_size=5),
        *(case(linalg.eigh, square, lower=lower, symmetrize_input=False) for lower in (False, True)),
        *(case(f, square) for f in (linalg.eig, jnp.linalg.eigvals, jnp.linalg.slogdet)),
    )


def test_a_failed_factorization_gives_nan_for_that_matrix_alone():
    good = np.eye(3, dtype="float32") * 2
    singular, invalid = np.stack([good, good * 0]), np.stack([good * np.nan, good])
    check(
        case(jnp.linalg.cholesky, np.stack([good, -good])),
        *(case(f, singular) for f in (lax.linalg.lu, jnp.linalg.inv)),
        *(case(f, invalid) for f in named(jnp.linalg, "cholesky svd eig eigvalsh qr")),
    )


def test_what_has_no_rule_is_left_to_xla():
    x, key = normal(3), jax.random.key(0)
    assert translated(lambda x: x + jax.random.normal(key, (3,)), x) is None
    assert translated(lambda x: x.at[np.array([0, 0])].apply(jnp.sin), x) is None
    assert translated(lambda x: (jax.debug.print("{}", x), x)[1], x) is None
    assert translated(lambda x: lax.scan(lambda c, y: (c, lax.igamma_grad_a(y, y)), 0, x), x) is None


def test_intermediates_are_freed_after_their_last_use():
    x = normal(100_000)
    chain = translated(lambda x: functools.reduce(lambda y, _: lax.sin(y), range(30), x), x)
    tracemalloc.start()
    try:
        chain(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * x.nbytes

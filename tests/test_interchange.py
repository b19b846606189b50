"""DLPack, JAX arrays, and JAX functions as ops."""

import functools
import gc
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import clorch
import clorch.utils.dlpack
from clorch import call_jax, kernel_cache
from tests.oracle import agree, assert_matches, fail_alike, sample
from tests.training import Trainer, program_runs

DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float64", "complex64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("as_capsule", [False, True])
@pytest.mark.parametrize(("source", "target"), [(torch, clorch), (clorch, torch), (clorch, clorch)])
def test_dlpack_shares_strided_memory(source, target, dtype, as_capsule):
    original = sample(source, 3, 4, dtype=dtype).t()[1:]
    shared = target.from_dlpack(source.utils.dlpack.to_dlpack(original) if as_capsule else original)
    assert (str(shared.dtype), shared.stride()) == (str(original.dtype), original.stride())
    shared[0].zero_()
    original[1].fill_(1)
    assert shared.tolist() == original.tolist()
    assert shared.tolist()[:2] == [[0] * 3, [1] * 3]
    expected = original.tolist()
    del original
    assert shared.tolist() == expected


def test_dlpack_with_numpy():
    def body(lib):
        array, tensor = np.arange(3.0), sample(lib, 3)
        imported, copied, exported = lib.from_dlpack(array), lib.from_dlpack(array, copy=True), np.from_dlpack(tensor)
        earlier, private = imported * 2, np.from_dlpack(tensor, copy=True)
        array += 1
        tensor.mul_(2)
        edge_cases = lib.from_dlpack(np.array(2)), lib.from_dlpack(lib.to_dlpack(lib.ones(0, 2)))
        return imported, copied, earlier, exported.tolist(), private.tolist(), tensor.__dlpack_device__(), edge_cases

    agree(body)


def test_dlpack_with_jax():
    array = jnp.arange(4, dtype=jnp.bfloat16)
    assert clorch.from_dlpack(array).add_(1).tolist() == [1, 2, 3, 4]
    assert array.tolist() == [0, 1, 2, 3]
    assert jnp.from_dlpack(clorch.arange(4.0).bfloat16()).tolist() == [0, 1, 2, 3]


def uses_capsule_twice(lib):
    capsule = lib.to_dlpack(lib.ones(2))
    lib.from_dlpack(capsule)
    lib.from_dlpack(capsule)


@pytest.mark.parametrize(
    "body",
    [
        uses_capsule_twice,
        lambda lib: lib.from_dlpack(3),
        lambda lib: sample(lib, 2, grad=True).__dlpack__(),
        lambda lib: sample(lib, 2).__dlpack__(stream=1),
        lambda lib: lib.ones(2, device="meta").__dlpack_device__(),
    ],
)
def test_dlpack_misuse(body):
    fail_alike(body)


def test_jax_arrays_cross_without_a_copy(executor):
    array = jnp.arange(6.0).reshape(2, 3)
    tensor = clorch.from_jax(array)
    assert tensor.jax().unsafe_buffer_pointer() == array.unsafe_buffer_pointer()
    tensor[0].add_(1)
    assert tensor.t().jax().tolist() == [[1, 3], [2, 4], [3, 5]]
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (clorch.from_jax(jnp.asarray(2.0)) * tensor).sum().item() == 36


def test_64_bits_survive_and_later_writes_do_not_show(executor):
    for tensor in (clorch.tensor([2**40 + 1] * 64), clorch.tensor([1 + 2**-40] * 64, dtype=clorch.float64)):
        expected, array = tensor.tolist(), tensor.jax()
        tensor[0] = 0
        assert array.tolist() == (clorch.from_jax(array) * 1).tolist() == expected


def test_from_jax_misuse():
    deleted = jnp.ones(2)
    deleted.delete()
    with pytest.raises(TypeError, match=r"expected jax\.Array"):
        clorch.from_jax(np.ones(2))
    with pytest.raises(TypeError, match=r"jax\.jit"):
        jax.jit(clorch.from_jax)(1.0)
    with pytest.raises(TypeError, match="supported types"):
        clorch.from_jax(jax.random.key(0))
    with pytest.raises(RuntimeError, match="deleted"):
        clorch.from_jax(deleted)


def test_warm_steps_leave_lent_buffers_alone(compiles_repeats):
    trainer, lent = Trainer(), []
    first, last = trainer.model[0].weight, trainer.model[4].weight
    for _ in range(12):
        given = jnp.array(first.tolist())
        first.data = clorch.from_jax(given)
        lent += [(given, first.tolist()), (jax.device_put(last.jax()), last.tolist())]
        runs = program_runs()
        trainer.step()
    assert program_runs() == runs + 1
    assert all(array.tolist() == expected for array, expected in lent)


def test_call_jax_with_pytrees_and_three_orders(executor):
    def model(xp, weights, x, *, power):
        hidden = xp.tanh(x @ weights["w"] + weights["b"][0]) ** power
        return {"hidden": hidden, "rest": (hidden.sum(), hidden.argmax(), None)}

    def run(lib, call):
        w, b, x = sample(lib, 3, 2, grad=True), sample(lib, 2, grad=True), sample(lib, 4, 3)
        result = call({"w": w, "b": [b]}, x, power=3)
        found, loss = [result["hidden"], result["rest"][1].item(), result["rest"][2]], result["rest"][0]
        for _ in range(3):
            found.append(lib.autograd.grad(loss, (w, b), create_graph=True))
            loss = found[-1][0].sin().sum()
        return found

    expected = run(torch, functools.partial(model, torch))
    assert_matches(run(clorch, functools.partial(call_jax, model, jnp)), expected, tolerance=1e-4)


def test_call_jax_gradients_of_control_flow_custom_rules_and_complex_numbers():
    def recurrence(x):
        return jax.lax.scan(lambda carry, row: (jax.nn.softplus(carry * row), carry), x[0], x)[1]

    x, z = sample(clorch, 3, 2, dtype="float64", grad=True), sample(clorch, 2, dtype="complex128", grad=True)
    for function, input in ((recurrence, x), (lambda z: (z * z.conj() * z, jax.nn.relu(z.real)), z)):
        assert clorch.autograd.gradcheck(functools.partial(call_jax, function), input, fast_mode=True)
        assert clorch.autograd.gradgradcheck(functools.partial(call_jax, function), input, fast_mode=True)


def test_call_jax_dtypes_and_random_keys(executor):
    assert call_jax(lambda x: x + jnp.ones(2), clorch.ones(2)).dtype is clorch.float32
    assert call_jax(lambda x: x + 1, clorch.tensor([2**40])).tolist() == [2**40 + 1]
    for key in jax.random.split(jax.random.key(0)):
        passed = call_jax(jax.random.normal, key, (2,))
        closed = call_jax(lambda x, key=key: x * jax.random.normal(key, (2,)), clorch.ones(2))
        np.testing.assert_allclose([passed.tolist(), closed.tolist()], [jax.random.normal(key, (2,))] * 2, rtol=1e-6)


SCALE = 1.0


def scaled(x):
    return x * SCALE


def test_call_jax_sees_every_change(monkeypatch):
    number, items, array, large = 1.0, [1.0], np.ones(2, np.float32), np.ones(1 << 15, np.float32)
    settings, module, constant = types.SimpleNamespace(), types.ModuleType("settings"), None

    @jax.custom_vjp
    def scaled_gradient(x):
        return x

    scaled_gradient.defvjp(lambda x: (x, None), lambda _, grad: (grad * settings.scale,))
    functions = [
        lambda x: x * number,
        lambda x: x * items[0],
        lambda x: x * array,
        lambda x: x * jnp.asarray(large)[:2],
        lambda x: x * constant,
        lambda x: x * settings.scale,
        lambda x: x * module.scale,
        lambda x: scaled(x),
        jax.vmap(functools.partial(lambda scales, x: x * scales[0], items)),
        scaled_gradient,
    ]
    x, results = clorch.ones(2, requires_grad=True), []
    for number in (1.0, 2.0, 3.0, 2.0):
        items[0] = array[:] = large[:] = settings.scale = module.scale = number
        constant = jnp.full(2, number)
        monkeypatch.setitem(globals(), "SCALE", number)
        results.append((number, [call_jax(function, x) for function in functions]))
    for scale, outputs in results:
        assert [clorch.autograd.grad(y.sum(), x)[0].tolist() for y in outputs] == [[scale] * 2] * len(functions)
    assert len({call_jax(lambda x: x * np.random.rand(), x)[0].item() for _ in range(3)}) == 3


def test_call_jax_does_not_keep_closed_over_arrays():
    references = []
    for step in range(4):
        batch = jnp.full(3, float(step))
        references.append(weakref.ref(batch))
        assert call_jax(lambda x, batch=batch: x - batch, clorch.zeros(3)).tolist() == [-step] * 3
    gc.collect()
    assert [reference() is None for reference in references[1:3]] == [True, True]


class Activation:
    def __call__(self, x):
        return jax.nn.relu(x) * 0.5


@pytest.mark.parametrize("opaque", [False, True])
def test_call_jax_compiles_into_the_step(opaque, monkeypatch, compiles_repeats):
    def train(lib, activate, steps):
        weight = sample(lib, 8, 8, grad=True)
        optimizer = lib.optim.SGD([weight], lr=0.01)
        for step in range(steps):
            optimizer.zero_grad()
            activate(sample(lib, 4, 8, seed=step) @ weight, 0.5).square().sum().backward()
            optimizer.step()
            yield weight

    def activate(x, scale):
        return call_jax(Activation() if opaque else lambda x: jax.nn.relu(x) * scale, x)

    steps = train(clorch, activate, 12)
    for _ in range(6):
        next(steps)
    traces, make_jaxpr = [], jax.make_jaxpr
    monkeypatch.setattr(jax, "make_jaxpr", lambda *args, **kwargs: traces.append(args) or make_jaxpr(*args, **kwargs))
    misses, runs = kernel_cache.stats().misses, program_runs()
    *_, weight = steps
    assert (kernel_cache.stats().misses, program_runs(), bool(traces)) == (misses, runs + 6, opaque)
    assert_matches(weight, list(train(torch, lambda x, scale: x.relu() * scale, 12))[-1])


def test_call_jax_traces_a_mapped_function_once(monkeypatch):
    traced, make_jaxpr = [], jax.make_jaxpr
    monkeypatch.setattr(jax, "make_jaxpr", lambda *args, **kwargs: traced.append(args) or make_jaxpr(*args, **kwargs))
    norms = jax.vmap(lambda row: jnp.linalg.norm(row))
    clorch.call_jax(norms, clorch.ones(2, 3))
    assert traced
    traced.clear()
    clorch.call_jax(norms, clorch.ones(2, 3))
    assert not traced


def test_call_jax_misuse():
    x = clorch.ones(2)
    with pytest.raises(TypeError, match="must be a function"):
        call_jax(x)
    with pytest.raises(TypeError, match="no array"):
        call_jax(lambda x: None, x)
    with pytest.raises(RuntimeError, match="same device"):
        call_jax(jnp.add, x, x.to("meta"))
    with pytest.raises(jax.errors.TracerBoolConversionError):
        call_jax(lambda x: x if x.sum() > 0 else -x, x)

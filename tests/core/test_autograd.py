"""The tape."""

import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients


def test_gradients_accumulate_in_place_with_the_leafs_strides():
    def body(lib):
        x = sample(lib, 2, 3).t().requires_grad_()
        loss = (x * x.exp()).sum()
        loss.backward(retain_graph=True)
        first = x.grad
        loss.backward()
        return x.grad, first is x.grad

    agree(body, strides=True)


def test_gradients_that_share_a_value_stay_apart():
    def body(lib):
        x, y, seed = sample(lib, 3, grad=True), sample(lib, 3, grad=True), lib.ones(3)
        (x + y).backward(seed)
        x.grad.mul_(2)
        return x.grad, y.grad, seed

    agree(body)


def test_third_derivative():
    def body(lib):
        x = sample(lib, 2, 3, dtype="float64", grad=True)
        result, found = (x.tanh() @ x[0].sigmoid() / x.exp().sum(1)).pow(2), []
        for _ in range(3):
            (result,) = lib.autograd.grad(result.square().sum(), x, create_graph=True)
            found.append(result)
        return found

    agree(body)


def test_complex_gradients():
    def body(lib):
        z, x = sample(lib, 3, dtype="complex128", grad=True), sample(lib, 3, dtype="float64", grad=True)
        return with_gradients(lib, (z * x).exp() / z + z.abs() + lib.addcmul(z, z, z), z, x)

    agree(body)


@pytest.mark.parametrize(
    "shapes", [[(3,), (3,)], [(3,), (2, 3, 4)], [(2, 4, 3), (3,)], [(2, 4, 3), (3, 5)], [(2, 1, 4, 3), (5, 3, 2)]]
)
def test_matmul_gradients(shapes):
    def body(lib):
        left, right = (sample(lib, *shape, grad=True, seed=seed) for seed, shape in enumerate(shapes))
        return with_gradients(lib, left @ right, left, right)

    agree(body)


def test_overlapping_views_sum_their_gradients():
    def body(lib):
        x = sample(lib, 8, grad=True)
        return with_gradients(lib, x[1:].as_strided((3, 3), (2, 1)), x)

    agree(body)


def test_modes():
    def body(lib):
        x = sample(lib, 2, grad=True)

        @lib.no_grad()
        def generate():
            yield (x * 2).requires_grad
            with lib.enable_grad():
                yield (x * 2).requires_grad

        with lib.inference_mode():
            frozen = x * 2
        with lib.set_grad_enabled(False):
            off = lib.is_grad_enabled()
        between = [(inner, lib.is_grad_enabled()) for inner in generate()]
        return between, off, frozen, frozen.is_inference(), lib.no_grad(lambda: x + 1)(), (frozen + x).requires_grad

    agree(body)


def test_detach_shares_the_version_and_data_does_not():
    def body(lib):
        x = sample(lib, 2, grad=True)
        x.data.add_(1)
        untouched = x._version
        x.detach().add_(1)
        return x, untouched, x._version, x.is_leaf, type((x * 2).grad_fn).__name__

    agree(body)


def test_only_what_pytorch_saves_is_protected():
    def body(lib):
        x = sample(lib, 3, grad=True)
        hidden = x * 2
        result = hidden + hidden.exp() + hidden.sum() + hidden * lib.ones(3)
        hidden += 1
        hidden.relu_()
        return with_gradients(lib, result + hidden, x)

    agree(body)


def test_hooks_retained_gradients_and_chosen_inputs():
    def body(lib):
        x, y, seen = sample(lib, 2, grad=True), sample(lib, 2, grad=True, seed=1), []
        hidden = x * y
        hidden.retain_grad()
        hidden.register_hook(lambda grad: grad * 3)
        x.register_hook(seen.append)
        x.register_hook(lambda grad: grad * 0).remove()
        hidden.square().sum().backward(inputs=[x, hidden])
        return hidden.grad, x.grad, y.grad, seen

    agree(body)


def overwrite_input(lib, x):
    hidden = x * 1
    result = hidden.log()
    hidden[0] = 1
    result.sum().backward()


def twice(lib, x):
    loss = x.exp().sum()
    loss.backward()
    loss.backward()


def frozen(lib):
    with lib.inference_mode():
        return lib.ones(2)


MISTAKES = {
    "overwritten_input": overwrite_input,
    "overwritten_result": lambda lib, x: x.sigmoid().add_(1).sum().backward(),
    "overwritten_in_place_result": lambda lib, x: (x * 1).relu_().add_(1).sum().backward(),
    "twice": twice,
    "leaf": lambda lib, x: x.add_(1),
    "view_of_leaf": lambda lib, x: x[0].zero_(),
    "one_of_several_views": lambda lib, x: (x * 1).chunk(2)[0].mul_(2),
    "not_scalar": lambda lib, x: (x * 1).backward(),
    "seed_shape": lambda lib, x: (x * 1).backward(lib.ones(3)),
    "no_history": lambda lib, x: x.detach().sum().backward(),
    "unused": lambda lib, x: lib.autograd.grad(x.sum(), lib.ones(1, requires_grad=True)),
    "integer_leaf": lambda lib, x: lib.arange(2).requires_grad_(),
    "flag_of_non_leaf": lambda lib, x: (x * 1).requires_grad_(False),
    "grad_shape": lambda lib, x: setattr(x, "grad", lib.ones(3)),
    "saved_inference_tensor": lambda lib, x: x * frozen(lib),
    "written_inference_tensor": lambda lib, x: frozen(lib).add_(1),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_mistakes(mistake):
    fail_alike(lambda lib: mistake(lib, lib.ones(2, requires_grad=True)))

"""torch.func."""

import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients


def wave(x, y):
    return (x * y.sum()).tanh()[1:] + x[0].abs() * y.relu().detach().sum()


def network(lib):
    nn = lib.nn
    return nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.LayerNorm(6), nn.Linear(6, 4))


def test_vmap_with_gradients_from_outside():
    def body(lib):
        x, y, shared = sample(lib, 4, 3, grad=True), sample(lib, 2, 4, grad=True), sample(lib, 3, grad=True)
        mapped = lib.vmap(lambda a, b: {"z": wave(a * shared, b), "a": shared * 2}, (0, 1), 0, chunk_size=3)(x, y)
        return list(mapped), with_gradients(lib, mapped["z"].sum() * mapped["a"] + shared.sum(), x, y, shared)

    agree(body)


def test_nested_vmap_and_second_derivatives():
    def body(lib):
        x, y = sample(lib, 4, 3, dtype="float64", grad=True), sample(lib, 5, 2, dtype="float64", grad=True)
        table = lib.vmap(lib.vmap(wave, (None, 0)), (0, None))(x, y)
        first = lib.autograd.grad(table.pow(3).sum(), (x, y), create_graph=True)
        return table, first, lib.autograd.grad(first[0].square().sum() + first[1].square().sum(), (x, y))

    agree(body)


def test_writes_in_place_under_vmap():
    def body(lib):
        def fill(row, shared):
            result = row.new_zeros(2, 3)
            result[0] = shared
            result[1] = row
            result[:, 1] *= row[0]
            return result

        x, shared = sample(lib, 4, 3, grad=True), sample(lib, 3, grad=True)
        return with_gradients(lib, lib.vmap(fill, (0, None))(x, shared), x, shared)

    agree(body)


def test_per_sample_gradients():
    def body(lib):
        model = network(lib)

        def loss(parameters, x, label):
            scores = lib.func.functional_call(model, parameters, x[None])
            return lib.nn.functional.cross_entropy(scores, label[None]), scores

        parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
        per_sample = lib.vmap(lib.func.grad(loss, has_aux=True), (None, 0, 0))
        return per_sample(parameters, sample(lib, 3, 2, 5), lib.tensor([0, 3, 1]))

    agree(body)


def test_ensemble_trains_through_vmap():
    def body(lib):
        models = [network(lib) for _ in range(3)]
        parameters, buffers = lib.func.stack_module_state(models)
        x = sample(lib, 4, 2, 5)
        scores = lib.vmap(lambda *state: lib.func.functional_call(models[0], state, x))(parameters, buffers)
        return with_gradients(lib, scores, *parameters.values())

    agree(body)


def test_derivatives():
    def body(lib):
        func, x, y = lib.func, sample(lib, 3), sample(lib, 2)
        output, pull_back = func.vjp(wave, x, y)
        return (
            [output, pull_back(y), func.jvp(wave, (x, y), (x * 2, y + 1))],
            [func.jacrev(wave, (0, 1))(x, y), func.jacfwd(wave, (1, 0))(x, y), func.jacrev(lib.vmap(lib.exp))(x)],
            [func.hessian(lambda a: wave(a, y).square().sum())(x), func.jacrev(func.jacfwd(wave))(x, y)],
            func.grad_and_value(lambda a: a[0] * (a[1] if a.sum() > 0 else a[2]))(x),
        )

    agree(body)


def test_nested_gradients_are_kept_apart_and_reach_the_tape():
    def body(lib):
        grad, weight = lib.func.grad, sample(lib, grad=True)
        inner = grad(lambda x: x * grad(lambda y: x * y * y * weight)(x))(lib.tensor(2.0))
        with lib.no_grad():
            untracked = grad(lambda x: x * weight)(weight)
        return with_gradients(lib, inner, weight), untracked

    agree(body)


def test_randomness():
    def body(lib):
        def noisy(x):
            return x + lib.rand(2)

        return [lib.vmap(noisy, randomness=mode)(lib.zeros(3, 2)) for mode in ("same", "different")]

    agree(body)


MISTAKES = {
    "sizes": lambda lib, x: lib.vmap(lib.add)(x, x.t()),
    "structure": lambda lib, x: lib.vmap(lib.exp, (0, 0))(x),
    "number": lambda lib, x: lib.vmap(lib.add)(x, 1),
    "read": lambda lib, x: lib.vmap(lambda row: row if row.sum() > 0 else -row)(x),
    "random": lambda lib, x: lib.vmap(lambda row: row + lib.rand(3))(x),
    "shared_target": lambda lib, x: lib.vmap(lambda row, total: total.add_(row), (0, None))(x, lib.zeros(3)),
    "out_dim": lambda lib, x: lib.vmap(lib.exp, 0, None)(x),
    "not_scalar": lambda lib, x: lib.func.grad(lib.exp)(x),
    "integers": lambda lib, x: lib.func.grad(lib.sum)(x.long()),
    "bad_index": lambda lib, x: lib.vmap(lambda row, i: row[i])(x, lib.tensor([[0], [3]])).tolist(),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_mistakes(mistake):
    fail_alike(lambda lib: mistake(lib, lib.ones(2, 3)))


def test_custom_function_with_a_shared_input():
    def body(lib):
        class Scale(lib.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def forward(x, weight):
                return x * weight

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(*inputs)

            @staticmethod
            def backward(ctx, grad):
                return grad * 2, grad * ctx.saved_tensors[0]

        x, weight = sample(lib, 4, 3, grad=True), sample(lib, 3, grad=True)
        return with_gradients(lib, lib.vmap(Scale.apply, (0, None))(x, weight), x, weight)

    agree(body)


def test_functional_call_hands_back_a_buffer_that_the_module_reassigns():
    def body(lib):
        class Counter(lib.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("count", lib.zeros(()))

            def forward(self):
                self.count = self.count + 1

        model, lone, listed = Counter(), {"count": lib.ones(())}, {"count": lib.ones(())}
        lib.func.functional_call(model, lone)
        lib.func.functional_call(model, [listed])
        return lone["count"], listed["count"], model.count

    agree(body, executors=("cold",))


def test_batched_gradients_cannot_be_implied():
    def body(lib):
        x = lib.ones(2, requires_grad=True)
        lib.autograd.grad((x * 2, x.sum()), x, (lib.eye(2), None), is_grads_batched=True)

    fail_alike(body)


def test_a_later_transform_differentiates_what_vjp_returned():
    def body(lib):
        _, pull_back = lib.func.vjp(lib.sin, lib.tensor(0.5))
        return lib.func.grad(lambda seed: pull_back(seed)[0])(lib.tensor(2.0))

    agree(body, executors=("cold",))


def test_a_write_to_an_input_of_jvp_reaches_the_caller():
    def body(lib):
        x, tangent = lib.ones(2), lib.ones(2)
        return lib.func.jvp(lambda x: x.mul_(3), (x,), (tangent,)), x, tangent

    agree(body, executors=("cold",))


def test_a_transformed_function_must_return_a_tensor():
    fail_alike(lambda lib: lib.func.jacrev(lambda x: ())(lib.ones(2)))
    fail_alike(lambda lib: lib.func.jvp(lambda x: (), (lib.ones(2),), (lib.ones(2),)))

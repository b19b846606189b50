import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients


def scaled(lib, **options):
    schema = "(Tensor x, float factor=2.0, *, int shift=0) -> Tensor"

    @lib.library.custom_op("tests::scaled", **{"mutates_args": (), "schema": schema} | options)
    def operator(x, factor=2.0, *, shift=0):
        return lib.from_numpy(x.numpy() * factor + shift)

    return operator


def test_the_registered_gradient_replaces_autograd():
    def body(lib):
        operator = scaled(lib)

        def setup_context(ctx, inputs, keyword_only_inputs, output):
            ctx.save_for_backward(output)
            ctx.number = inputs[1] + keyword_only_inputs["shift"]

        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] * ctx.number, None

        lib.library.register_autograd("tests::scaled", backward, setup_context=setup_context)
        x = sample(lib, 3, grad=True)
        results = [operator(x), lib.ops.tests.scaled(x, 3.0), lib.ops.tests.scaled.default(x, factor=0.5, shift=1)]
        return [with_gradients(lib, result, x) for result in results], operator(x.detach())

    agree(body)


def test_lists_of_tensors():
    def body(lib):
        @lib.library.custom_op("tests::lists", mutates_args=(), schema="(Tensor[] xs, Tensor y) -> (Tensor[], Tensor)")
        def operator(xs, y):
            return [x * y for x in xs], y.argmax()

        needs = []

        def backward(ctx, grads, for_index):
            needs.append(ctx.needs_input_grad)
            return [grads[1], None], grads[0]

        operator.register_autograd(backward)
        x, y = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1)
        products, index = operator([x, x.detach()], y)
        return with_gradients(lib, products[0] + 2 * products[1], x, y), index, needs

    agree(body, executors=["cold"])


def test_kernels_for_each_device():
    def body(lib):
        operator, x = scaled(lib), sample(lib, 3)
        lib.library.register_kernel("tests::scaled", "cpu")(lambda x, factor=2.0, *, shift=0: -x)
        lib.library.register_fake("tests::scaled")(lambda x, factor=2.0, *, shift=0: x.new_empty(5))
        with operator.set_kernel_enabled("cpu", False):
            general = operator(x)
        return general, operator(x), repr(operator(x.to("meta")))

    agree(body, executors=["cold"])


def incrementing(lib):
    @lib.library.custom_op("tests::increment", mutates_args=["x"], schema="(Tensor(a0!) x) -> ()")
    def operator(x):
        x.add_(1)

    return operator


def test_writing_to_an_argument():
    def body(lib):
        x = sample(lib, 3)
        return incrementing(lib)(x[1:]), x

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda lib: scaled(lib)(sample(lib, 3, grad=True)).sum().backward(),
        lambda lib: scaled(lib)(lib.ones(3, device="meta")),
        lambda lib: scaled(lib)(),
        lambda lib: scaled(lib, device_types="cuda")(lib.ones(3)),
        lambda lib: scaled(lib, mutates_args=["y"]),
        lambda lib: incrementing(lib).register_autograd(print),
        lambda lib: lib.library.register_fake("tests::undefined", print),
        lambda lib: lib.library.custom_op("unqualified", lambda x: x, mutates_args=(), schema="(Tensor x) -> Tensor"),
        lambda lib: lib.library.custom_op(
            "tests::view", lambda x: x[0], mutates_args=(), schema="(Tensor x) -> Tensor"
        )(lib.ones(3)),
    ],
)
def test_mistakes(mistake):
    fail_alike(mistake)

"""What a node shows of the tensors that it saved, and hooks on them."""

import functools

import pytest

import clorch
from tests import oracle
from tests.oracle import fail_alike, sample

agree = functools.partial(oracle.agree, executors=("cold",))


def same(tensor):
    return tensor


def test_a_node_shows_its_inputs_results_and_arguments():
    def body(lib):
        x, constant = sample(lib, 3, grad=True), sample(lib, 3, seed=1)
        doubled = x * constant
        product, exp = x * doubled, x.exp()
        result = exp.grad_fn._saved_result
        facts = [product.grad_fn._saved_self is x, product.grad_fn._saved_other is doubled, doubled.grad_fn._saved_self]
        facts += [result is exp, result.grad_fn is exp.grad_fn, x.mean().grad_fn._saved_self_sym_sizes]
        with lib.no_grad():
            exp += 1
        return facts, result, result._version, x.cumsum(0).grad_fn._saved_dim, x[1:].sin().grad_fn._saved_self

    agree(body)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, x, y: (y.sum().backward(), y.grad_fn._saved_self),
        lambda lib, x, y: (x.add_(1), y.grad_fn._saved_self),
        lambda lib, x, y: (x.detach_(), y.sum().backward()),
        lambda lib, x, y: [y.grad_fn._raw_saved_self.register_hooks(same, same) for _ in range(2)],
        lambda lib, x, y: y.grad_fn._raw_saved_self.register_hooks(1, 1),
        lambda lib, x, y: y.grad_fn._raw_saved_self.register_hooks(lambda it: it.mul_(2), same),
        lambda lib, x, y: lib.autograd.SavedTensor(),
    ],
)
def test_misuse_of_a_saved_tensor(misuse):
    def body(lib):
        x = sample(lib, 3, grad=True).clone()
        misuse(lib, x, x.sin())

    fail_alike(body)


def test_hooks_on_one_saved_tensor():
    def body(lib):
        class Square(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x, None)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_tensors[0]

        x = sample(lib, 3, grad=True)
        product, square = x * x, Square.apply(x)
        product.grad_fn._raw_saved_self.register_hooks(lambda it: 3 * it, same)
        square.grad_fn._raw_saved_tensors[0].register_hooks(lambda it: 5 * it, same)
        return product.grad_fn._saved_self, [lib.autograd.grad(each.sum(), x) for each in (product, square)]

    agree(body)


def test_a_pack_hook_can_tell_parameters_from_activations():
    def body(lib):
        weight, seen = lib.nn.Parameter(sample(lib, 3)), []

        def pack(tensor):
            seen.append((tensor is weight, tensor.is_leaf, getattr(tensor, "tag", ""), lib.is_grad_enabled()))
            return tensor.clone()

        activation = weight + 1
        activation.tag = "offload"
        with lib.autograd.graph.saved_tensors_hooks(pack, same):
            loss = (weight * activation).sum()
        activation.add_(1)
        loss.backward()
        return sorted(seen), weight.grad

    agree(body)


def test_an_in_place_op_under_hooks_keeps_what_it_overwrites():
    def body(lib):
        x = sample(lib, 3, grad=True)
        with lib.autograd.graph.saved_tensors_hooks(same, same):
            x.clone().sin_().mul_(x).sum().backward()
        return x.grad

    agree(body)


def test_hooks_that_a_backward_pass_enters_end_with_it():
    def body(lib):
        packed = []
        hooks = lib.autograd.graph.saved_tensors_hooks(packed.append, same)
        x = sample(lib, 3, grad=True)
        x.register_hook(lambda grad: hooks.__enter__())
        x.sum().backward()
        x.sin()
        return len(packed)

    agree(body)


def test_saved_tensors_may_be_written_where_that_is_allowed():
    def body(lib):
        x, constant = sample(lib, 2, 3, grad=True), sample(lib, 2, 3, seed=1)
        with lib.autograd.graph.allow_mutation_on_saved_tensors():
            y = x.clone()
            loss = (y**3 * constant).sum()
            y[:1].sin_()
            lib.zeros(2, 3, out=constant)
            (first,) = lib.autograd.grad(loss, x, create_graph=True)
            return first, lib.autograd.grad(first.sum(), x)

    oracle.agree(body)


def test_allowing_writes_neither_nests_nor_outlasts_its_block():
    def outlasting(lib):
        with lib.autograd.graph.allow_mutation_on_saved_tensors():
            loss = sample(lib, 3, grad=True).sin().sum()
        loss.backward()

    def nesting(lib):
        allow = lib.autograd.graph.allow_mutation_on_saved_tensors
        with allow(), allow():
            pass

    fail_alike(outlasting)
    fail_alike(nesting)


def test_a_function_may_drop_its_saved_tensors_and_take_one_list():
    def body(lib, reads):
        class Pair(lib.autograd.Function):
            clear_saved_tensors_on_access = boxed_grads_call = True

            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x, x + 1

            @staticmethod
            def backward(ctx, grads):
                (x,) = [ctx.saved_tensors for _ in range(reads)][-1]
                return 2 * x * grads[0] + grads[1]

        x = sample(lib, 3, grad=True)
        return lib.autograd.grad(sum(Pair.apply(x)).sum(), x)

    agree(lambda lib: body(lib, 1))
    fail_alike(lambda lib: body(lib, 2))


def test_saving_on_the_cpu_keeps_a_sparse_tensor_sparse():
    class Scale(clorch.autograd.Function):
        @staticmethod
        def forward(ctx, x, sparse):
            ctx.save_for_backward(sparse)
            return x * sparse.to_dense()

        @staticmethod
        def backward(ctx, grad):
            (sparse,) = ctx.saved_tensors
            assert sparse.is_sparse
            return grad * sparse.to_dense(), None

    x = clorch.ones(2, requires_grad=True)
    with clorch.autograd.graph.save_on_cpu():
        Scale.apply(x, clorch.tensor([0.0, 2.0]).to_sparse()).sum().backward()
    assert x.grad.tolist() == [0.0, 2.0]


def test_an_unpack_hook_may_add_a_hook_to_the_running_node():
    def body(lib):
        def unpack(tensor):
            lib._C._current_autograd_node().register_hook(lambda grads, _: (grads[0] / 2,))
            return tensor

        x = sample(lib, 3, 2, grad=True)
        with lib.autograd.graph.saved_tensors_hooks(same, unpack):
            spread, mean = lib.var_mean(x, 0)
        return spread.grad_fn is mean.grad_fn, mean.output_nr, lib.autograd.grad((spread + mean).sum(), x)

    agree(body)

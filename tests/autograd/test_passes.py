"""Where a backward pass starts and ends, what runs in it, and what it warns of."""

import functools
import warnings

import pytest

import clorch
from tests import oracle
from tests.oracle import fail_alike, sample

agree = functools.partial(oracle.agree, executors=("cold",))


def test_an_edge_stands_for_a_tensor_as_it_was():
    def body(lib):
        x = sample(lib, 2, 3, grad=True)
        middle = x.sin().view(6)
        edge = lib.autograd.graph.get_gradient_edge(middle)
        loss = middle.exp().sum()
        (at_edge,) = lib.autograd.grad(loss, edge)
        written = x.clone()
        before = lib.autograd.graph.GradientEdge(written.grad_fn, 0)
        written *= 2
        total = lib.autograd.graph.get_gradient_edge(written.sum())
        lib.autograd.backward(x * 3, lib.ones(2, 3), inputs=lib.autograd.graph.get_gradient_edge(x))
        return lib.autograd.grad(edge, x, at_edge), lib.autograd.grad(total, [before, written]), x.grad

    oracle.agree(body)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, x, edge: lib.autograd.grad(edge, x),
        lambda lib, x, edge: lib.autograd.grad(edge, x, lib.ones(4)),
        lambda lib, x, edge: lib.autograd.grad(x.sum(), edge, materialize_grads=True),
        lambda lib, x, edge: lib.autograd.graph.get_gradient_edge(x.detach()),
        lambda lib, x, edge: edge.node(),
        lambda lib, x, edge: lib.autograd.Variable._execution_engine.queue_callback(print),
        lambda lib, x, edge: delattr(x, "data"),
        lambda lib, x, edge: setattr(x, "data", x.detach().to_sparse()),
        lambda lib, x, edge: x.sin().grad_dtype,
        lambda lib, x, edge: setattr(x, "grad_dtype", "half"),
    ],
)
def test_misuse(misuse):
    def body(lib):
        x = sample(lib, 3, grad=True)
        misuse(lib, x, lib.autograd.graph.get_gradient_edge(x.exp()))

    fail_alike(body)


def test_a_node_can_be_called_and_is_known_by_its_interface():
    def body(lib):
        x, y = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1)
        node, kind = (x * y).grad_fn, lib.autograd.graph.Node
        with lib.no_grad():
            grads = node(lib.ones(3)), x.grad
        return grads, isinstance(node, kind), kind in type(node).mro(), node.next_functions[0][0].name()

    agree(body)


def test_a_pass_to_chosen_inputs_runs_their_own_nodes():
    def body(lib):
        x, log = sample(lib, 3, grad=True), []
        y = x * 2
        y.grad_fn.register_prehook(lambda grads: log.append("node"))
        x.register_hook(lambda grad: log.append("leaf"))
        y.sum().backward(inputs=[y])
        return log, y.grad, y.retains_grad, x.grad

    agree(body)


def test_callbacks_follow_their_pass_and_may_add_others():
    def body(lib):
        x, log, queue = sample(lib, 3, grad=True), [], lib.autograd.Variable._execution_engine.queue_callback
        y = x * 2
        y.register_hook(lambda grad: queue(lambda: (log.append(x.grad.clone()), queue(lambda: log.append("last")))))
        y.sum().backward()
        return log

    agree(body)


def test_passes_nest_deeper_than_the_recursion_limit():
    depths = []

    class Countdown(clorch.autograd.Function):
        @staticmethod
        def forward(ctx, x, depth):
            ctx.depth = depth
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            depths.append(ctx.depth)
            inner = clorch.ones((), requires_grad=True)
            with clorch.enable_grad():
                (Countdown.apply(inner, ctx.depth - 1) if ctx.depth else inner).backward()
            return grad + inner.grad, None

    x = clorch.ones((), requires_grad=True)
    Countdown.apply(x, 200).backward()
    assert (x.grad.item(), len(depths)) == (202, 201)


def test_a_leaf_may_choose_the_dtype_of_its_gradient():
    def body(lib):
        x = sample(lib, 3, dtype="bfloat16", grad=True)
        seen = [x.grad_dtype]
        x.grad_dtype = lib.float32
        x.register_hook(lambda grad: seen.append(grad.dtype))
        for _ in range(2):
            (x * 256 + x).sum().backward()
        total, x.grad_dtype = x.grad, None
        x.grad = lib.ones(3, dtype=lib.float64)
        return seen, total, x.grad_dtype

    agree(body)


@pytest.mark.filterwarnings("ignore")
def test_a_gradient_with_a_graph_has_the_strides_of_its_leaf():
    def body(lib):
        x = sample(lib, 2, 3).t().requires_grad_()
        (x * sample(lib, 3, 2)).square().sum().backward(create_graph=True)
        return x.grad, x.grad.grad_fn.name().split("::")[-1]

    agree(body, strides=True)


def test_views_and_modes():
    def body(lib):
        with lib.inference_mode():
            constant = lib.ones(2, requires_grad=True)
        decorated = lib.inference_mode(mode=lambda: lib.is_inference_mode_enabled())
        return constant.view(-1).requires_grad, constant.unbind()[0].requires_grad, decorated()

    def written_after_its_base_became_a_leaf(lib):
        base = lib.ones(2)
        view = base[:]
        base.requires_grad_()
        view.add_(1)

    def with_lost_history(lib):
        base = lib.ones(2, requires_grad=True).clone()
        with lib.no_grad():
            view = base[:]
        base.add_(1)
        return view.grad_fn

    agree(body)
    fail_alike(written_after_its_base_became_a_leaf)
    fail_alike(with_lost_history)


def test_what_is_deprecated_warns():
    def body(lib):
        class Stray(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(result := x.clone())
                return result

        x, found = sample(lib, 1, grad=True), []
        for deed in (
            Stray,
            lambda: Stray.apply(x),
            lambda: x.volatile,
            lambda: lib.no_grad()(Stray),
            lambda: (x * x).backward(create_graph=True),
            lambda: lib.autograd.grad(x * x, x, only_inputs=False),
        ):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                lib.set_warn_always(True)
                deed()
                lib.set_warn_always(False)
            found.append([each.category for each in caught])
        return found

    agree(body)


def test_an_anomaly_names_the_node_that_recorded_the_failing_one(capsys):
    def second_derivative():
        x = clorch.zeros(1, requires_grad=True)
        (first,) = clorch.autograd.grad(x.abs() ** 1.5, x, create_graph=True)
        first.backward()

    with clorch.autograd.set_detect_anomaly(True):
        with pytest.warns(UserWarning, match="while PowBackward. ran"), pytest.raises(RuntimeError, match="nan"):
            second_derivative()
        with warnings.catch_warnings(), pytest.raises(RuntimeError, match="nan"):
            warnings.simplefilter("error")
            second_derivative()
    assert "Error detected in" in capsys.readouterr().err


def test_a_ctx_answers_for_its_node():
    def body(lib):
        log = []

        class Noted(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.register_prehook(lambda grads: log.append(ctx.name()))
                ctx.metadata["is_node"] = isinstance(ctx, lib.autograd.graph.Node)
                ctx._materialize_non_diff_grads = False
                ctx.mark_non_differentiable(extra := x.clone())
                return x.clone(), extra

            @staticmethod
            def backward(ctx, grad, extra):
                log.append(extra)
                return grad

        y = Noted.apply(sample(lib, 1, grad=True))[0]
        y.backward()
        return log, y.grad_fn.metadata

    agree(body)


def test_a_dispatching_subclass_with_elements_takes_plain_data():
    def body(lib):
        class Watched(lib.Tensor):
            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                return NotImplemented

        x = lib.Tensor._make_subclass(Watched, lib.ones(2))
        x.data = lib.ones(3)
        return tuple(x.shape)

    agree(body)

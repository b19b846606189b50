import pytest

import clorch
from tests.dispatching.examples import logging_mode, module, network
from tests.oracle import agree, fail_alike, sample, with_gradients

EXPRESSIONS = """
    F.linear(x,w,v) F.linear(image,w,v) image@image F.conv2d(image,image,v[:2]) F.conv_transpose2d(image,image)
    F.relu(x) F.gelu(x) F.silu(x) x.sigmoid() x.tanh() x.softmax(1) F.cross_entropy(x,y) F.mse_loss(x,w)
    F.layer_norm(x,(4,),v,v) F.group_norm(image,2) F.max_pool2d(image,2) F.avg_pool2d(image,2) F.embedding(y,w)
    F.adaptive_avg_pool2d(image,1) F.scaled_dot_product_attention(image,image,image,is_causal=True) F.pad(x,(1,1))
    x+w 1+x 1-x x*w 2*x x/2 -x x.exp() x.sum() x.mean(1) x.T x.mT x.t().reshape(16) x.flatten() x[0] x[:,1:] x[y]
    x[None,...,0] x.double() x.t().contiguous() lib.cat([x,w]) lib.stack([x,w]) x.chunk(2)[0] x.expand(2,4,4)
    x.clone().relu_() F.relu(x.clone(),True) x.clone().add_(1) lib.where(x>0,x,0.0) x.narrow(0,1,2) x==w x.detach()
    x[0,0].item() bool(x[0,0]) lib.randn(2) lib.zeros_like(x) lib.tensor([1.0]) lib.arange(3)
"""


def test_a_mode_gets_the_operators_that_it_gets_in_pytorch():
    def body(lib):
        names = {"lib": lib, "F": lib.nn.functional, "y": lib.tensor([1, 0, 2, 3]), "v": sample(lib, 4, grad=True)}
        names |= {name: sample(lib, 4, 4, grad=True, seed=seed) for seed, name in enumerate("xw")}
        names["image"], found = sample(lib, 2, 2, 4, 4, grad=True), {}
        for expression in EXPRESSIONS.split():
            with logging_mode(lib) as mode:
                result = eval(expression, names)
                if getattr(result, "requires_grad", False):
                    leaves = [names[name] for name in ("x", "w", "v", "image")]
                    result = result, lib.autograd.grad(result, leaves, lib.ones_like(result), allow_unused=True)
            found[expression] = result, mode.calls
        return found

    agree(body, executors=["cold"])


@pytest.mark.parametrize("executor", ["cold", pytest.param("hot", marks=pytest.mark.long)])
def test_training_under_a_mode(executor):
    def body(lib):
        model = network(lib)
        optimizer, losses = lib.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        with logging_mode(lib):
            for _ in range(2):
                optimizer.zero_grad()
                losses.append(lib.nn.functional.cross_entropy(model(sample(lib, 2, 2, 4, 4)), lib.tensor([0, 2])))
                losses[-1].backward()
                optimizer.step()
        return losses, model.state_dict()

    agree(body, executors=[executor], tolerance=1e-4)


def test_the_gradient_is_that_of_the_operator_whatever_the_mode_computes():
    def body(lib):
        class Multiplying(module(lib, "utils._python_dispatch").TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                return (lib.mul if func is lib.ops.aten.add.Tensor else func)(*args, **kwargs)

        x, y = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1)
        with logging_mode(lib) as outer, Multiplying():
            result = x + y
        return with_gradients(lib, result, x, y), outer.calls

    agree(body)


def test_higher_and_forward_derivatives_of_operators_with_no_formula():
    def body(lib):
        x, forward = sample(lib, 3, 3, grad=True), lib.autograd.forward_ad
        with logging_mode(lib):
            (first,) = lib.autograd.grad(x.cumsum(0).erf().softmax(1).amax(), x, create_graph=True)
            with forward.dual_level():
                tangent = forward.unpack_dual(forward.make_dual(x.detach(), x.detach()).t().atan().exp_()).tangent
            return with_gradients(lib, first, x), tangent

    agree(body, executors=["cold"])


def test_views_stay_views():
    def body(lib):
        x = sample(lib, 3, 3, grad=True)
        with logging_mode(lib):
            y = x * 2
            row = y[1]
            row.mul_(x[0])
            y[lib.tensor([0]), 1:] = 5
            return with_gradients(lib, y.sin(), x), row._base is y, y._version

    agree(body)


def test_a_mode_that_is_entered_only_for_the_backward_pass_sees_it():
    x = sample(clorch, 3, grad=True)
    loss = x.sin().sum()
    with logging_mode(clorch) as mode:
        loss.backward()
    assert ("clorch.tape_pullback.default", []) in mode.calls
    assert x.grad.equal(x.cos())


def test_a_random_operator_is_not_drawn_again_for_its_gradient():
    with logging_mode(clorch):
        result = clorch.native_dropout(sample(clorch, 9, grad=True), 0.5, True)[0]
        with pytest.raises(NotImplementedError, match="random"):
            result.sum().backward()


def test_autocast_comes_first():
    def body(lib):
        x = sample(lib, 3, 3, grad=True)
        with logging_mode(lib) as mode, lib.autocast("cpu"):
            result = x @ x.sin()
        return with_gradients(lib, result, x), mode.calls

    agree(body, executors=["cold"], tolerance=2e-2)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.add_(1),
        lambda x: x.split(1)[0].mul_(2),
        lambda x: x.reshape(5),
        lambda x: x[3],
        lambda x: x.sum("a"),
        lambda x: (x * 1).exp().add_(1).sum().backward(),
    ],
)
def test_errors_under_a_mode(mistake):
    def body(lib):
        with logging_mode(lib):
            mistake(sample(lib, 3, grad=True))

    fail_alike(body)


def test_sparse_tensors_under_a_mode():
    def body(lib):
        x = sample(lib, 3, 2, grad=True)
        with logging_mode(lib):
            sparse = lib.eye(3).to_sparse()
            return with_gradients(lib, lib.sparse.mm(sparse, x), x), (sparse + sparse).to_dense(), sparse.dense_dim()

    agree(body, executors=["cold"])

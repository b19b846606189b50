import copy

import pytest

import clorch
from tests.dispatching.examples import logging_mode, module, network, wrapper_class
from tests.oracle import agree, fail_alike, sample


def test_a_model_of_wrappers_trains():
    def body(lib):
        wrapper, model = wrapper_class(lib), network(lib)
        for layer in model.modules():
            for name, parameter in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, lib.nn.Parameter(wrapper(parameter.detach())))
        optimizer = lib.optim.SGD(model.double().parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            loss = model(sample(lib, 2, 2, 4, 4, dtype="float64")).square().mean()
            loss.backward()
            optimizer.step()
        kinds = {(type(each).__name__, isinstance(each, lib.nn.Parameter)) for each in model.parameters()}
        return loss.item(), kinds, [each.inner for each in copy.deepcopy(model).parameters()]

    agree(body)


def test_writes_views_and_gradients():
    def body(lib):
        wrapper = wrapper_class(lib)
        x, plain = wrapper(sample(lib, 3, 3)).requires_grad_(), sample(lib, 3, grad=True)
        y = x * plain.sin()
        y[0].mul_(x[1])
        y[1:, 0] = 2.0
        y.t_()
        y.erf().cumsum(0).sum().backward()
        return y.inner, y.stride(), y._version, y[0]._base is y, x.grad.inner, plain.grad.inner, float(y.detach()[0, 0])

    agree(body)


def test_modes_come_before_subclasses_and_children_before_parents():
    def body(lib):
        order = []

        class Parent(lib.Tensor):
            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                order.append((cls.__name__, [each.__name__ for each in types], len(mode.calls)))
                if cls is not Parent:
                    return NotImplemented
                with module(lib, "utils._mode_utils").no_dispatch():
                    return func(*args, **kwargs)

        class Child(Parent):
            pass

        mode = logging_mode(lib)
        first, second = (lib.Tensor._make_subclass(cls, sample(lib, 2)) for cls in (Parent, Child))
        with mode:
            result = first + second
        return order, result, type(result) is lib.Tensor

    agree(body, executors=["cold"])


def declining(lib):
    class Declining(lib.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    return lib.Tensor._make_wrapper_subclass(Declining, (2,))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda lib: declining(lib) + 1,
        lambda lib: declining(lib).numpy(),
        lambda lib: lib.Tensor._make_wrapper_subclass(type("Bare", (lib.Tensor,), {}), (2,)),
        lambda lib: wrapper_class(lib)(lib.ones(2)).requires_grad_().add_(1),
    ],
)
def test_mistakes(mistake):
    fail_alike(mistake)


def test_jit_runs_a_function_of_wrappers_as_it_is():
    wrapper = wrapper_class(clorch)
    doubled = clorch.jit(lambda x: x * 2)
    assert [doubled(wrapper(clorch.tensor([float(n)]))).inner.item() for n in range(4)] == [0, 2, 4, 6]

"""Tensor subclasses and `__torch_function__`."""

import copy

from tests.oracle import agree, fail_alike, sample


def test_ops_keep_a_subclass_and_its_gradients():
    def body(lib):
        class Image(lib.Tensor):
            pass

        leaf, plain = sample(lib, 2, 3, grad=True), lib.ones(2, 3)
        x = leaf.as_subclass(Image)
        results = [x + 1, plain * x, x[0], x.view(-1), x.T, x.double(), lib.cat([plain, x]), x.max(0).values]
        results += [*x.chunk(2), lib.nn.functional.relu(x), x.clone().add_(1), lib.nn.Linear(3, 2)(x), x.detach()]
        results += [copy.copy(x.detach()), lib.zeros_like(x), Image([1.0]) * 2, lib.nn.Parameter(plain) * 2]
        sum(result.sum() for result in results).backward()
        return results, [type(result).__name__ for result in results], leaf.grad, x.shape, x.tolist()

    agree(body)


def test_subclass_sees_each_call_once():
    def body(lib):
        calls = []

        class Logged(lib.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                calls.append((func.__name__, len(args), sorted(kwargs or {}), func is lib.softmax))
                return super().__torch_function__(func, types, args, kwargs)

        x = lib.ones(2, 3).as_subclass(Logged)
        lib.softmax(x, dim=1).view(6)[1:].sum()
        return list(calls)

    agree(body)


def test_type_that_is_no_tensor():
    def body(lib):
        class Identity:
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return {lib.mean: "mean", lib.add: "add", lib.cat: "cat", lib.sub: "sub"}.get(func, NotImplemented)

        x = lib.ones(2)
        return lib.mean(Identity()), lib.add(x, Identity()), lib.cat([x, Identity()]), lib.sub(x, Identity())

    agree(body)


def test_unrelated_subclasses_do_not_mix():
    def body(lib):
        first, second = (lib.ones(1).as_subclass(type(name, (lib.Tensor,), {})) for name in "AB")
        lib.add(first, second)

    fail_alike(body)


def test_mode_sees_calls_on_plain_tensors():
    def body(lib):
        class Doubling(lib.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                return func(*args, **(kwargs or {})) * 2

        with Doubling():
            inside = lib.ones(2).exp().view(1, 2)
        return inside, lib.ones(2)

    agree(body)


def test_mode_sees_activations_and_windows_as_the_functions_called():
    def body(lib):
        functional, x, seen = lib.nn.functional, sample(lib, 2, 3), []

        class Noting(lib.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                seen.append(func)
                return func(*args, **(kwargs or {}))

        calls = dict.fromkeys((functional.relu, functional.elu, lib.relu, lib.selu, lib.norm), (x,))
        calls |= {functional.softmax: (x, 1), functional.silu: (x, True), lib.layer_norm: (x, (3,))}
        calls |= {lib.hann_window: (4,), lib.tensordot: (x, x)}
        with Noting():
            results = [function(*arguments) for function, arguments in calls.items()]
        return results, seen == list(calls)

    agree(body, executors=("cold",))


def test_iteration_keeps_the_class_and_a_declined_operator_asks_the_other_operand():
    def body(lib):
        class Declining(lib.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return "reflected" if func is lib.Tensor.__rpow__ else NotImplemented

        class Plain(lib.Tensor):
            pass

        rows = [type(row) is Plain for row in lib.ones(2, 2).as_subclass(Plain)]
        return rows, Plain() ** Declining()

    agree(body, executors=["cold"])

import pytest

import clorch
from tests.dispatching.examples import logging_mode, wrapper_class
from tests.oracle import agree, fail_alike, sample, with_gradients


def test_kernels_by_key_last_as_long_as_their_library():
    def body(lib):
        x = sample(lib, 3, grad=True)
        with lib.library._scoped_library("keyed", "DEF") as library:
            library.impl("twice", lambda x, by=2: x * by)
            library.define("twice(Tensor x, int by=2) -> Tensor")
            library.define("twice.pair(Tensor x, Tensor y) -> (Tensor, Tensor)")
            lib.library.impl(library, "twice.pair", "CPU")(lambda x, y: (x + 1, y + 1))
            with logging_mode(lib) as mode:
                results = lib.ops.keyed.twice(x, by=3), lib.ops.keyed.twice(x.detach(), x.detach())
        return with_gradients(lib, results[0], x), results[1], mode.calls, hasattr(lib.ops.keyed, "twice")

    agree(body)


def test_an_autograd_kernel():
    def body(lib):
        class Flipped(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                with lib._C._AutoDispatchBelowAutograd():
                    return lib.ops.flipping.sine(x)

            @staticmethod
            def backward(ctx, grad):
                return -grad

        with lib.library._scoped_library("flipping", "FRAGMENT") as library:
            lib.library.define("flipping::sine", "(Tensor x) -> Tensor", lib=library)
            lib.library.impl("flipping::sine", "cpu", lib.sin, lib=library)
            library.impl("sine", Flipped.apply, "Autograd")
            x = sample(lib, 3, grad=True)
            return with_gradients(lib, lib.ops.flipping.sine(x), x)

    agree(body)


def test_rules_for_vmap_autocast_and_a_subclass():
    def body(lib):
        @lib.library.custom_op("tests::ruled", mutates_args=(), schema="(Tensor x) -> Tensor")
        def operator(x):
            return x + 1

        wrapper, x = wrapper_class(lib), sample(lib, 2, 3)
        operator.register_vmap(lambda info, in_dims, x: (x * info.batch_size, in_dims[0]))
        operator.register_autocast("cpu", lib.float16)
        operator.register_torch_dispatch(wrapper, lambda cls, func, types, args, kwargs: -args[0].inner)
        with lib.autocast("cpu"):
            cast = operator(x)
        return lib.vmap(operator)(x), cast, operator(wrapper(x))

    agree(body, executors=["cold"])


def test_schemas_from_annotations():
    def body(lib):
        def function(x: lib.Tensor, ys: list[lib.Tensor], n: int | None = None, *, mode: str = "a") -> None:
            pass

        def pair(x: lib.Tensor | None, scale: float = 0.5, dtype: lib.dtype = lib.int8) -> tuple[lib.Tensor, int]:
            pass

        infer = lib.library.infer_schema
        return infer(function, mutates_args=["ys"]), infer(pair, mutates_args=(), op_name="pair")

    agree(body, executors=["cold"])


def test_opcheck_finds_a_wrong_fake_and_an_undeclared_write():
    @clorch.library.custom_op("tests::careless", mutates_args=())
    def operator(x: clorch.Tensor, writes: bool) -> clorch.Tensor:
        return x.add_(writes) * 2

    operator.register_fake(lambda x, writes: x.new_empty(x.shape[: 1 - writes]))
    assert set(clorch.library.opcheck(operator, (clorch.ones(2), False)).values()) == {"SUCCESS"}
    outcomes = clorch.library.opcheck(operator, (clorch.ones(2), True), raise_exception=False)
    assert [name for name, each in outcomes.items() if each != "SUCCESS"] == ["test_schema", "test_faketensor"]


def within(lib, act):
    with lib.library._scoped_library("faulty", "DEF") as library:
        library.define("f(Tensor x) -> Tensor")
        act(library)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda lib, library: lib.ops.faulty.f(lib.ones(1)),
        lambda lib, library: library.define("f(Tensor x) -> Tensor"),
        lambda lib, library: library.define("g(Tensor x"),
        lambda lib, library: library.impl("f", print, "Abacus"),
        lambda lib, library: library.impl("f", 3),
        lambda lib, library: lib.library.Library("faulty", "DEF"),
        lambda lib, library: lib.library.Library("faulty", "OTHER"),
        lambda lib, library: lib.library.infer_schema(lambda x: x, mutates_args=()),
    ],
)
def test_mistakes(mistake):
    fail_alike(lambda lib: within(lib, lambda library: mistake(lib, library)))


def test_pytorchs_own_kernels_cannot_be_replaced():
    with pytest.raises(NotImplementedError, match="TorchDispatchMode"):
        clorch.library.Library("aten", "IMPL").impl("neg", print, "CPU")


def test_overrides():
    def body(lib):
        overrides, seen = lib.overrides, []

        @overrides.wrap_torch_function(lambda x: (x,))
        def negated(x):
            return -x

        class Looking(overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                seen.append(func.__name__)
                return func(*args, **(kwargs or {}))

        x = sample(lib, 2)
        with Looking():
            result = negated(x)
        names = [overrides.resolve_name(each) for each in (lib.cat, lib.nn.functional.gelu, lib.ops.aten.neg.default)]
        listed = lib.cat in overrides.get_overridable_functions()[lib], overrides.get_testing_overrides()[lib.cat]([x])
        ignored = lib.manual_seed in overrides.get_ignored_functions()
        return result, seen, names, listed, ignored, overrides.is_tensor_method_or_property(lib.Tensor.backward)

    agree(body, executors=["cold"])

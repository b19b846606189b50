"""`torch.compile` compiles at the first call, and TorchScript's entry points keep scripts running."""

import copy
import pickle

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample


def programs_run(action):
    clorch.synchronize()
    before = clorch.kernel_cache.stats()
    action()
    after = clorch.kernel_cache.stats()
    return after.hits + after.misses - before.hits - before.misses


def test_a_compiled_module_looks_and_computes_as_pytorchs_does():
    def body(lib):
        plain = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.Dropout())
        model = lib.compile(plain, backend="eager").eval()
        model.note = "kept"
        model(sample(lib, 4, 3)).sum().backward()
        facts = (model._orig_mod is plain, plain.training, model.training, plain.note, len(model))
        return facts, model.state_dict(), [p.grad for p in model.parameters()], repr(model)

    agree(body, executors=["auto"])


def compiled_in_place(module, **options):
    module.compile(**options)
    return module


@pytest.mark.parametrize("compile", [clorch.compile, compiled_in_place])
@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}, {"disable": True}])
def test_the_first_step_is_one_program(compile, options, compiles_repeats):
    model = compile(clorch.nn.Linear(3, 2), **options)
    optimizer = clorch.optim.SGD(model.parameters())
    clorch.compiler.reset()

    def step():
        model(clorch.ones(3)).sum().backward()
        optimizer.step()

    assert programs_run(step) == (0 if options.get("disable") else 1)


def test_shapes_that_keep_changing_stop_being_compiled(compiles_repeats):
    weight = clorch.ones((), requires_grad=True)

    @clorch.compile(recompile_limit=2)
    def scaled(x):
        return (x * weight).sum()

    assert [programs_run(lambda n=n: scaled(clorch.ones(n)).item()) for n in range(1, 5)] == [1, 1, 0, 0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_compiled_module_can_be_copied(duplicate):
    model = clorch.compile(clorch.nn.Linear(3, 2))
    twin = duplicate(model)
    assert twin.weight is not model.weight
    clorch.testing.assert_close(twin.state_dict(), model.state_dict())


@pytest.mark.parametrize("options", [{"mode": "fastest"}, {"mode": "default", "options": {}}, {"backend": "none"}])
def test_bad_options_are_refused(options):
    with pytest.raises(RuntimeError, match=r"mode|backend"):
        clorch.compile(clorch.sin, **options)
    with pytest.raises(RuntimeError, match=r"mode|backend"):
        clorch.nn.ReLU().compile(**options)


def test_a_module_compiled_in_place_keeps_its_keys_and_runs_its_hooks_once():
    def body(lib):
        model = compiled_in_place(lib.nn.Linear(3, 2), disable=lib is not clorch)
        model.register_forward_hook(lambda module, args, result: result + 1)
        return model(sample(lib, 3)), model.state_dict()

    agree(body, executors=["auto"])


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: copy.deepcopy(clorch.nn.utils.parametrizations.weight_norm(model)),
        lambda model: clorch.nn.parallel.replicate(model, ["cpu"])[0],
    ],
)
def test_the_copy_of_a_module_compiled_in_place_does_not_call_the_original(duplicate):
    twin = duplicate(compiled_in_place(clorch.nn.Linear(3, 2)))
    twin.forward = lambda x: "the twin's"
    assert twin(clorch.ones(3)) == "the twin's"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripted_and_traced_code_runs():
    def body(lib):
        model, x = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.ReLU()), sample(lib, 4, 3)
        traced = lib.jit.trace(model, x)
        checks = [lib.jit.isinstance([x], list[lib.Tensor]), lib.jit.isinstance({"a": 1}, dict[str, float])]
        return lib.jit.script(model)(x), traced(2 * x), lib.jit.wait(lib.jit.fork(lib.sin, x)), checks

    agree(body, executors=["auto"])
    fail_alike(lambda lib: lib.jit.trace(lib.nn.Linear(3, 2), lib.ones(4)))
    with pytest.raises(NotImplementedError, match="state_dict"):
        clorch.jit.load("model.pt")


def test_a_forked_call_gives_an_ordinary_future():
    def body(lib):
        forked = lib.jit.fork(lib.ones, 2)
        return lib.futures.wait_all([forked, forked.then(lambda done: done.value() + 1)])

    agree(body, executors=("cold",))

"""The helpers of PyTorch's own code that libraries borrow, and its rarely used public names."""

import copy
import gc
import importlib

import pytest
import torch

import clorch
from tests.distributed.jobs import finish, start
from tests.oracle import agree, fail_alike, sample, with_gradients


def part(lib, path):
    return importlib.import_module(f"{'clorch' if lib is clorch else 'torch'}.{path}")


def cold(body):
    agree(body, executors=["cold"])


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_functions_of_tensors():
    def body(lib):
        tensors = [sample(lib, 2, 3, grad=True).T, sample(lib, 4)]
        flat = lib._utils._flatten_dense_tensors(tensors)
        views = lib._utils._unflatten_dense_tensors(flat.detach(), tensors)
        views[1].zero_()
        mixed = {"a": [tensors[1], lib.ones(1).double()], "b": lib.arange(2)}
        return [
            flat,
            list(views),
            [len(run) for run in lib._utils._take_tensors([*tensors, lib.arange(2), *tensors], 40)],
            lib._shape_as_tensor(tensors[0]),
            lib.distributions.transforms._clipped_sigmoid(lib.tensor([-200.0, 0, 200])),
            lib.amp.autocast_mode._cast(mixed, "cpu", lib.bfloat16),
            lib.nn.init._no_grad_uniform_(lib.empty(3, requires_grad=True), -1, 1),
            lib.nn.modules.rnn._apply_permutation(tensors[0], lib.tensor([1, 0])),
            lib._grouped_mm(sample(lib, 2, 4, 8), sample(lib, 2, 8, 4)),
            [lib._utils._get_device_index(each, allow_cpu=True) for each in (2, "cuda:1", "cpu")],
            lib.ByteStorage._from_buffer(b"ab").tolist(),
        ]

    agree(body)
    fail_alike(lambda lib: lib._utils._get_device_index("cpu"))
    fail_alike(lambda lib: lib._utils._get_device_index("cuda"))


def test_the_parts_of_a_tensors_text():
    def body(lib):
        text, x = part(lib, "_tensor_str"), sample(lib, 2, 3)
        with text.printoptions(precision=2, linewidth=30):
            inside = text._tensor_str(x, 4), text.PRINT_OPTS.precision
            suffixed = [text._add_suffixes("T([1]", ["a=" + "1" * 20, "b=2"], 2, forced) for forced in (False, True)]
        return repr([inside, suffixed, text._str_intern(x, tensor_contents="..."), text.PRINT_OPTS.precision])

    cold(body)


def test_questions_about_transforms():
    def body(lib):
        ask, seen = lib._C._functorch, []

        def row(x):
            kinds = [each.key().name for each in ask.get_interpreter_stack()]
            seen.extend([kinds, lib._C._are_functorch_transforms_active(), ask.is_batchedtensor(lib.ones(1))])
            while ask.is_batchedtensor(x):
                x = ask.get_unwrapped(x)
            return x.max()

        result = lib.vmap(lib.vmap(row))(sample(lib, 2, 3))
        return result, repr([seen, ask.get_interpreter_stack(), lib._C._are_functorch_transforms_active()])

    agree(body)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_questions_about_tracing():
    def body(lib):
        def doubled_if_traced(x):
            return x * (2 if lib._C._get_tracing_state() and lib._C._is_tracing() else 1)

        x = lib.ones(1)
        return doubled_if_traced(x), lib.jit.trace(doubled_if_traced, x, check_trace=False)(x)

    cold(body)


def test_grouping_for_optimizers():
    def body(lib):
        tensors = [sample(lib, 1), sample(lib, 2, dtype="float64"), sample(lib, 3)]
        groups = lib.optim.Optimizer._group_tensors_by_device_and_dtype([tensors, [], [None] * 3], with_indices=True)
        chosen = part(lib, "optim.optimizer")._default_to_fused_or_foreach(tensors, False)
        return repr([sorted(groups.items(), key=str), chosen])

    cold(body)
    fail_alike(lambda lib: lib.optim.Optimizer._group_tensors_by_device_and_dtype([[lib.ones(1)], [None, None]]))


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_functional_optimizers(name):
    def body(lib):
        update = getattr(part(lib, f"optim.{name}"), name)
        params = [sample(lib, 3, grad=True), sample(lib, 2, 2, grad=True)]
        if name == "sgd":
            state, options = [[None, None]], {"momentum": 0.9, "dampening": 0.1, "nesterov": False}
        else:
            state = [[lib.zeros_like(each) for each in params] for _ in range(3)] + [[lib.tensor(0.0) for _ in params]]
            options = {"amsgrad": True, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8}
        for step in range(2):
            grads = [sample(lib, *each.shape, seed=step + 1) for each in params]
            with lib.no_grad():
                update(params, grads, *state, lr=0.1, weight_decay=0.1, maximize=False, **options)
        return params, state

    agree(body)


def test_a_module_is_reparametrized_for_a_block():
    def body(lib):
        layer, weight, x = lib.nn.Linear(2, 2), sample(lib, 2, 2, grad=True), sample(lib, 2)
        with lib.nn.utils.stateless._reparametrize_module(layer, {"weight": weight}):
            inside = layer(x)
        return with_gradients(lib, inside, weight), layer(x)

    cold(body)


def test_an_optional_extension_that_is_absent():
    fail_alike(lambda lib: lib.ops.load_library("//absent:ops"))


def test_leaves_of_trees():
    def body(lib):
        trees = part(lib, "utils._pytree")
        leaves = [isinstance(trees.tree_structure(each), trees.LeafSpec) for each in (1, [1])]
        return repr([leaves, trees.LeafSpec().unflatten([5]), trees._get_node_type({}), trees._get_node_type(1)])

    with pytest.warns(FutureWarning):
        cold(body)


@pytest.mark.long
def test_sizes_of_shards():
    def body(lib):
        locate = part(lib, "distributed.tensor").Shard.local_shard_size_and_offset
        return repr([locate(size, 4, rank) for size in (0, 2, 5, 8) for rank in range(4)])

    cold(body)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["REENTRANT", "NO_REENTRANT"])
def test_checkpoint_wrappers_keep_names_and_gradients(kind):
    def body(lib):
        wrapping, calls = part(lib, "distributed.algorithms._checkpoint.checkpoint_wrapper"), []
        model = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.Sequential(lib.nn.Tanh(), lib.nn.Linear(3, 2)))
        model[0].register_forward_pre_hook(lambda *given: calls.append(1))
        saved = copy.deepcopy(model.state_dict())
        wrapping.apply_activation_checkpointing(
            model,
            lambda module: wrapping.checkpoint_wrapper(module, wrapping.CheckpointImpl[kind]),
            lambda module: isinstance(module, lib.nn.Linear),
        )
        model.load_state_dict(saved)
        model[1](model[0](input=sample(lib, 2, 3, grad=True))).sum().backward()
        names = [list(model.state_dict()), [name for name, _ in model[0].named_parameters()], model[0].in_features]
        return repr([names, calls]), [each.grad for each in model.parameters()]

    cold(body)


def test_quantizable_layers_compute_in_floats():
    def body(lib):
        stubs, ops = part(lib, "quantization"), part(lib, "nn.quantized").FloatFunctional()
        x = sample(lib, 2, 2, grad=True)
        y = ops.add_scalar(ops.mul_scalar(stubs.QuantStub()(x), 2), 1)
        joined = ops.cat([ops.add(x, y), ops.add_relu(x, y), ops.mul(x, y), ops.matmul(x, y)], 1)
        return with_gradients(lib, stubs.DeQuantStub()(joined), x)

    cold(body)


@pytest.mark.parametrize("lib", [torch, clorch])
def test_a_weak_dictionary_goes_by_identity(lib):
    first, second = lib.ones(2), lib.ones(2)
    notes = part(lib, "utils.weak").WeakIdKeyDictionary({first: 1})
    notes[second] = 2
    assert (notes[first], notes.get(lib.ones(2)), len(notes)) == (1, None, 2)
    del first
    gc.collect(0)
    assert list(notes.values()) == [2]


@pytest.mark.long
def test_a_launcher_fills_in_the_arguments_of_torchrun(tmp_path):
    (tmp_path / "rank.py").write_text("import os, sys; sys.stdout.write(f'rank {os.getenv(\"RANK\")} {sys.argv[1:]}')")
    script = f"""if True:
        from clorch.distributed.run import get_args_parser, run
        args = get_args_parser().parse_args([{str(tmp_path / "rank.py")!r}, "--lr", "1"])
        args.nproc_per_node, args.nnodes, args.tee, args.rdzv_endpoint = 2, "1", "0", ""
        run(args)"""
    output = finish(start("-c", script))
    assert all(f"rank {rank} ['--lr', '1']" in output for rank in range(2))

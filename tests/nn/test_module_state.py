import copy
import gc
import pickle
import re

import pytest

import clorch
from tests.nn.test_module import agree, tree
from tests.oracle import fail_alike


def test_keys_metadata_and_shared_memory():
    def body(lib):
        model = tree(lib)
        state = model.state_dict()
        state["scale"].mul_(3)
        with pytest.warns(FutureWarning):
            positional = model.state_dict({}, "p.")
        return state, state._metadata, model.scale, model.state_dict(prefix="m.", keep_vars=True), positional

    agree(body)


@pytest.mark.parametrize("assign", [False, True])
def test_loading(assign):
    def body(lib):
        model, state = tree(lib), tree(lib).double().state_dict()
        scale = model.scale.requires_grad_(False)
        report = model.load_state_dict(state, assign=assign)
        state["scale"].zero_()
        return repr(report), str(report), model.scale is scale, model.state_dict(keep_vars=True)

    agree(body)


def damaged(lib):
    state = tree(lib).state_dict()
    del state["scale"], state["body.1.num_batches_tracked"]
    for key in ("scratch", "body.0.extra", "body.9.weight", "body", "absent.weight", "steps.x", "body.2.bias"):
        state[key] = lib.ones(2)
    state["steps"] = lib.tensor([7])
    return state


def test_lenient_loading_reports_the_keys():
    def body(lib):
        model = tree(lib)
        report = model.load_state_dict(damaged(lib), strict=False)
        return report, repr(report), model.state_dict()

    agree(body)


@pytest.mark.parametrize("strict", [False, True])
def test_the_error_lists_every_problem(strict):
    def body(lib):
        state = damaged(lib)
        state["again.bias"] = lib.ones(3)
        with pytest.raises(RuntimeError) as raised:
            tree(lib).load_state_dict(state, strict)
        # After the key of a size mismatch, each library describes the two shapes in its own words.
        return re.sub(r"(size mismatch for \S+):.*?(\[.*?\]).*?(\[.*?\]).*", r"\1 \2 \3", str(raised.value))

    agree(body)


def test_bad_state():
    fail_alike(lambda lib: tree(lib).load_state_dict([]), match="dict-like")
    fail_alike(lambda lib: tree(lib).load_state_dict({"scale": [1, 2]}, strict=False), match="scale")


def test_extra_state():
    def body(lib):
        class Counter(lib.nn.Module):
            def get_extra_state(self):
                return {"count": 2}

            def set_extra_state(self, state):
                self.loaded = state

        model = lib.nn.Sequential(Counter())
        model.load_state_dict(model.state_dict())
        return model.state_dict(), model[0].loaded, model.load_state_dict({}, strict=False)

    agree(body)


def test_hooks_can_rename_keys():
    def body(lib):
        model, seen = lib.nn.Sequential(lib.nn.Linear(2, 2)), []

        def save(module, state, prefix, metadata):
            state[prefix + "w"] = state.pop(prefix + "weight")

        def load(module, state, prefix, *rest):
            state[prefix + "weight"] = state.pop(prefix + "w") + 1

        model[0].register_state_dict_pre_hook(lambda module, *arguments: seen.append(arguments))
        model[0].register_state_dict_post_hook(save)
        model[0].register_load_state_dict_pre_hook(load)
        model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
        state = {**model.state_dict(), "stray": 1}
        return model.load_state_dict(state), state, model[0].weight, seen

    agree(body)


def mark_loaded(module, *arguments):
    module.loaded = True


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copied_load_hook_gets_the_copy(duplicate):
    def body(lib):
        model = lib.nn.ReLU()
        model.register_load_state_dict_pre_hook(mark_loaded)
        twin = duplicate(model)
        twin.load_state_dict({})
        return twin.loaded, hasattr(model, "loaded")

    agree(body)


def test_stripping_a_prefix():
    def body(lib):
        state = lib.nn.ModuleDict({"module": tree(lib), "modules_": lib.nn.Linear(1, 1)}).state_dict()
        lib.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return state, state._metadata

    agree(body)


def test_loading_leaves_no_cycle_behind():
    layer = clorch.nn.Linear(1, 1)
    state = layer.state_dict()
    layer.load_state_dict(state)
    gc.collect()
    layer.load_state_dict(state)
    assert gc.collect() == 0

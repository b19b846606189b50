"""The corners of the Module protocol that libraries built on PyTorch rely on."""

import functools
import io
import warnings

import pytest
import torch

import clorch
from tests import oracle
from tests.oracle import assert_matches, fail_alike, sample

agree = functools.partial(oracle.agree, executors=["cold"])


@pytest.fixture
def global_hooks_of_either_kind(monkeypatch):
    """PyTorch remembers the kind of its global backward hooks even after they are removed."""
    monkeypatch.setattr(torch.nn.modules.module, "_global_is_full_backward_hook", None)


@pytest.mark.usefixtures("global_hooks_of_either_kind")
def test_a_global_backward_hook_of_the_older_kind():
    def body(lib):
        hooks, layer, input = lib.nn.modules.module, lib.nn.Tanh(), sample(lib, 3, grad=True)
        with hooks.register_module_backward_hook(lambda module, inputs, outputs: (2 * inputs[0],)):
            with pytest.warns(FutureWarning):
                layer(input).sum().backward()
            with pytest.raises(RuntimeError, match="both regular"):
                hooks.register_module_full_backward_hook(print)
            return input.grad, [len(kind) for kind in layer._get_backward_hooks()]

    agree(body)


@pytest.mark.parametrize("input_has_gradient", [False, True])
@pytest.mark.parametrize("container", [tuple, list])
@pytest.mark.parametrize("register", ["register_full_backward_hook", "register_full_backward_pre_hook"])
def test_backward_hooks_warn_when_they_see_less_than_expected(register, container, input_has_gradient):
    def body(lib):
        layer, calls = lib.nn.Linear(3, 2), []
        layer.register_forward_hook(lambda module, args, result: container([result]))
        getattr(layer, register)(lambda *args: calls.append(1))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            layer(sample(lib, 3, grad=input_has_gradient))[0].sum().backward()
        return calls, [each.category for each in caught]

    agree(body)


def test_a_subclass_may_override_call_impl():
    def body(lib):
        class Doubled(lib.nn.Linear):
            def _call_impl(self, *args, **kwargs):
                return 2 * super()._call_impl(*args, **kwargs)

        layer = Doubled(3, 2)
        layer.register_forward_hook(lambda module, args, result: result + 1)
        return layer(sample(lib, 3))

    agree(body)


def test_keywords_of_state_dict_win_over_positions():
    def body(lib):
        with pytest.warns(FutureWarning):
            return lib.nn.Linear(3, 2).state_dict({}, "a.", destination={"kept": 1})

    agree(body)


def test_a_handle_knows_its_table():
    layer = clorch.nn.ReLU()
    handle = layer.register_forward_hook(print, with_kwargs=True)
    assert handle.hooks_dict_ref() is layer._forward_hooks
    assert handle.extra_dict_ref[0]() is layer._forward_hooks_with_kwargs


@pytest.mark.parametrize(("writer", "reader"), [(torch, clorch), (clorch, torch)])
@pytest.mark.parametrize(
    "wrap", [lambda nn: nn.LSTM(3, 2), lambda nn: nn.utils.spectral_norm(nn.GRUCell(3, 2), "weight_hh")]
)
def test_modules_and_their_hooks_cross_between_the_libraries(wrap, writer, reader):
    layer, file = wrap(writer.nn), io.BytesIO()
    layer.handle = layer.register_forward_pre_hook(divmod)
    writer.save(layer, file)
    layers = {writer: layer, reader: reader.load(io.BytesIO(file.getvalue()), weights_only=False)}
    for each in layers.values():
        each.handle.remove()
    assert_matches(*(layers[lib](sample(lib, 4, 3)) for lib in (clorch, torch)))


def test_assign_refuses_integers_for_a_trained_parameter():
    fail_alike(lambda lib: lib.nn.Linear(3, 2).load_state_dict({"bias": lib.ones(2).long()}, False, assign=True))

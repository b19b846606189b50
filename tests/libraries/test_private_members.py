"""Private members of public classes that libraries use."""

from collections import OrderedDict

from tests.oracle import agree, fail_alike


def test_a_wrapper_of_an_optimizer_runs_its_hooks_without_calling_init():
    def body(lib):
        class Wrapper(lib.optim.Optimizer):
            def __init__(self):
                self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks = OrderedDict(), OrderedDict()
                self.param_groups, self.defaults, self.state = [], {}, {}
                self._patch_step_function()

            def step(self):
                events.append("step")

        events, _, wrapper = [], Wrapper(), Wrapper()
        wrapper.register_step_post_hook(lambda *_: events.append("hook"))
        wrapper.step()
        return events

    agree(body)


def test_cdata_tells_a_tensor_from_its_aliases():
    def body(lib):
        x = lib.ones(2)
        return [x._cdata == other._cdata for other in (x, x.contiguous(), x.detach(), x[:], x.clone())]

    agree(body)


def test_a_module_list_names_its_positions():
    agree(lambda lib: [lib.nn.ModuleList([lib.nn.ReLU()] * 3)._get_abs_string_index(i) for i in (0, -1)])
    fail_alike(lambda lib: lib.nn.ModuleList()._get_abs_string_index(0))

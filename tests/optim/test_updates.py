"""The numbers that each optimizer produces, and the programs that it records."""

import inspect
import io

import pytest
import torch

import clorch
from clorch._runtime.record import segment
from tests.optim.programs import counted_programs
from tests.oracle import agree, assert_matches, fail_alike, sample

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True, "foreach": True}),
    ("Adam", {}),
    ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True, "betas": (0.4, 0.5), "eps": 1e-3}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {"amsgrad": True}),
]
# One case for each of the other rules, with every option that adds a term.
RULES = [
    ("ASGD", {"lambd": 0.1, "alpha": 0.6, "t0": 1, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {"rho": 0.8, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"betas": (0.6, 0.7), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"betas": (0.6, 0.95), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {"etas": (0.4, 1.5), "step_sizes": (0.03, 0.2), "maximize": True}),
]
FOR_REAL_PARAMETERS = [
    ("Adafactor", {"beta2_decay": -0.5, "eps": (1e-2, 0.9), "d": 1.1, "weight_decay": 0.1, "maximize": True}),
    ("Muon", {"nesterov": False, "momentum": 0.6, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}),
]
EVERY_RULE = [CASES[1], CASES[6], *RULES, *FOR_REAL_PARAMETERS]
NAMES = [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"]


def every(cases):
    return pytest.mark.parametrize(("name", "options"), cases, ids=[name for name, _ in cases])


def train(lib, optimizer, steps=3, skipped=()):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in range(steps):
        for index, param in enumerate(params):
            grad = sample(lib, *param.shape, dtype=str(param.dtype).removeprefix("torch."), seed=step + 1)
            param.grad = None if (step, index) in skipped else grad
        optimizer.step()
    return params, [param.grad for param in params], optimizer.state_dict()


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    def parameters(lib):
        found = inspect.signature(getattr(lib.optim, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    assert parameters(clorch) == parameters(torch)
    assert getattr(clorch.optim, name).__module__ == getattr(torch.optim, name).__module__.replace("torch", "clorch")


@pytest.mark.parametrize("name", NAMES)
def test_state_before_a_step_and_options_of_an_old_checkpoint(name):
    def body(lib):
        optimizer = getattr(lib.optim, name)([lib.ones(2, 2)])
        fresh = optimizer.state_dict()
        optimizer.__setstate__({"state": {}, "param_groups": [{"params": []}]})
        return fresh, sorted(optimizer.param_groups[0].items())

    agree(body, executors=["cold"])


@every(RULES + [(name, {}) for name, _ in RULES] + [("RAdam", {"betas": (0.5, 0.5)})])
def test_other_rules(name, options):
    def body(lib):
        params = [sample(lib, 3, 4, dtype=dtype, grad=True) for dtype in ("float32", "float64", "complex64")]
        params += [sample(lib, dtype="bfloat16"), lib.zeros(0)]
        return train(lib, getattr(lib.optim, name)(params, lr=0.1, **options), steps=8, skipped={(2, 0)})

    agree(body, executors=["cold"])


@every(FOR_REAL_PARAMETERS + [(name, {}) for name, _ in FOR_REAL_PARAMETERS])
def test_rules_that_look_at_the_shape(name, options):
    shapes = [(3, 5), (6, 2)] + ([] if name == "Muon" else [(2, 3, 4), (4,), ()])

    def body(lib):
        params = [sample(lib, *shape, dtype=dtype) for dtype in ("float32", "bfloat16") for shape in shapes]
        return train(lib, getattr(lib.optim, name)(params, lr=0.6, **options), steps=4)

    agree(body, executors=["cold"])
    fail_alike(lambda lib: train(lib, getattr(lib.optim, name)([sample(lib, 2, 2, dtype="complex64")])))


@every(EVERY_RULE)
def test_checkpoints_resume_in_the_other_library(name, options):
    def resumed(first, second):
        param = sample(first, 3, 2, dtype="float64")
        *_, saved = train(first, getattr(first.optim, name)([param], lr=0.1, **options))
        file = io.BytesIO()
        first.save([param, saved], file)
        param, saved = second.load(io.BytesIO(file.getvalue()), weights_only=True)
        optimizer = getattr(second.optim, name)([param])
        optimizer.load_state_dict(saved)
        return train(second, optimizer)

    expected = resumed(torch, torch)
    assert_matches(resumed(torch, clorch), expected)
    torch.testing.assert_close(resumed(clorch, torch)[0], expected[0])


@every(EVERY_RULE)
def test_compiles_once_and_gives_pytorchs_numbers(name, options):
    def body(lib):
        params = [sample(lib, 3, 2, grad=True), sample(lib, 2, 4, grad=True)]
        optimizer = getattr(lib.optim, name)(params, lr=0.1, **options)
        schedule = lib.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        with counted_programs() as programs:
            for _ in range(8):
                optimizer.zero_grad()
                (params[0] @ params[1]).square().sum().backward()
                optimizer.step()
                schedule.step()
        assert lib is torch or programs == {"compiled": 1, "runs": 8}
        return params, optimizer.state_dict()

    assert_matches(body(clorch), body(torch))


@pytest.mark.parametrize(("name", "options"), CASES)
def test_options_in_every_dtype(name, options):
    def body(lib):
        dtypes = ["float32", "float64", "complex64", "bfloat16"]
        params = [sample(lib, *shape, dtype=dtype, grad=True) for dtype in dtypes for shape in [(3, 4), ()]]
        params.append(lib.zeros(0))
        return train(lib, getattr(lib.optim, name)(params, lr=0.1, **options))

    # Between them, the cases with several options reach every line of the rules, so only they are compiled.
    agree(body, executors=["cold", "hot"] if len(options) > 2 else ["cold"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_parameters_round_where_pytorch_does(dtype):
    def body(lib):
        param = sample(lib, 64, dtype=dtype, grad=True)
        optimizer = lib.optim.AdamW([param], lr=0.01, weight_decay=0.1)
        for scale in (1, 0.5, 2):
            param.grad = sample(lib, 64, dtype=dtype, seed=1) * scale
            param.grad[0] = 1e-4  # Its square underflows in float16, and so does eps.
            optimizer.step()
        return param, optimizer.state[param]["exp_avg_sq"]

    agree(body, tolerance=1e-9)


@every([CASES[1], CASES[6], *RULES, FOR_REAL_PARAMETERS[0]])
def test_groups_layouts_and_missing_gradients(name, options):
    def body(lib):
        params = [sample(lib, 2, 3).t().requires_grad_(), sample(lib, 4, grad=True), sample(lib, 1)]
        groups = [{"params": params}, {"params": sample(lib, 2, grad=True), "lr": 1, "weight_decay": 0}]
        optimizer = getattr(lib.optim, name)(groups, lr=0.1, **options)
        return train(lib, optimizer, skipped={(0, 1), (1, 3)})

    agree(body, strides=True, executors=["cold"])


@every(EVERY_RULE)
@pytest.mark.parametrize("lr", [0.1, [0.1]])
def test_tensor_rate(name, options, lr):
    def body(lib):
        return train(lib, getattr(lib.optim, name)([sample(lib, 3, 2, grad=True)], lib.tensor(lr), **options))

    agree(body, executors=["hot"] if lr == 0.1 and name == "AdamW" else ["cold"])


def test_tensor_betas():
    agree(lambda lib: train(lib, lib.optim.Adam([sample(lib, 3)], betas=(lib.tensor(0.8), lib.tensor([0.9])))))


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_aliased_parameters_take_both_updates():
    def body(lib):
        first, tied = sample(lib, 3, grad=True), lib.zeros(3, requires_grad=True)
        tied.data = first.data
        return train(lib, lib.optim.SGD([first, tied, first], lr=0.1))[0]

    agree(body)


@pytest.mark.parametrize(("name", "options"), [CASES[1], CASES[4], CASES[6]])
@pytest.mark.parametrize("warm", [False, True])
def test_differentiable(name, options, warm):
    def body(lib):
        start, grad, lr = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1), lib.tensor(0.1)
        param = start.clone()
        optimizer = getattr(lib.optim, name)([param], lr.requires_grad_(), differentiable=True, **options)
        if warm:
            buffers = ["momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"]
            optimizer.state[param] = {buffer: lib.full((3,), 0.01) for buffer in buffers} | {"step": lib.tensor(900.0)}
        param.grad = grad * 2
        optimizer.step()
        return param, lib.autograd.grad((param * param).sum() + grad.sum(), [start, grad, lr])

    agree(body, executors=["cold"])


@every(RULES)
def test_other_rules_are_differentiable(name, options):
    def body(lib):
        start, grad = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1)
        warm = getattr(lib.optim, name)([sample(lib, 3)], lr=0.1, **options)
        param = start.clone()
        optimizer = getattr(lib.optim, name)([param], lr=0.1, differentiable=True, **options)
        optimizer.state[param] = train(lib, warm, steps=6)[2]["state"][0]
        param.grad = grad * 2
        optimizer.step()
        return param, lib.autograd.grad((param * param).sum() + grad.sum(), [start, grad])

    agree(body, executors=["cold"])


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_adagrads_sums_keep_their_dtype_after_a_cast(dtype):
    def body(lib):
        param = sample(lib, 3)
        optimizer = lib.optim.Adagrad([param])
        param.data = param.data.to(getattr(lib, dtype))
        for _ in range(2):
            param.grad = 1000 * sample(lib, 3, dtype=dtype, seed=1)  # Its squares would overflow float16.
            optimizer.step()
        return param, optimizer.state[param]

    agree(body)


def test_closure_runs_with_gradients_on():
    def body(lib):
        param = sample(lib, 3, grad=True)

        def closure():
            loss = (param * param).sum()
            loss.backward()
            return loss

        with lib.no_grad():
            return lib.optim.Adam([param]).step(closure), param

    agree(body)


def test_step_invalidates_a_saved_parameter():
    def body(lib):
        param = sample(lib, 3, grad=True)
        loss = (param * param).sum()
        train(lib, lib.optim.SGD([param]), steps=1)
        loss.backward()

    fail_alike(body, "modified by an inplace operation")


@pytest.mark.parametrize(("name", "options"), [CASES[1], CASES[6]])
def test_every_step_is_the_same_program(name, options, monkeypatch):
    params = [sample(clorch, 3, 3, grad=True), sample(clorch, 3, grad=True)]
    optimizer = getattr(clorch.optim, name)(params, lr=1, **options)
    schedule = clorch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    programs = []
    monkeypatch.setattr(
        segment.policy, "course_of", lambda program, cut, *_: programs.append((program, cut)) or segment.policy.HOT
    )
    with clorch.executor("hot"):
        for _ in range(4):
            optimizer.zero_grad()
            (params[0] @ params[1]).sum().backward()
            clorch.nn.utils.clip_grad_norm_(params, 1.0)
            optimizer.step()
            schedule.step()
    assert programs == [(programs[0][0], segment.Cut.STEP)] * 4
    assert len(programs[0][0].donated) == len(params) * (2 if name == "SGD" else 4)


def test_a_buffer_of_the_wrong_shape_changes_nothing():
    params = [clorch.ones(2), clorch.ones(3)]
    optimizer = clorch.optim.Adam(params)
    before = [param.tolist() for param in train(clorch, optimizer, steps=1)[0]]
    optimizer.state[params[1]]["exp_avg"] = clorch.zeros(1)
    with pytest.raises(RuntimeError, match=r"exp_avg is torch.float32 \[1\]"):
        optimizer.step()
    assert [param.tolist() for param in params] == before
    assert [state["step"].item() for state in optimizer.state.values()] == [1, 1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": -1}),
        ("SGD", {"momentum": -1}),
        ("SGD", {"weight_decay": -1}),
        ("SGD", {"nesterov": True}),
        ("SGD", {"fused": True, "foreach": True}),
        ("Adam", {"lr": float("nan")}),
        ("Adam", {"eps": -1}),
        ("Adam", {"betas": (1.0, 0.9)}),
        ("Adam", {"betas": (0, 0.9)}),
        ("AdamW", {"weight_decay": -1}),
        ("AdamW", {"fused": True, "differentiable": True}),
        *((name, {"lr": -1}) for name in NAMES),
        *((name, {"weight_decay": -1}) for name, options in EVERY_RULE if name != "Rprop"),
        *((name, {"betas": (0.9, 1.0)}) for name in ("Adamax", "NAdam", "RAdam", "SparseAdam")),
        ("Adadelta", {"rho": 2}),
        ("Adafactor", {"beta2_decay": 1}),
        ("Adafactor", {"d": 0.5}),
        ("Adafactor", {"eps": (-1, 1)}),
        ("Adagrad", {"lr_decay": -1}),
        ("Adagrad", {"initial_accumulator_value": -1}),
        ("Muon", {"adjust_lr_fn": "other"}),
        ("Muon", {"ns_steps": 100}),
        ("Muon", {"ns_coefficients": (1, 2)}),
        ("NAdam", {"momentum_decay": -1}),
        ("RMSprop", {"alpha": -1}),
        ("Rprop", {"etas": (0.5, 1)}),
        ("SparseAdam", {"lr": 0}),
        ("SparseAdam", {"eps": 0}),
    ],
)
def test_bad_options(name, options):
    fail_alike(lambda lib: train(lib, getattr(lib.optim, name)([lib.ones(1, 1)], **options)))


def test_adam_refuses_a_tensor_rate_with_foreach():
    fail_alike(lambda lib: lib.optim.Adam([lib.ones(3)], lib.tensor(0.1), foreach=True), "capturable")


def test_muon_refuses_vectors():
    fail_alike(lambda lib: lib.optim.Muon([lib.ones(3)]), "2D")

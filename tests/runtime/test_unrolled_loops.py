"""A long Python loop over shared weights would take minutes to compile, so returning steadily does not earn it that."""

import pytest

import clorch
from clorch import nn
from clorch._runtime.execute import policy


@pytest.fixture
def verdicts(monkeypatch):
    """What the policy decides for each large program. All of them then run op by op."""
    found, decide = [], policy.is_hot

    def note(program, *context):
        if len(program.steps) > 20:
            found.append(decide(program, *context))
        return False

    policy.forget()
    monkeypatch.setattr(policy, "is_hot", note)
    return found


@pytest.mark.parametrize("reads_the_loss", [False, True])
@pytest.mark.parametrize(("turns", "layers", "is_compiled"), [(40, 1, False), (10, 1, True), (40, 40, True)])
def test_only_a_long_loop_over_shared_weights_waits(verdicts, turns, layers, is_compiled, reads_the_loss):
    cells, head = nn.ModuleList(nn.LSTMCell(1, 3) for _ in range(layers)), nn.Linear(3, 1)
    optimizer = clorch.optim.SGD(cells.parameters(), lr=0.1)
    for _ in range(6):
        state, outputs = None, []
        for turn, piece in enumerate(clorch.ones(turns, 2, 1)):
            state = cells[turn % layers](piece, state)
            outputs.append(head(state[0]))
        loss = clorch.cat(outputs).sum()
        if reads_the_loss:
            loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert verdicts[-1] == any(verdicts) == is_compiled

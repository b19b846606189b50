"""Small integer tensors stay on the host when they move to a GPU."""

import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._runtime.execute import cache
from tests.training import Trainer

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("view", [lambda x: x[1], lambda x: x.view(-1)[2:], lambda x: x.t().reshape(-1)[1::2]])
def test_indices_from_the_host_are_checked_at_the_call(view):
    table, indices = torch.ones(3, 2, device="cuda"), torch.tensor([[0, 1], [2, 3]]).cuda()
    with pytest.raises(IndexError):
        F.embedding(view(indices), table)
    with pytest.raises(IndexError):
        F.embedding(torch.arange(4, device="cuda"), table)
    assert F.embedding(indices[0], table).tolist() == [[1, 1]] * 2


def test_a_step_with_labels_from_the_host_donates_its_parameters():
    torch.kernel_cache.clear()
    trainer = Trainer("cuda")
    labels = trainer.labels[0].clone()
    for _ in range(7):  # Labels that keep coming back are uploaded, and stay on the host too.
        trainer.update(trainer.loss(lambda _: labels))
    assert len(next(reversed(cache.executables.values())).program.donated) >= 3 * len([*trainer.model.parameters()])
    assert labels._storage.is_on_host()
    labels[0] = 1
    assert labels.tolist() == [1, *trainer.labels[0, 1:].tolist()]

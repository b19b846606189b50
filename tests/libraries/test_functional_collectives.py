from tests.processes import run_clorch

# Rank 0 keeps one of its three rows, and rank 1 keeps none.
PROGRAM = """
import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_to_all_single_autograd, wait_tensor

dist.init_process_group("gloo")
rank = dist.get_rank()
rows = (torch.arange(3.0) + 10 * rank).requires_grad_()
received_sizes, sent_sizes = [([1, 3], [1, 2]), ([2, 0], [3, 0])][rank]
received = wait_tensor(all_to_all_single_autograd(rows, received_sizes, sent_sizes, dist.group.WORLD))
(received.square().sum() * (rank + 1)).backward()
with open(f"{__file__}.{rank}", "w") as report:
    report.write(f"{received.tolist()} {rows.grad.tolist()}")
"""


def test_gradients_return_to_the_rank_that_sent_each_row(tmp_path):
    (tmp_path / "exchange.py").write_text(PROGRAM)
    run_clorch("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, tmp_path / "exchange.py")
    assert [(tmp_path / f"exchange.py.{rank}").read_text() for rank in range(2)] == [
        "[0.0, 10.0, 11.0, 12.0] [0.0, 4.0, 8.0]",
        "[1.0, 2.0] [20.0, 22.0, 24.0]",
    ]

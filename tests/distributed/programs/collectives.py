"""Calls every collective, and saves what this rank saw. It runs on PyTorch and on clorch."""

import pickle
import sys
import warnings
from datetime import timedelta

import parts
import replicas
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.nn
import torch.distributed.utils

dist.init_process_group("gloo", timeout=timedelta(seconds=120))
rank, size = dist.get_rank(), dist.get_world_size()
last, after, before = size - 1, (rank + 1) % size, (rank - 1) % size
seen = replicas.results() | parts.results()


def own(*shape, dtype=torch.float32):
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * (rank + 2) + rank) % 7 - 2).reshape(shape).to(dtype)


def blanks(*shape, dtype=torch.float32):
    return [torch.zeros(shape, dtype=dtype) for _ in range(size)]


def with_gradient(collective):
    given = own(2, 3).requires_grad_()
    result = collective(given)
    (result * own(*result.shape)).sum().backward()
    return [result.detach().tolist(), given.grad.tolist()]


seen["differentiable"] = [
    with_gradient(lambda x: torch.cat(torch.distributed.nn.all_gather(x))),
    with_gradient(torch.distributed.nn.all_reduce),
    with_gradient(lambda x: torch.distributed.nn.broadcast(x, last)),
    functional.all_gather_tensor(own(2, 3), 1, dist.group.WORLD).tolist(),
    functional.permute_tensor(own(6), [*range(1, size), 0], dist.group.WORLD).tolist(),
]
synced = torch.nn.BatchNorm1d(2)
synced.bias.data, synced.running_mean, synced.running_var = own(2), own(2), own(2)
torch.distributed.utils._sync_module_states(synced, dist.group.WORLD, 2**20, last, {"running_var"})
seen["synced"] = [each.tolist() for each in synced.state_dict().values()]


def error_of(call):
    try:
        call()
    except Exception as error:
        return type(error).__name__


for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
    seen[name] = own(2, 3, dtype=torch.int64 if name[0] == "B" else torch.float32) * 3
    dist.all_reduce(seen[name], getattr(dist.ReduceOp, name))
for dtype in (torch.float64, torch.bfloat16, torch.uint8, torch.complex64, torch.bool):
    seen[f"sum {dtype}"], seen[f"broadcast {dtype}"] = (
        own(2, 3, dtype=dtype),
        own(8, dtype=dtype)[: 8 // dtype.itemsize],
    )
    dist.all_reduce(seen[f"sum {dtype}"])
    dist.broadcast(seen[f"broadcast {dtype}"], last)
seen["view"], seen["scalar"], seen["empty"] = own(3, 6), torch.tensor(2**40 + rank), own(0)
seen["leaf"], seen["signed zero"] = own(6).requires_grad_(), torch.tensor([-0.0, 1e-42]) * (rank == 0)
for tensor in (seen["view"][1], seen["scalar"], seen["empty"], seen["leaf"]):
    work = dist.all_reduce(tensor, async_op=True)
    seen["work"] = work.wait(), work.is_completed()
dist.broadcast(seen["signed zero"], 0)
seen["signed zero"] = seen["signed zero"].view(torch.int32)

reduced = own(6)
dist.reduce(reduced, last)
seen["reduce"] = reduced if rank == last else None
dist.all_gather(seen.setdefault("all_gather", blanks(2, 3)), own(2, 3))
dist.all_gather_into_tensor(seen.setdefault("into", torch.zeros(2 * size, 3)), own(2, 3))
seen["future"] = dist.all_gather(blanks(2, 3), own(2, 3), async_op=True).get_future().wait()
dist.gather(own(6), seen.setdefault("gather", blanks(6) if rank == last else None), last)
dist.scatter(seen.setdefault("scatter", own(2)), list(own(size, 2) + 5) if rank == last else None, last)
dist.reduce_scatter(seen.setdefault("reduce_scatter", own(2)), list(own(size, 2)))
dist.reduce_scatter_tensor(seen.setdefault("scattered max", own(2)), own(2 * size), dist.ReduceOp.MAX)
dist.all_to_all(seen.setdefault("all_to_all", blanks(2)), list(own(size, 2)))
sent, expected = [rank + 2 * peer for peer in range(size)], [peer + 2 * rank for peer in range(size)]
dist.all_to_all_single(seen.setdefault("uneven", own(sum(expected), 2)), own(sum(sent), 2), expected, sent)

ring = [dist.P2POp(dist.isend, own(6), after), dist.P2POp(dist.irecv, seen.setdefault("ring", own(6) * 0), before)]
for work in dist.batch_isend_irecv(ring):
    work.wait()
if rank == 0:
    for work in [dist.isend(own(6) + tag, last, tag=tag) for tag in (1, 2)]:
        work.wait()
    dist.send_object_list(["a", {"b": 1}], last)
elif rank == last:
    seen["senders"] = [dist.recv(seen.setdefault(f"tag {tag}", own(6)), 0, tag=tag) for tag in (2, 1)]
    dist.recv_object_list(seen.setdefault("received", [None, None]), 0)
twins = [dist.new_group([0, last], group_desc=name) for name in ("first", None)]
if rank == 0:
    for work in [dist.isend(own(6) + index, last, group) for index, group in enumerate(twins)]:
        work.wait()
elif rank == last:
    seen["descriptions"] = [group.group_desc for group in (*twins, dist.group.WORLD)]
    for index in (1, 0):
        dist.recv(seen.setdefault(f"twin {index}", own(6)), 0, twins[index])
dist.monitored_barrier()

# Each message from any source is sent only once the one before has arrived, so their order is known.
if rank == 0:
    for turn in range(2):
        seen[f"source {turn}"] = dist.recv(seen.setdefault(f"any {turn}", own(6)))
        dist.send(own(6), 1)
    dist.recv(seen.setdefault("any last", own(6)), tag=4)
else:
    for turn, sender in enumerate([last, 1]):
        if rank == sender:
            dist.send(own(6) + turn, 0)
        if rank == 1:
            dist.recv(seen.setdefault(f"reply {turn}", own(6)), None if turn else 0)
    if rank == 1:
        dist.send(own(6), 0, tag=4)

dist.all_gather_object(seen.setdefault("objects", [None] * size), {"text": "x" * 900 * rank, "tensor": own(2)})
dist.gather_object(rank, seen.setdefault("gathered objects", [None] * size if rank == 0 else None))
dist.broadcast_object_list(seen.setdefault("broadcast objects", [rank, str(rank)]), last)
dist.scatter_object_list(seen.setdefault("scattered object", [None]), [(rank, peer) for peer in range(size)], last)

ends, alone = dist.new_group([0, last]), dist.new_group([last])
seen["groups"] = [(dist.get_rank(group), dist.get_world_size(group)) for group in (ends, alone)], dist.get_backend()
with warnings.catch_warnings(action="ignore"):
    dist.all_reduce(seen.setdefault("subgroup", own(6)), group=ends)
    dist.broadcast(seen.setdefault("subgroup broadcast", own(2)), last, group=ends)
    dist.all_reduce(seen.setdefault("alone", own(6)), group=alone)
own_group, _ = dist.new_subgroups_by_enumeration([[last], list(range(last))])
seen["enumerated"] = dist.get_process_group_ranks(own_group)
seen["backends"] = [dist.get_default_backend_for_device(name) for name in ("cpu", "cuda:0")]
seen["sampler"] = list(torch.utils.data.DistributedSampler(range(10), seed=3))
seen["errors"] = [
    error_of(lambda: dist.all_reduce([1.0])),
    error_of(lambda: dist.all_reduce(own(2, dtype=torch.complex64), dist.ReduceOp.MAX)),
    error_of(lambda: dist.all_gather(blanks(2)[1:], own(2))),
    error_of(lambda: dist.all_gather(blanks(3), own(2))),
    error_of(lambda: dist.all_gather(blanks(2, dtype=torch.int64), own(2))),
    error_of(lambda: dist.broadcast(own(2))),
    error_of(lambda: dist.new_group([size])),
    error_of(lambda: dist.new_group(device_id=torch.device("cpu"))),
    error_of(lambda: dist.init_process_group("gloo")),
]
dist.barrier()
dist.destroy_process_group()
seen["afterwards"] = dist.is_initialized(), error_of(dist.get_rank)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (str(value.dtype), value.tolist()) if isinstance(value, torch.Tensor) else value


with open(f"{sys.argv[1]}/{rank}.pickle", "wb") as file:
    pickle.dump(plain(seen), file)

"""A rank of a job that saves and loads sharded checkpoints. It keeps what it observed."""

import errno
import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checkpoint_states import counting, nested, plain, tensors
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from clorch._checkpointing import arrays

FOLDER = Path(sys.argv[1])


def placed(state, *placements, over=None):
    return {key: distribute_tensor(each, over or mesh, placements, src_data_rank=None) for key, each in state.items()}


def failures(call):
    try:
        call()
    except dcp.CheckpointException as error:
        return {at: f"{type(cause).__name__}: {cause}" for at, (cause, _) in error.failures.items()}


def resharded():
    dcp.save(placed(tensors(torch), Shard(0)), checkpoint_id=FOLDER / "rows")
    with mock.patch.object(DTensor, "full_tensor"), mock.patch.object(DTensor, "redistribute"):
        dcp.load(columns := placed(tensors(torch, 2), Shard(1)), checkpoint_id=FOLDER / "rows")
    dcp.load(copies := placed(tensors(torch, 2), Replicate()), checkpoint_id=FOLDER / "rows")
    dcp.load(real := placed({"uneven": torch.empty(5, 3, device="meta")}, Shard(1)), checkpoint_id=FOLDER / "rows")
    return [plain({key: each.to_local() for key, each in state.items()}) for state in (columns, copies, real)]


def small():
    dcp.save(nested(torch) | placed({"sharded": counting(torch, (5, 3))}, Shard(0)), checkpoint_id=FOLDER / "small")


def traffic():
    state = placed({"sharded": torch.ones(512, 1024)}, Shard(0)) | {name: torch.ones(512, 1024) for name in "ab"}
    with mock.patch.object(arrays, "write", wraps=arrays.write) as write:
        dcp.save(state, checkpoint_id=FOLDER / "large")
    with mock.patch.object(arrays.Reader, "read", autospec=True, side_effect=arrays.Reader.read) as read:
        dcp.load({"sharded": state["sharded"]}, checkpoint_id=FOLDER / "large")
    return sum(each.nbytes for each in write.call_args.args[1]), [call.args[3] for call in read.call_args_list]


def partial():
    dcp.save({"sum": DTensor.from_local(torch.tensor([rank + 1.0]), mesh, [Partial()])}, checkpoint_id=FOLDER / "sum")
    dcp.load(state := {"sum": DTensor.from_local(torch.zeros(1), mesh, [Partial()])}, checkpoint_id=FOLDER / "sum")
    return state["sum"].full_tensor().tolist()


def own_values():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dcp.save({f"rank {rank}": torch.tensor(rank), "same key": rank}, checkpoint_id=FOLDER / "own")
    group = dist.new_group([1])
    if rank == 1:
        dcp.save({"alone": 1}, checkpoint_id=FOLDER / "group", process_group=group)
    dcp.save({"alone": rank}, checkpoint_id=FOLDER / f"no_dist {rank}", no_dist=True)
    return [str(each.message) for each in caught if each.category is UserWarning]


def in_the_background():
    state, sums = placed({"a": counting(torch, (5, 3))}, Shard(0)), []
    saves = [dcp.async_save(state, checkpoint_id=FOLDER / name) for name in ("later", "later", "beside")]
    for _ in range(20):
        state["a"].add_(1)
        sums.append(state["a"].full_tensor().sum().item())
    return [list(each.result().state_dict_metadata) for each in saves], sums


def failing():
    state, path = placed({"a": counting(torch, (5, 3))}, Shard(0)), FOLDER / "kept"
    dcp.save(state, checkpoint_id=path)
    state["a"].zero_()
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(arrays, "write", **{"side_effect": full} if rank else {"wraps": arrays.write}):
        found = {
            "full": failures(lambda: dcp.save(state, checkpoint_id=path)),
            "full later": failures(lambda: dcp.async_save(state, checkpoint_id=path).result()),
        }
    found |= {
        "key": failures(lambda: dcp.load(state | ({"b": 1} if rank else {}), checkpoint_id=path)),
        "shape": failures(lambda: dcp.load(state if rank else {"a": torch.ones(2)}, checkpoint_id=path)),
        "folders": failures(lambda: dcp.save(state, checkpoint_id=FOLDER / f"folder {rank}")),
        "shapes": failures(lambda: dcp.save({"a": torch.ones(rank + 1)}, checkpoint_id=path)),
        "part": failures(lambda: dcp.save({} if rank else state, checkpoint_id=path)),
        "tuple": failures(lambda: dcp.save({"a": (state["a"],)}, checkpoint_id=path)),
    }
    return found, state["a"].full_tensor().abs().sum().item()


def tiles():
    """For four ranks, after two have run the rest."""
    grid = init_device_mesh("cpu", (2, 2))
    found = []
    source = "rows"
    for index, placements in enumerate([(Shard(1), Shard(0)), (Replicate(), Shard(1)), (Shard(0), Shard(0))]):
        dcp.load(state := placed(tensors(torch, 2), *placements, over=grid), checkpoint_id=FOLDER / source)
        expected = placed(tensors(torch), *placements, over=grid)
        found.append([key for key in state if plain(state[key].to_local()) != plain(expected[key].to_local())])
        dcp.async_save(state, checkpoint_id=FOLDER / (source := f"tiles {index}")).result()
    return found


dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), init_device_mesh("cpu", (dist.get_world_size(),))
jobs = [tiles] if mesh.size() == 4 else [resharded, small, traffic, partial, own_values, in_the_background, failing]
(FOLDER / f"{rank}.pickle").write_bytes(pickle.dumps({job.__name__: job() for job in jobs}))
dcp.async_save(placed({"a": counting(torch, (5, 3))}, Shard(0)), checkpoint_id=FOLDER / "at exit")

"""Files with DTensors and meshes keep loading. `sharded.pt` and `mesh.pickle` are from the first release."""

import pickle
from pathlib import Path

import pytest

import clorch
import clorch.distributed as dist
from clorch.distributed.device_mesh import init_device_mesh
from clorch.distributed.tensor import DTensor

FOLDER = Path(__file__).parent / "saved-dtensors"
WHOLE = clorch.arange(6.0).view(2, 3)


@pytest.fixture
def mesh():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1, 1), mesh_dim_names=("dp", "tp"))
    dist.destroy_process_group()


def test_tensors(mesh):
    found = [*clorch.load(FOLDER / "sharded.pt"), *clorch.load(FOLDER / "strided-and-partial.pt")]
    assert all(isinstance(each, DTensor) and each.device_mesh == mesh for each in found)
    assert isinstance(found[0], clorch.nn.Parameter) and found[0].requires_grad
    placements = [" ".join(map(str, each.placements)) for each in found]
    assert placements == ["R S(1)", "_S(0, 1) S(0)", "P(sum) P(sum)", "_NormP(3.0) _NormP(3.0)"]
    clorch.testing.assert_close([each.full_tensor() for each in found], [WHOLE, WHOLE, WHOLE.sum(0), WHOLE.norm(3, 0)])


def test_a_mesh(mesh):
    found = pickle.loads((FOLDER / "mesh.pickle").read_bytes())
    assert found == mesh["tp"] and found.get_group().size() == 1

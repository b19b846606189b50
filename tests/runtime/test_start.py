"""A program imports only what it uses."""

from tests.processes import run_clorch, run_python

TRAINING = """
import sys, torch
from torch import nn
model = nn.Sequential(
    nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
    nn.Linear(8, 16), nn.TransformerEncoderLayer(16, 2, activation="gelu"), nn.GRUCell(16, 4),
)
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(20, 3, 12, 12), torch.randint(4, (20,)))
for images, labels in torch.utils.data.DataLoader(data, batch_size=4, shuffle=True):
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
torch.cuda.is_available(), torch.distributed.is_initialized()
print(sorted({"jax", "scipy", "optax"} & sys.modules.keys()), torch._runtime.loops.library.variant)
"""


def test_training_common_layers_imports_jax_only_if_the_loops_are_missing():
    imported, variant = run_clorch("-c", TRAINING).stdout.rsplit(maxsplit=1)
    assert (imported == "[]") is (variant != "None")


def test_thread_that_outlives_the_main_one_can_still_import_jax():
    script = """
import threading, clorch
def work():
    threading.main_thread().join()
    with clorch.executor("hot"):
        print(clorch.ones(2).lgamma().tolist())
threading.Thread(target=work).start()
"""
    assert run_python("-c", script).stdout == "[0.0, 0.0]\n"


def test_importing_jax_leaves_numpys_stream_to_the_program():
    script = """
import sys, threading, numpy as np, clorch, clorch.checkpoint
drawn = []
class Drawing:
    def find_spec(self, name, *others):
        if name == "jax._src.core":
            thread = threading.Thread(target=lambda: drawn.append(np.random.rand()))
            thread.start(), thread.join()
sys.meta_path.insert(0, Drawing())
np.random.seed(0)
clorch.ones(2).lgamma().tolist()
print([*drawn, np.random.rand()] == np.random.RandomState(0).rand(2).tolist(), np.random.rand.__qualname__)
"""
    assert run_python("-c", script).stdout == "True RandomState.rand\n"


def test_interrupt_while_jax_is_imported_waits_for_it():
    script = """
import signal, sys, clorch
class Interrupting:
    def find_spec(self, name, *others):
        if name == "jax._src.core":
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
try:
    clorch.ones(2).lgamma()
except KeyboardInterrupt:
    print(clorch.ones(2).lgamma().tolist())
"""
    assert run_python("-c", script).stdout == "[0.0, 0.0]\n"

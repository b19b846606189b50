"""Several threads in a process, and several processes over one cache folder."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch import nn
from clorch._runtime.execute import compiler, disk
from tests.runtime.test_disk_cache import train


def model_of(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))


@pytest.mark.parametrize("executor", ["cold", "hot", "repeats"])
def test_four_threads_train_and_infer_as_one_does(executor):
    def work(model, seed):
        generator = torch.Generator().manual_seed(seed)
        optimizer, seen = torch.optim.Adam(model.parameters()), []
        for _ in range(12):
            batch = torch.randn(8, 6, generator=generator)
            with torch.inference_mode():
                labels = teacher(batch).argmax(1).tolist()
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch), torch.tensor(labels))
            loss.backward()
            optimizer.step()
            seen.append(loss.item())
        return seen + model[2].weight.flatten().tolist()

    def models():
        made = [model_of(seed) for seed in range(4)]
        torch.synchronize()
        return made

    def in_a_new_thread(model, seed):
        with ThreadPoolExecutor(1) as own:
            return own.submit(work, model, seed).result()

    with torch.executor(executor), ThreadPoolExecutor(4) as pool:
        teacher = model_of(9)
        together = list(pool.map(in_a_new_thread, models(), range(4)))
        alone = list(map(in_a_new_thread, models(), range(4)))
    assert together == alone


def test_a_thread_does_not_wait_for_anothers_compilation(monkeypatch):
    is_compiling, may_finish, compile = threading.Event(), threading.Event(), compiler.compile

    def held_up(*arguments):
        if threading.current_thread() is not threading.main_thread():
            is_compiling.set()
            assert may_finish.wait(60)
        return compile(*arguments)

    monkeypatch.setattr(compiler, "compile", held_up)
    torch.kernel_cache.clear()
    with torch.executor("hot"), ThreadPoolExecutor(2) as pool:
        slow = [pool.submit(lambda: torch.ones(5).sum().item()) for _ in range(2)]
        assert is_compiling.wait(60)
        assert torch.ones(3).mean().item() == 1
        may_finish.set()
        assert [each.result() for each in slow] == [5, 5]
    assert torch.kernel_cache.stats().misses == 2


def test_processes_share_a_cache_folder(tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as pool:
        (first, _), (second, _) = pool.map(train, [tmp_path] * 2)
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path))
    assert first == second and {bool(disk.read(path.stem)) for path in tmp_path.iterdir()} == {True}

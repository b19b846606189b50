"""CUDA graphs give what the same code gives when it is run."""

import copy

import pytest

import clorch as torch
from clorch import nn
from tests.training import program_runs

pytestmark = pytest.mark.usefixtures("gpu")


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)).cuda()


def batches():
    return torch.randn(4, 6, 4, generator=torch.Generator().manual_seed(1)).cuda().unbind()


def test_nothing_runs_until_a_replay_which_refills_the_results():
    given, total, graph = torch.zeros(3, device="cuda"), torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=torch.cuda.graph_pool_handle()):
        assert torch.cuda.is_current_stream_capturing()
        doubled, noise = (given * 2)[1:], torch.rand(2, device="cuda")
        total += 1
    assert total.item() == 0 and not torch.cuda.is_current_stream_capturing()
    seen = []
    for value in (1, 5):
        given.fill_(value)
        graph.replay()
        seen.append((doubled.clone(), noise.tolist()))
    assert [each.tolist() for each, _ in seen] == [[2, 2], [10, 10]] and seen[0][1] != seen[1][1] and total.item() == 2


def test_a_whole_training_step():
    def trained(is_graphed):
        model, given = network(), torch.ones(6, 4, device="cuda")
        optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-3, capturable=True)

        def step():
            optimizer.zero_grad()
            loss = model(given).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        step()
        graph, losses = torch.cuda.CUDAGraph(), []
        if is_graphed:
            with torch.cuda.graph(graph):
                loss = step()
        for batch in batches():
            given.copy_(batch)
            torch.synchronize()
            runs = program_runs()
            loss = (graph.replay(), loss)[1] if is_graphed else step()
            assert not is_graphed or program_runs() == runs + 1
            losses.append(loss.item())
        return losses, model.state_dict(), [each.grad for each in model.parameters()]

    torch.testing.assert_close(trained(True), trained(False), rtol=1e-4, atol=1e-4)


def test_a_backward_pass_outside_the_graph_sees_the_latest_replay():
    weight, graph = torch.ones(2, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
    given = torch.zeros(2, device="cuda")
    with torch.cuda.graph(graph):
        result = (weight * (given + 1)).square().sum()
    for value in (1, 2):
        given.fill_(value)
        graph.replay()
        assert torch.autograd.grad(result, weight, retain_graph=True)[0].tolist() == [2 * (value + 1) ** 2] * 2


def test_graphed_callables_train_as_the_originals_do():
    plain, distance = network(), lambda left, right: (left - right).square().sum()
    samples = (
        (torch.ones(6, 4, device="cuda"),),
        (torch.ones(6, 2, device="cuda", requires_grad=True), torch.ones(6, 2, device="cuda")),
    )
    graphed, graphed_distance = torch.cuda.make_graphed_callables((copy.deepcopy(plain), distance), samples)
    graphed.load_state_dict(plain.state_dict())
    found = []
    for model, loss_of in [(plain, distance), (graphed, graphed_distance)]:
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
        for batch in batches():
            optimizer.zero_grad()
            losses.append(loss_of(model(batch), batch[:, :2]))
            losses[-1].backward()
            optimizer.step()
        found.append((losses, model.state_dict(), model.eval()(batch[:3])))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    with pytest.raises(RuntimeError, match="samples' shapes"):
        graphed.train()(batch[:3])


def test_misuse_is_refused_and_leaves_the_graph_usable():
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="CUDA graph cannot capture"), torch.cuda.graph(graph):
        x.add_(1).sum().item()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    graph.capture_begin()
    x.mul_(3)
    graph.capture_end()
    with pytest.raises(RuntimeError, match="already holds"):
        graph.capture_begin()
    graph.replay()
    assert x.tolist() == [3, 3]

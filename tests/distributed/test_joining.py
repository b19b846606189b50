"""Joining a job opens no port to other machines unless ranks are there, and leaves the process's own JAX alone.

Nothing here needs PyTorch.
"""

import socket
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from datetime import timedelta

import pytest

import clorch.distributed as dist
from clorch.distributed import _roll_call
from tests.distributed.jobs import PROGRAMS, finish, free_port, isolated, saved, start

LOOPBACK, FIRST, SECOND = "127.0.0.1", "10.9.0.1", "10.9.0.2"


@pytest.fixture(scope="module")
def networked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networked")
    finish(start("-m", "clorch", PROGRAMS / "networked.py", folder, under=isolated()))
    return folder


@pytest.mark.parametrize("way", ["launcher", "spawn", "localhost", "own address", "unresolved name"])
def test_one_machine_listens_on_loopback_alone(way, networked):
    # Rank 0 listens as the coordinator, and serves the store unless the launcher does. Each rank listens for gloo,
    # and for a moment for the other ranks.
    first = [LOOPBACK] * (2 if way == "launcher" else 3)
    assert saved(networked / way, 2) == [(2, {LOOPBACK}, first), (2, {LOOPBACK}, [LOOPBACK])]


def test_gloo_listens_on_the_chosen_interface(networked):
    assert saved(networked / "interface", 2) == [(2, {LOOPBACK}, [FIRST, LOOPBACK, LOOPBACK]), (2, {LOOPBACK}, [FIRST])]


def test_the_port_closes_to_other_machines_again_if_no_rank_was_there(networked):
    assert saved(networked / "slow", 2)[0] == (2, {LOOPBACK, "::"}, [LOOPBACK] * 3)


def test_ranks_that_meet_in_a_file_listen_on_loopback_alone_and_remove_it(networked):
    assert saved(networked / "file", 2) == [(2, {LOOPBACK}, [LOOPBACK] * 2), (2, {LOOPBACK}, [LOOPBACK])]
    assert not (networked / "store").exists()


@pytest.mark.parametrize("way", ["two machines", "two machines and a file"])
def test_two_machines_whose_names_do_not_resolve_find_their_addresses(way, networked):
    totals, _, listening = zip(*saved(networked / way, 3), strict=True)
    assert (totals, FIRST in listening[0], listening[1:]) == ((3, 3, 3), True, ([FIRST], [SECOND]))


@pytest.fixture(scope="module")
def beside_jax(tmp_path_factory):
    """Its proxy never answers."""
    folder = tmp_path_factory.mktemp("beside_jax")
    with socket.create_server((LOOPBACK, 0)) as proxy:
        names = ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy")
        proxies = dict.fromkeys([*names, *map(str.upper, names)], f"http://{LOOPBACK}:{proxy.getsockname()[1]}")
        program = PROGRAMS / "forked.py", 2, free_port(), PROGRAMS / "beside_jax.py", folder
        finish(start("-m", "clorch", *program, **proxies, no_proxy="", no_grpc_proxy="", GLOO_SOCKET_IFNAME=""))
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    return saved(folder, 2)


def test_ranks_connect_on_loopback_and_past_a_proxy(beside_jax):
    found = [(rank["sum"], rank["listening"]) for rank in beside_jax]
    assert found == [([3, 3], [LOOPBACK] * 3), ([3, 3], [LOOPBACK])]


def test_jax_is_the_same_before_during_and_after_a_group(beside_jax):
    for before, during, after in (rank["views"] for rank in beside_jax):
        assert before["results"] == [[0, 2, 4, 6], [2, 2, 2, 2], [1, 2, 3, 4], 1]
        assert before == during == after


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_gpus_tensors_travel_by_the_named_backend(backend, beside_jax):
    assert [rank[backend] for rank in beside_jax] == [([("cuda", [14, 26, 38])] * 3, backend == "nccl")] * 2


def test_a_rank_may_go_on_in_a_group_of_one(beside_jax):
    assert [rank["alone"] for rank in beside_jax] == [1, 1]


def join_as(rank, seconds=60):
    dist.init_process_group("gloo", f"tcp://{LOOPBACK}:{free_port()}", timedelta(seconds=seconds), 2, rank)


@pytest.fixture
def unjoined(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    yield
    assert not dist.is_initialized()


@pytest.mark.parametrize("rank", [0, 1])
def test_no_job_starts_on_a_jax_that_cannot_say_where_gloo_listens(rank, unjoined, monkeypatch):
    monkeypatch.delattr("jaxlib._jax.make_gloo_tcp_collectives")
    with pytest.raises(RuntimeError, match="cannot choose where a job listens"):
        join_as(rank)


def test_an_unknown_interface_is_refused(unjoined, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo,absent0")
    with pytest.raises(RuntimeError, match="GLOO_SOCKET_IFNAME names 'absent0'"):
        join_as(0)


def test_a_port_that_pytorchs_launcher_keeps_is_explained(unjoined, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    with socket.create_server((LOOPBACK, 0)) as agent, pytest.raises(dist.DistNetworkError, match="own torchrun"):
        dist.init_process_group("gloo", f"tcp://{LOOPBACK}:{agent.getsockname()[1]}", rank=0, world_size=2)


def test_a_rank_that_finds_no_rank_0_says_so(unjoined):
    with pytest.raises(dist.DistNetworkError, match=r"could not reach rank 0 at 127\.0\.0\.1:\d+ within 0\.1 s"):
        join_as(1, seconds=0.1)


def test_an_address_that_does_not_resolve_is_tried_until_the_timeout(unjoined, monkeypatch):
    def unknown(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(dist.DistNetworkError, match=r"could not reach rank 0 at nameless\.invalid:1 .*no such name"):
        dist.init_process_group("gloo", "tcp://nameless.invalid:1", timedelta(seconds=0.1), 2, 1)


@pytest.fixture(params=["port", "file"])
def attend(request, tmp_path):
    """Takes part in one roll call, in a thread."""
    port, venues = free_port(), []
    with ThreadPoolExecutor(4) as pool:

        def attend(rank, size=2, job=None, seconds=60):
            if request.param == "port":
                venues.append(_roll_call.Port(LOOPBACK, port))
            else:
                venues.append(_roll_call.Venue(dist.FileStore(tmp_path / "store"), "the file"))
            report = _roll_call.Report(rank, size, job, has_gpus=not rank)
            return pool.submit(venues[-1].attend, report, seconds, lambda host: 7)

        attend.venues = venues
        yield attend


def test_the_roll_call_outlasts_a_wrong_rank(attend):
    first = attend(0)
    with pytest.raises(dist.DistStoreError, match="it has the world size 3, but rank 0 has 2"):
        attend(1, size=3).result()
    assert attend(1).result() == first.result()
    assert first.result()[1:] == (False, LOOPBACK, 7, LOOPBACK)


def test_a_rank_is_given_to_one_process(attend):
    first, twins = attend(0, 3), [attend(1, 3), attend(1, 3)]
    (refused,) = wait(twins, return_when=FIRST_COMPLETED).done
    assert "another process has joined with that rank" in str(refused.exception())
    assert attend(2, 3).result() == first.result()


def test_ranks_of_different_jobs_cannot_form_a_later_group(attend):
    for rank in (attend(0, job="one"), attend(1, job="another")):
        with pytest.raises(dist.DistStoreError, match="stays with the ranks of its first group"):
            rank.result()


def test_those_who_came_are_told_who_is_missing(attend):
    for rank in (attend(2, 3), attend(0, 3, seconds=1)):
        with pytest.raises(dist.DistStoreError, match=r"not all of the 3 ranks joined .* Missing: 1"):
            rank.result()


def test_each_group_gets_an_empty_store_that_its_ranks_share(attend):
    for _ in range(2):
        wait([attend(0), attend(1)])
        first, second = (venue.store for venue in attend.venues[-2:])
        assert (first.add("count", 1), second.add("count", 1), second.list_keys()) == (1, 2, ["count"])


def test_what_a_killed_job_left_in_a_store_does_no_harm():
    store, reports = dist.HashStore(), [_roll_call.Report(rank, 2, None, False) for rank in range(2)]
    _roll_call._Roll(store, reports[0]._replace(size=5))
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(_roll_call.Venue(store, "").attend, reports[1], 60, None)
        store.wait([f"{store.get('roll call').decode()}/report/1"])
        assert _roll_call.Venue(store, "").attend(reports[0], 60, lambda host: 7) == second.result()


def test_a_group_of_one_has_a_store_too(unjoined):
    with pytest.raises(ValueError, match="no default process group"):
        dist.distributed_c10d._get_default_store()
    dist.init_process_group("gloo", f"tcp://{LOOPBACK}:{free_port()}", rank=0, world_size=1)
    count = dist.distributed_c10d._get_default_store().add("count", 2)
    dist.destroy_process_group()
    assert count == 2


def test_joining_prints_none_of_xlas_notes(monkeypatch, tmp_path):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # JAX sets it, and this process may have imported JAX.
    program = tmp_path / "join.py"
    program.write_text("import torch.distributed as d; d.init_process_group('gloo'); d.destroy_process_group()")
    output = finish(start("-m", "clorch", PROGRAMS / "forked.py", 2, free_port(), program))
    assert ".cc:" not in output  # Each note names its source file. Gloo's own greeting cannot be turned off.

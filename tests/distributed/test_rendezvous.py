"""Several machines' launchers agree on the ranks, and restart or fail together.

Most here are threads on loopback whose ranks are shells. The last tests train across two networks.
"""

import json
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from clorch.distributed import TCPStore
from clorch.distributed.elastic import rendezvous
from clorch.distributed.elastic.multiprocessing.errors import ChildFailedError
from clorch.distributed.launcher import LaunchConfig, elastic_launch
from tests.distributed.jobs import PROGRAMS, finish, free_port, isolated, start

SHOWN = "$TORCHELASTIC_RESTART_COUNT $RANK/$WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE $ROLE_RANK/$ROLE_WORLD_SIZE"
FOR_EVER = "exec sleep 100"


class Cluster:
    def __init__(self, folder, pool):
        self.folder, self.pool, self.port = folder, pool, free_port()

    def machine(self, name, script="true", nodes=(2, 2), processes=1, conf=(), **settings):
        """Each of its ranks notes its place in the file `name`, and then runs the script."""
        conf = {"join_timeout": 60, "keep_alive_interval": 0.1, "keep_alive_max_attempt": 100, **dict(conf)}
        defaults = {"rdzv_backend": "c10d", "rdzv_endpoint": f"localhost:{self.port}", "max_restarts": 0}
        config = LaunchConfig(*nodes, processes, rdzv_configs=conf, monitor_interval=0.01, **defaults | settings)
        script = f"cd {self.folder}; echo {SHOWN} >> {name}; {script}"
        return self.pool.submit(elastic_launch(config, "sh"), "-c", script)

    def places(self, name):
        return sorted((self.folder / name).read_text().splitlines())

    def wait_for(self, name):
        deadline = time.monotonic() + 60
        while not (self.folder / name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def cluster(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        yield Cluster(tmp_path, pool)


def until(name):
    return f"for _ in $(seq 6000); do [ -e {name} ] && break; sleep .01; done"


def test_machines_of_different_sizes_and_roles_number_their_ranks(cluster):
    def machine(name, **settings):
        return cluster.machine(name, nodes=(3, 3), rdzv_backend="static", conf={"rank": "abc".index(name)}, **settings)

    machines = [machine("c", processes=2), machine("b", role="reader"), machine("a", processes=2)]
    assert [each.result() for each in machines] == [{3: None, 4: None}, {2: None}, {0: None, 1: None}]
    assert [cluster.places(name) for name in "abc"] == [
        ["0 0/5 0/3 0/4", "0 1/5 0/3 1/4"],
        ["0 2/5 1/3 0/1"],
        ["0 3/5 2/3 2/4", "0 4/5 2/3 3/4"],
    ]


@pytest.mark.parametrize("store", ["theirs", "another's", "file"])
def test_a_failure_on_one_machine_restarts_even_one_that_had_finished(store, cluster):
    settings = {"max_restarts": 1}
    if store == "file":
        settings |= {"rdzv_endpoint": str(cluster.folder / "store"), "conf": {"store_type": "file"}}
    elif store == "another's":
        cluster.store = TCPStore("localhost", cluster.port, is_master=True)
    first = cluster.machine("a", "echo $MASTER_ADDR:$MASTER_PORT > master; touch finished", **settings)
    script = (
        f"{until('finished')}; sleep .1; echo $MASTER_ADDR:$MASTER_PORT > same; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    )
    second = cluster.machine("b", script, **settings)
    assert first.result() | second.result() == {0: None, 1: None}
    assert [[place[0] for place in cluster.places(name)] for name in "ab"] == [["0", "1"]] * 2
    assert cluster.places("master") == cluster.places("same")


@pytest.mark.parametrize("is_host", [True, False])
def test_a_failure_with_no_restart_left_ends_every_machine(is_host, cluster):
    other = cluster.machine("a", FOR_EVER, conf={"is_host": not is_host}, max_restarts=5)
    failing = cluster.machine("b", "exit 3", conf={"is_host": is_host}, max_restarts=1)
    assert isinstance(failing.exception(), ChildFailedError)
    with pytest.raises(rendezvous.RendezvousClosedError, match="failed first: it exited with status 3"):
        other.result()
    assert len(cluster.places("b")) == 2


def test_a_job_grows_without_using_a_restart_and_keeps_a_spare(cluster, capfd):
    script = f"[ $WORLD_SIZE = 1 ] && {FOR_EVER}; {until('finish')}"
    settings = {"nodes": (1, 2), "conf": {"last_call_timeout": 0}}
    first = cluster.machine("a", script, **settings)
    cluster.wait_for("a")
    second = cluster.machine("b", script, **settings)
    cluster.wait_for("b")
    spare = cluster.machine("c", script, **settings)
    while "waits as a spare" not in capfd.readouterr().err and not spare.done():
        time.sleep(0.05)
    (cluster.folder / "finish").touch()
    assert [each.result() for each in (first, second, spare)] == [{0: None}, {1: None}, {}]
    assert cluster.places("a") == ["0 0/1 0/1 0/1", "0 0/2 0/2 0/2"]


def test_too_few_machines_time_out(cluster):
    with pytest.raises(rendezvous.RendezvousTimeoutError, match=r"1 of 2 machines .* listens on loopback alone"):
        cluster.machine("a", conf={"join_timeout": 0.2}).result()
    with pytest.raises(rendezvous.RendezvousConnectionError, match="No launcher answered at localhost"):
        cluster.machine("b", conf={"join_timeout": 0.2, "is_host": False}).result()


def test_a_node_rank_is_given_to_one_machine(cluster):
    def machine(rank):
        return cluster.machine("a", until("finish"), nodes=(3, 3), rdzv_backend="static", conf={"rank": rank})

    first, twins = machine(0), [machine(1), machine(1)]
    (refused,) = wait(twins, return_when=FIRST_COMPLETED).done
    assert "has --node-rank=1 already" in str(refused.exception())
    (cluster.folder / "finish").touch()
    assert (machine(2).result(), first.result()) == ({2: None}, {0: None})


def test_a_machine_that_expects_another_size_is_refused(cluster):
    first = cluster.machine("a", until("finish"), nodes=(1, 2), conf={"last_call_timeout": 0})
    cluster.wait_for("a")
    with pytest.raises(rendezvous.RendezvousStateError, match=r"has --nnodes=2:2 .* --nnodes=1:2"):
        cluster.machine("b").result()
    (cluster.folder / "finish").touch()
    assert (first.result(), len(cluster.places("a"))) == ({0: None}, 1)


def on_two_hosts(folder, story):
    finish(start("-m", "clorch", PROGRAMS / "two_hosts.py", folder, story, under=isolated(), GLOO_SOCKET_IFNAME=""))
    return json.loads((folder / "outcome.json").read_text())


def test_two_hosts_restart_after_a_killed_rank_and_go_on_without_a_killed_launcher(tmp_path):
    outcome = on_two_hosts(tmp_path, "elastic")
    assert outcome["statuses"] == [0, -9]
    # For each attempt and rank: the sum of all ranks' ones, and the rank's host.
    assert outcome["ranks"] == {
        **{f"{attempt} 0": [3, "first"] for attempt in range(2)},
        **{f"{attempt} {rank}": [3, "second"] for attempt in range(2) for rank in (1, 2)},
        "2 0": [1, "first"],
    }


@pytest.mark.long
def test_a_new_launcher_takes_the_place_of_a_killed_one(tmp_path):
    outcome = on_two_hosts(tmp_path, "replaced")
    assert outcome["statuses"] == [0, -9, 0]
    assert [outcome["ranks"][f"1 {rank}"] for rank in range(3)] == [[3, "first"], [3, "second"], [3, "second"]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("story", "statuses", "message"),
    [
        ("host killed", [-9, 1], "cannot go on without its rendezvous"),
        ("host stopped", [143, 1], "got SIGTERM"),
        ("wire cut", [1, 1], "was lost"),
    ],
)
def test_two_hosts_both_end_when_they_lose_each_other(story, statuses, message, tmp_path):
    outcome = on_two_hosts(tmp_path, story)
    assert (outcome["statuses"], message in (tmp_path / "second.log").read_text()) == (statuses, True)

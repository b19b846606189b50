"""Stores answer as PyTorch's do, keep to their limits, and outlast strangers and killed users."""

import contextlib
import multiprocessing
import os
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch.distributed

import clorch.distributed as dist
from clorch.distributed._stores import file, messages, server, table, tcp
from tests.distributed.jobs import free_port

LOOPBACK, MOMENT = "127.0.0.1", timedelta(milliseconds=20)
KINDS = {
    "hash": lambda lib, path: lib.HashStore(),
    "file": lambda lib, path: lib.FileStore(str(path), 1),
    "tcp": lambda lib, path: lib.TCPStore(LOOPBACK, 0, is_master=True),
    "prefix": lambda lib, path: lib.PrefixStore("job", lib.HashStore()),
}
CALLS = [
    ("set", "a", "1"),
    ("add", "a", 2),
    ("add", "new", -4),
    ("get", "a"),
    ("set", b"bytes", b"\xff\x00"),
    ("set", "é", "é"),
    ("set", "", bytearray(b"no name")),
    ("multi_get", ["bytes", "é", ""]),
    ("set", "number", 1),
    ("add", "a", 1.5),
    ("add", "a", 2**63),
    ("wait", "a"),
    ("wait", ("a", "new")),
    ("wait", []),
    ("check", ["a", "absent"]),
    ("check", ["a"]),
    ("compare_set", "lock", "held", "mine"),
    ("check", ["lock"]),
    ("compare_set", "lock", "", "mine"),
    ("compare_set", "lock", "other", "theirs"),
    ("compare_set", "lock", "mine", "theirs"),
    ("append", "log", "x"),
    ("append", "log", "y"),
    ("multi_set", ["b", "c"], ["2", b"3"]),
    ("multi_get", ["log", "c", "b"]),
    ("delete_key", "b"),
    ("check", ["b"]),
]
# PyTorch's FileStore lacks these, or answers them differently from its other stores.
FURTHER_CALLS = [
    ("delete_key", "b"),
    ("get", "absent"),
    ("wait", ["a", "absent"], MOMENT),
    ("queue_pop", "queue", False),
    ("queue_push", "queue", "first"),
    ("queue_push", "queue", "second"),
    ("queue_len", "queue"),
    ("check", ["queue"]),
    ("num_keys",),
    ("queue_pop", "queue"),
    ("queue_pop", "queue", False),
    ("check", ["queue"]),
    ("has_extended_api",),
    ("barrier", "alone", 1),
    ("barrier", "pair", 2, MOMENT),
]


def outcomes(store, calls):
    store.set_timeout(timedelta(milliseconds=300))
    found = []
    for name, *arguments in calls:
        try:
            found.append((name, getattr(store, name)(*arguments)))
        except (RuntimeError, TypeError) as error:
            found.append((name, type(error).__name__))
    return found


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    return KINDS[request.param](dist, tmp_path / "store")


@pytest.fixture
def master():
    return dist.TCPStore(LOOPBACK, 0, is_master=True)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_pytorchs(kind, tmp_path):
    # PyTorch's TCPStore would listen on all interfaces, so its HashStore stands in for that one too.
    ours, theirs = KINDS[kind](dist, tmp_path / "ours"), KINDS["prefix" if kind == "prefix" else "hash"]
    theirs = theirs(torch.distributed, None)
    assert outcomes(ours, CALLS) == outcomes(theirs, CALLS)
    assert sorted(ours.list_keys()) == sorted(theirs.list_keys())
    assert outcomes(ours, FURTHER_CALLS) == outcomes(theirs, FURTHER_CALLS)


def test_a_clone_waits_while_another_thread_writes(store):
    with ThreadPoolExecutor(3) as pool:
        values, item = pool.submit(store.clone().multi_get, ["a", "b"]), pool.submit(store.clone().queue_pop, "queue")
        barrier = pool.submit(store.clone().barrier, "both", 2)
        store.set("b", "2")
        store.set("a", "1")
        store.queue_push("queue", "3")
        store.barrier("both", 2)
        assert (values.result(), item.result(), barrier.result()) == ([b"1", b"2"], b"3", None)


def test_bad_calls_are_refused_and_change_nothing(store):
    store.set("word", "x")
    with pytest.raises(ValueError, match=r"needs an integer at the key '.*word'"):
        store.add("word", 1)
    with pytest.raises(ValueError, match="2 keys and 1 values"):
        store.multi_set(["a", "b"], ["1"])
    with pytest.raises(dist.DistStoreError, match="keys have at most 8,192 bytes"):
        store.multi_set(["a", "k" * 8193], ["1", "2"])
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(store)
    assert (store.list_keys(), store.get("word")) == (["word"], b"x")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (table, "MOST_ENTRIES", "is full"),
        (table, "MOST_BYTES", "is full"),
        (messages, "LARGEST_VALUE", "its values 20"),
    ],
)
def test_limits(store, module, limit, message, monkeypatch):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(dist.DistStoreError, match=message):
        for count in range(30):
            store.queue_push("queue", "x" * count)
    store.queue_pop("queue")
    store.set("a", "")
    assert store.get("a") == b""


def test_a_subclass_gets_the_extended_methods():
    class Plain(dist.Store):
        def __init__(self):
            inner = dist.HashStore()
            self.set, self.get, self.compare_set = inner.set, inner.get, inner.compare_set

    store = dist.PrefixStore("job", Plain())
    store.multi_set(["a", "b"], ["1", "2"])
    store.append("a", "0")
    assert store.multi_get(["a", "b"]) == [b"10", b"2"]
    with pytest.raises(NotImplementedError, match="Plain does not define add"):
        store.add("a", 1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["file", "tcp"])
def test_forked_processes_count_together(kind, tmp_path):
    store, forks = KINDS[kind](dist, tmp_path / "store"), multiprocessing.get_context("fork")
    children = [forks.Process(target=lambda: [store.add("count", 1) for _ in range(100)]) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert store.get("count") == b"300"


def test_a_large_value_arrives_whole(master):
    value = os.urandom(9 << 20)
    dist.TCPStore(LOOPBACK, master.port).set("large", value)
    assert master.get("large") == value


def test_the_master_waits_for_its_clients():
    port = free_port()
    with pytest.raises(dist.DistStoreError, match="1/2 joined"):
        dist.TCPStore(LOOPBACK, port, 2, True, MOMENT)
    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(dist.TCPStore, "localhost", port, 2)
        master = dist.TCPStore(LOOPBACK, port, 2, True)
        assert (client.result().num_keys(), master.host, master.port) == (1, LOOPBACK, port)


def test_a_port_is_shared_only_by_tenants(master):
    with pytest.raises(dist.DistNetworkError, match="Address already in use"):
        dist.TCPStore(LOOPBACK, master.port, is_master=True)
    first = dist.TCPStore(LOOPBACK, 0, is_master=True, multi_tenant=True)
    second = dist.TCPStore(LOOPBACK, first.port, is_master=True, multi_tenant=True)
    first.set("a", "1")
    del first
    assert second.get("a") == b"1"


def test_a_master_takes_a_socket_that_is_bound():
    bound = socket.socket()
    bound.bind((LOOPBACK, 0))
    port = bound.getsockname()[1]
    master = dist.TCPStore(LOOPBACK, port, is_master=True, master_listen_fd=bound.detach())
    assert (dist.TCPStore(LOOPBACK, port).add("a", 1), master.add("a", 1)) == (1, 2)


def test_a_client_says_that_its_master_has_gone_even_if_another_has_come():
    masters = [dist.TCPStore(LOOPBACK, free_port(), is_master=True)]
    client = dist.TCPStore(LOOPBACK, masters[0].port)
    masters.clear()
    with pytest.raises(dist.DistNetworkError, match="was lost"):
        client.get("a")
    masters.append(dist.TCPStore(LOOPBACK, client.port, is_master=True))
    with pytest.raises(dist.DistNetworkError, match="another store has taken its place"):
        client.get("a")


def test_a_silent_master_is_given_up(master, monkeypatch):
    monkeypatch.setattr(tcp, "_SECONDS_FOR_A_REPLY", 0.05)
    client = dist.TCPStore(LOOPBACK, master.port, timeout=MOMENT)
    with master._lease.server._lock, pytest.raises(dist.DistNetworkError, match="timed out"):
        client.set("a", "1")


@pytest.mark.parametrize(
    "garbage",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        pickle.dumps(["set", "a", "1"]),
        server.GREETING + b"\xff" * 8,
        server.GREETING + b"\0\0\0\5" + b"\xff" * 5,
        server.GREETING + messages.packed([b"eval", b"1"]),
        server.GREETING + messages.packed([b"set", b"a"]),
        server.GREETING + messages.packed([b"get", b"a"]) * 2,
    ],
)
def test_strangers_are_dropped(garbage, master, monkeypatch):
    monkeypatch.setattr(server, "SECONDS_TO_GREET", 0.2)
    with socket.create_connection((LOOPBACK, master.port), timeout=30) as stranger:
        stranger.sendall(garbage)
        # The connection is reset if the server had not read all that was sent.
        with stranger.makefile("rb") as replies, contextlib.suppress(ConnectionResetError):
            assert server.ANSWER not in replies.read()
    assert master.num_keys() == 0


def test_strangers_cannot_take_the_places_of_clients(master, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 2)
    with socket.create_connection((LOOPBACK, master.port)):
        client = dist.TCPStore(LOOPBACK, master.port, timeout=MOMENT)
    with pytest.raises(dist.DistNetworkError, match="limit of 2 connections"):
        dist.TCPStore(LOOPBACK, master.port, timeout=MOMENT)
    assert client.add("a", 1) == 1


def test_a_client_that_sends_too_much_at_once_is_dropped_alone(master, monkeypatch):
    monkeypatch.setattr(server, "MOST_BYTES_IN_TRANSIT", 1000)
    with pytest.raises(dist.DistNetworkError, match="was lost"):
        master.clone().set("a", bytes(1 << 20))
    assert master.num_keys() == 0


def test_the_file_goes_with_its_last_user(tmp_path):
    path = tmp_path / "store"
    dist.FileStore(path, 2).set("a", "1")
    second = dist.FileStore(path, 2).clone()
    assert second.get("a") == b"1"
    del second
    assert not path.exists()


def test_a_write_that_was_cut_short_is_left_out(tmp_path):
    path = tmp_path / "store"
    first = dist.FileStore(path)
    first.set("a", "1")
    with open(path, "ab") as journal:
        journal.write(messages.packed([b"set", b"b", bytes(100)])[:-1])
    first.set("c", "3")
    assert dist.FileStore(path).list_keys() == ["a", "c"]


def test_a_file_that_cannot_be_a_store_is_refused_and_left_alone(tmp_path, monkeypatch):
    path = tmp_path / "notes"
    path.write_text("my notes")
    with pytest.raises(dist.DistStoreError, match="is not the file of a clorch store"):
        dist.FileStore(path, 1)
    assert path.read_text() == "my notes"
    with pytest.raises(dist.DistStoreError, match="No such file or directory"):
        dist.FileStore(tmp_path / "absent/store")
    store = dist.FileStore(tmp_path / "store")
    monkeypatch.setattr(file, "LARGEST_FILE", 100)
    with pytest.raises(dist.DistStoreError, match="is full"):
        store.set("a", bytes(100))
    assert store.num_keys() == 0
    with open(store.path, "ab") as journal:
        journal.write(b"\xff" * 8)
    with pytest.raises(dist.DistStoreError, match="is damaged"):
        store.num_keys()

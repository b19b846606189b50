"""Seeded damage to each kind of file. A reader returns or refuses, soon, and takes little memory either way."""

import contextlib
import io
import json
import os
import pickle
import random
import shutil
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

import clorch
from clorch._checkpointing import arrays
from clorch.checkpoint import Checkpointer, _format
from clorch.vision.datasets import CIFAR10, mnist
from tests.checkpoint import test_checkpointer as checkpoints
from tests.serialization.test_checkpoints import contents, saved
from tests.serialization.test_untrusted import rezipped

MUTATIONS = int(os.environ.get("CLORCH_TEST_MUTATIONS", "150"))
MOST_SECONDS, MOST_BYTES = 2, 64 << 20
EXTREMES = [b"\0", b"\xff", b"\x7f", b"\xff\xff\xff\x7f", b"\0\0\0\x10", b"\xff" * 8, b"\0\0\0\0\0\x01\0\0"]
ODD_JSON = [None, True, -1, 0, 1, 2**40, 2**70, 1.5, "", "Tensor", "../..", "cuda:99", [], [2**40, 2**20], {}, [[]]]
LOAD_ERRORS = (RuntimeError, pickle.UnpicklingError, EOFError)

pytestmark = pytest.mark.filterwarnings("ignore")


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, elsewhere = (rng.randrange(len(data) + 1) for _ in range(2))
        extreme, length = rng.choice(EXTREMES), rng.randint(1, 30)
        removed, added = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, rng.randbytes(1)),
                (len(extreme), extreme),
                (0, rng.randbytes(1) + extreme),
                (length, b""),
                (0, data[elsewhere : elsewhere + length]),
                (len(data) * (rng.random() < 0.3), b""),
            ]
        )
        data[at : at + removed] = added
    return bytes(data)


def mutated_json(node, rng):
    if not isinstance(node, list | dict) or not node or rng.random() < 0.1:
        return rng.choice(ODD_JSON)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = mutated_json(node[key], rng)
    return node


def fuzz(attempt, errors, count=MUTATIONS):
    """`attempt(rng)` damages a file and reads it."""
    refused = 0
    with contextlib.suppress(errors):
        attempt(random.Random(-1))  # Imports and caches do not count.
    tracemalloc.start()
    try:
        for seed in range(count):
            tracemalloc.reset_peak()
            started, held = time.process_time(), tracemalloc.get_traced_memory()[0]
            try:
                attempt(random.Random(seed))
            except errors:
                refused += 1
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
            assert time.process_time() - started < MOST_SECONDS, f"seed {seed}"
            assert tracemalloc.get_traced_memory()[1] - held < MOST_BYTES, f"seed {seed}"
    finally:
        tracemalloc.stop()
    assert refused > count / 4


@pytest.mark.parametrize("kind", ["zip", "mapped", "deflated", "legacy"])
def test_whole_files(kind, tmp_path):
    file = saved(clorch, contents(clorch), _use_new_zipfile_serialization=kind != "legacy")
    data = (rezipped(file, zipfile.ZIP_DEFLATED) if kind == "deflated" else file).read()

    def attempt(rng):
        path = tmp_path / "damaged.pt"
        path.unlink(missing_ok=True)
        path.write_bytes(mutated(data, rng))
        clorch.load(path, mmap=kind == "mapped")

    fuzz(attempt, LOAD_ERRORS)


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles_whose_checksum_matches(protocol):
    data = saved(clorch, contents(clorch), pickle_protocol=protocol).read()
    fuzz(lambda rng: clorch.load(rezipped(io.BytesIO(data), pickled=lambda old: mutated(old, rng))), LOAD_ERRORS)


def test_idx_files(tmp_path):
    data = b"\0\0\x08\x03" + b"\0\0\0\x02" * 3 + bytes(8)

    def attempt(rng):
        (tmp_path / "images").write_bytes(mutated(data, rng))
        mnist._read_idx(tmp_path / "images", 3)

    fuzz(attempt, RuntimeError)


def test_cifar_files(tmp_path):
    (folder := tmp_path / CIFAR10.base_folder).mkdir()
    batch = {"labels": [1], "data": np.zeros((1, 3072), np.uint8)}
    # Damage goes to the structure, around the pixels.
    before, pixels, after = pickle.dumps(batch, 3).partition(bytes(3072))
    names = pickle.dumps({"label_names": ["a", "b"]}, 2)

    def attempt(rng):
        pieces = [before, after, names]
        chosen = rng.randrange(3)
        pieces[chosen] = mutated(pieces[chosen], rng)
        (folder / "test_batch").write_bytes(pieces[0] + pixels + pieces[1])
        (folder / "batches.meta").write_bytes(pieces[2])
        CIFAR10(tmp_path, train=False)

    fuzz(attempt, RuntimeError)


@pytest.fixture
def kept(tmp_path):
    """A copy of a checkpoint, and a function that restores it with one file changed."""
    shutil.copytree(checkpoints.KEPT, tmp_path, dirs_exist_ok=True)
    (folder,) = tmp_path.iterdir()
    manifest = folder / "checkpoint.json"
    Checkpointer(tmp_path, {}).restore()  # This imports Orbax, which is not to be timed.

    def restore_with(path, data, sealed):
        originals = {each: each.read_bytes() for each in (path, manifest)}
        path.write_bytes(data)
        try:
            if sealed:
                checkpoints.edit_manifest(folder, lambda found: seal(found, path))
            Checkpointer(tmp_path, {"box": (box := checkpoints.Box())}).restore()
            return box.state
        finally:
            for each, original in originals.items():
                each.write_bytes(original)

    def seal(found, path):
        if path != manifest:
            files = found["contents"]["objects"]["box"]["files"]
            facts = {"bytes": path.stat().st_size, "crc32": _format._file_checksum(path)}
            files[path.relative_to(folder / "0").as_posix()] = facts

    return manifest, list(_format._files(folder / "0").values()), restore_with


def test_damage_to_a_checkpoint_is_harmless_or_reported(kept):
    manifest, files, restore_with = kept
    expected = checkpoints.outline(checkpoints.contents())

    def attempt(rng):
        path = rng.choice([manifest, rng.choice(files)])
        assert checkpoints.outline(restore_with(path, mutated(path.read_bytes(), rng), False)) == expected

    fuzz(attempt, RuntimeError, MUTATIONS // 5)


def test_checkpoints_whose_checksums_match(kept):
    manifest, files, restore_with = kept

    def attempt(rng):
        path = rng.choice([manifest, manifest.parent / "0" / "state.json", rng.choice(files)])
        if path.suffix != ".json":
            return restore_with(path, mutated(path.read_bytes(), rng), True)
        tree = json.loads(path.read_text())
        tree = tree | {"contents": mutated_json(tree["contents"], rng)} if path == manifest else mutated_json(tree, rng)
        return restore_with(path, json.dumps(tree).encode(), True)

    fuzz(attempt, RuntimeError, MUTATIONS // 10)


def test_deep_nesting_in_a_checkpoint_is_refused(kept):
    manifest, _, restore_with = kept
    for depth in (101, 100_000):
        with pytest.raises(RuntimeError, match="damaged"):
            restore_with(manifest.parent / "0" / "state.json", b"[" * depth + b"]" * depth, True)


def test_arrays_that_claim_more_than_their_files_hold_are_refused():
    (folder,) = checkpoints.KEPT.glob("*/2/arrays")
    with pytest.raises(ValueError, match="claim 2496 bytes"):
        arrays.read(folder, 1, stored_bytes=100)

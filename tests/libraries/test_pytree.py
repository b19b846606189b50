import collections
import dataclasses

import pytest

import clorch
from tests.oracle import agree, fail_alike

Pair = collections.namedtuple("Pair", "left right")


def tree_of(lib):
    return {
        "z": [1, (2, None), []],
        "a": Pair(3, collections.OrderedDict(y=4, x=5)),
        "default": collections.defaultdict(list, key=6),
        "queue": collections.deque([7], 3),
        "size": lib.Size([8, 9]),
        "result": lib.eye(2).max(0),
    }


def test_flattening_and_rebuilding():
    def body(lib):
        pytree, tree = lib.utils._pytree, tree_of(lib)
        leaves, spec = pytree.tree_flatten(tree)
        rebuilt = pytree.tree_unflatten(leaves, spec)
        paths = [path for path, _ in pytree.tree_flatten_with_path(tree)[0]]
        return (
            leaves,
            (spec.num_leaves, spec.num_nodes, spec.num_children, spec == pytree.tree_structure(rebuilt)),
            repr(rebuilt),
            [(pytree.keystr(path), pytree.key_get(tree, path)) for path in paths],
            pytree.tree_leaves(tree["z"], is_leaf=lambda node: isinstance(node, tuple)),
        )

    agree(body, executors=["cold"])


def test_mapping():
    def body(lib):
        pytree, seen = lib.utils._pytree, []
        tree = {"a": 1, "b": [2.0, "c"]}
        return (
            pytree.tree_map(lambda *leaves: leaves, tree, collections.OrderedDict(b=[[3], 4], a=5)),
            pytree.tree_map_with_path(lambda path, leaf: pytree.keystr(path), tree),
            [pytree.tree_map_only(chosen, repr, tree) for chosen in (int, (int, str), int | float, lambda x: x == 2)],
            (pytree.tree_map_only_(str, seen.append, tree) is tree, seen),
            (pytree.tree_all(bool, tree), pytree.tree_any(callable, tree), pytree.tree_is_leaf(tree)),
            (pytree.tree_all_only(int, lambda x: x < 2, tree), pytree.tree_any_only(int, lambda x: x > 1, tree)),
        )

    agree(body, executors=["cold"])


def test_registered_types_are_containers_and_their_subclasses_are_not():
    @dataclasses.dataclass
    class Box:
        content: object

    class Crate(Box):
        pass

    pytree = clorch.utils._pytree
    pytree.register_pytree_node(Box, lambda box: ([box.content], None), lambda children, _: Box(*children))
    assert pytree.tree_map(str, [Box((1, 2))]) == [Box(("1", "2"))]
    assert pytree.tree_leaves(Crate(1)) == [Crate(1)]
    with pytest.raises(ValueError, match="flatten_with_keys_fn"):
        pytree.tree_flatten_with_path(Box(1))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda pytree: pytree.tree_unflatten([1], pytree.tree_structure([1, 2])),
        lambda pytree: pytree.tree_unflatten([1], [1]),
        lambda pytree: pytree.tree_map(max, [1], [1, 2]),
        lambda pytree: pytree.tree_map(max, [1], (1,)),
        lambda pytree: pytree.tree_map(max, {"a": 1}, {"b": 1}),
        lambda pytree: pytree.tree_map_only(3, str, [1]),
        lambda pytree: pytree.register_pytree_node(dict, None, None),
    ],
)
def test_mistakes(mistake):
    fail_alike(lambda lib: mistake(lib.utils._pytree))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_older_name_for_telling_leaves():
    agree(lambda lib: [lib.utils._pytree._is_leaf(tree) for tree in (1, "ab", [], {"a": 1}, lib.ones(2))])

"""The forms of an optimizer's state dict: by position, by parameter name, and flat."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clorch.distributed.checkpoint._leaves import nested

State = dict[str, Any]


def by_name(saved: State, names: Sequence[str]) -> State:
    """Keys that are names already stay."""

    def name_of(key: Any) -> Any:
        if isinstance(key, int) and key >= len(names):
            raise ValueError(f"The state is for more parameters than the optimizer's {len(names)}")
        return names[key] if isinstance(key, int) else key

    return {
        "state": {name_of(key): value for key, value in saved.get("state", {}).items()},
        "param_groups": [group | {"params": [*map(name_of, group["params"])]} for group in saved["param_groups"]],
    }


def _dotted(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield prefix, value
        return
    for key, item in value.items():
        yield from _dotted(f"{prefix}.{key}", item)


def flattened(named: State) -> State:
    """Each parameter has its group's options, so the groups may be others when this is loaded."""
    flat = dict(_dotted("state", named["state"]))
    for group in named["param_groups"]:
        options = {key: value for key, value in group.items() if key != "params"}
        flat |= {f"param_groups.{name}.{key}": value for name in group["params"] for key, value in options.items()}
    return flat


def unflattened(flat: Mapping[str, Any], names: Sequence[str]) -> State:
    """What there is for these parameters, with a group for each."""
    known, items = set(names), []
    for key, value in flat.items():
        section, *steps = key.split(".")
        if end := next((end for end in range(1, len(steps)) if ".".join(steps[:end]) in known), None):
            items.append(((section, ".".join(steps[:end]), *steps[end:]), value))
    found = nested(items)
    groups = [options | {"params": [name]} for name, options in found.get("param_groups", {}).items()]
    for group in groups:
        group.pop("param_names", None)  # They are those of the group that it was in.
    return {"state": found.get("state", {}), "param_groups": groups}


def regrouped(saved: Sequence[State], present: Sequence[State], names: Sequence[str]) -> list[State]:
    """For each of the `present` groups, the options that were saved for its first parameter that has any."""
    homes = {name: group for group in saved for name in group["params"]}
    remaining, empty, groups = iter(names), (group for group in saved if not group["params"]), []
    for group in present:
        own = [next(remaining) for _ in group["params"]]
        home = next((homes[name] for name in own if name in homes), None) if own else next(empty, group)
        if home is None:
            raise ValueError(f"No saved parameter group holds any of {own}")
        groups.append(home | {"params": own})
    return groups

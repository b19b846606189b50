"""Where a storage was when it was saved, and where it goes when it is loaded."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from clorch._runtime.ir import devices
from clorch.storage import UntypedStorage

Restorer = Callable[[UntypedStorage, str], Any]


class _Package(NamedTuple):
    priority: int
    tagger: Callable[[Any], str | None]
    deserializer: Restorer


_packages: list[_Package] = []


def register_package(priority: int, tagger: Callable[[Any], str | None], deserializer: Restorer) -> None:
    """Add a way to name a storage's location and to restore it. The lowest priority is asked first, and None passes."""
    bisect.insort(_packages, _Package(priority, tagger, deserializer), key=lambda package: package.priority)


def location_tag(storage: Any) -> str:
    for package in _packages:
        if tag := package.tagger(storage):
            return tag
    raise RuntimeError(f"No registered package names the location of a storage on {storage.device}")


def default_restore_location(storage: UntypedStorage, location: str) -> Any:
    """`storage` on the device named `location`."""
    for package in _packages:
        if (restored := package.deserializer(storage, location)) is not None:
            return restored
    return storage.to(device=_available(location))


def _available(location: str) -> devices.device:
    try:
        return devices.resolve(location)
    except (AssertionError, RuntimeError) as error:
        raise RuntimeError(
            f"The file holds a tensor for the device '{location}', which is not available "
            f"({error}). Pass map_location='cpu' to torch.load"
        ) from None


def validate_cuda_device(location: str) -> int | None:
    return _available(location).index


def validate_hpu_device(location: str) -> NoReturn:
    raise RuntimeError("clorch has no HPU. Pass map_location='cpu' to torch.load")


def _register_device(priority: int, kind: str) -> None:
    def tag(storage: Any) -> str | None:
        return str(storage.device) if storage.device.type == kind else None

    def restore(storage: UntypedStorage, location: str) -> Any:
        return storage.to(device=_available(location)) if location.partition(":")[0] == kind else None

    register_package(priority, tag, restore)


_register_device(10, "cpu")
_register_device(20, "cuda")
_register_device(22, "meta")


def restorer(map_location: Any) -> Restorer:
    if isinstance(map_location, bytes):
        map_location = map_location.decode()
    if isinstance(map_location, str | devices.device):
        return lambda loaded, _: default_restore_location(loaded, str(map_location))
    if map_location is None or isinstance(map_location, dict):
        return lambda loaded, saved: default_restore_location(loaded, str((map_location or {}).get(saved, saved)))
    if not callable(map_location):
        raise TypeError(f"map_location must be a device, a string, a dict or a function, not {map_location!r}")

    def restore(loaded: UntypedStorage, saved: str) -> Any:
        placed = map_location(loaded, saved)
        return default_restore_location(loaded, saved) if placed is None else placed

    return restore

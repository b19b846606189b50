"""This machine's addresses, ports and interfaces."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"
EVERYWHERE = "::"
_SIOCGIFADDR = 0x8915

# How many processes `spawn` started along with this one.
spawned_together: int | None = None


def is_loopback(host: str) -> bool:
    """Judged by the text alone. Many machines resolve their own name to loopback, and are still reached by it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def loopback_for(host: str) -> str:
    return host if is_loopback(host) and host != "localhost" else LOOPBACK


def keeps_to_loopback() -> bool:
    return gloo_interface() == LOOPBACK_INTERFACE


def are_all_here(host: str, count: int) -> bool:
    """Whether `count` processes that meet at `host` are known to be on this machine."""
    if keeps_to_loopback() or is_loopback(host):
        return True
    return os.environ.get("LOCAL_WORLD_SIZE") == str(count) or spawned_together == count


def is_this_machine(host: str) -> bool:
    if host.lower() == socket.gethostname().lower():  # It need not resolve.
        return True
    for family, kind, _, _, address in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
        with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(address)  # This only looks up the route. Nothing is sent.
            own = probe.getsockname()[0]
            if own == address[0] or is_loopback(own):
                return True
    return False


def plain(address: str) -> str:
    """A socket that takes both families gives IPv4 addresses in the form of IPv6."""
    return address.removeprefix("::ffff:")


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _bindable(host: str) -> str:
    return "" if host == EVERYWHERE and not socket.has_dualstack_ipv6() else host


def listener(host: str, port: int) -> socket.socket:
    host = _bindable(host)
    return socket.create_server(
        (host, port), family=_family(host), backlog=socket.SOMAXCONN, dualstack_ipv6=host == EVERYWHERE
    )


@contextlib.contextmanager
def reserved_port(host: str = LOOPBACK) -> Iterator[int]:
    """A free port that a server may listen on. During the block, Linux gives it to nobody who asks for any port."""
    host = _bindable(host)
    with socket.socket(_family(host)) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # Elsewhere, holding the port would keep the server out too.
            holder.close()
        yield port


def gloo_interface() -> str | None:
    """The interface that the user chose. Of several, XLA's gloo can use only one."""
    names = [name for name in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",") if name]
    present = [name for _, name in socket.if_nameindex()] if names else []
    for name in names:
        if name not in present:
            raise RuntimeError(f"GLOO_SOCKET_IFNAME names {name!r}, but this machine's interfaces are {present}")
    return names[0] if names else None


def outward_address() -> str | None:
    """The address of the interface that the user chose, or else of the default route's, or else of any but loopback."""
    if sys.platform != "linux":
        with contextlib.suppress(OSError):
            return socket.gethostbyname(socket.gethostname())
        return None
    import fcntl

    others = [name for _, name in socket.if_nameindex() if name != LOOPBACK_INTERFACE]
    for name in filter(None, (gloo_interface(), *_default_interfaces(), *others)):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))[20:24])
    return None


def _default_interfaces() -> list[str]:
    with contextlib.suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
        return [route[0] for route in routes if route[1:2] == ["00000000"]]
    return []

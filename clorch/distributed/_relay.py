"""Stands between this rank and XLA's coordinator, and never hangs up.

XLA aborts a process whose connection to the coordinator closes. This way a rank outlives rank 0, and raises.
"""

from __future__ import annotations

import contextlib
import socket
import threading

from clorch.distributed import _network

# Closing one would be hanging up.
_kept_open: list[socket.socket] = []


def relay_to(host: str, port: int) -> int:
    """The loopback port that takes one connection in the coordinator's place."""
    coordinator, server = socket.create_connection((host, port)), _network.listener(_network.LOOPBACK, 0)

    def serve() -> None:
        with server:
            client = server.accept()[0]
        _kept_open.append(client)
        threading.Thread(target=_forward, args=(coordinator, client), daemon=True).start()
        _forward(client, coordinator)

    relay_port: int = server.getsockname()[1]
    threading.Thread(target=serve, daemon=True).start()
    return relay_port


def _forward(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)

"""What this process listens on."""

import contextlib
import os
import socket
from pathlib import Path


def listening_addresses():
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if str(Path(f"/proc/self/fd/{descriptor}").readlink()).startswith("socket"):
                with socket.socket(fileno=os.dup(descriptor)) as own:
                    if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        found.append(own.getsockname()[0].removeprefix("::ffff:"))
    return sorted(found)

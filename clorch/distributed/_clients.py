"""The job's own XLA clients. JAX's backends know nothing of them, so other JAX code in the process sees no job.

No public function makes such clients or says where gloo listens. Only this module uses jaxlib's private names.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clorch._runtime.ir import devices
from clorch._runtime.system import backends, tuning
from clorch._runtime.system.deferred import import_jax, jax
from clorch.distributed import _network
from clorch.distributed._relay import relay_to

# When one of XLA's own limits passes, it aborts the process. So they are put out of reach, and the caller keeps time.
NEVER = 20 * 24 * 3600
_ALIGNMENT = 64


@contextlib.contextmanager
def _jaxlib() -> Iterator[tuple[Any, Any]]:
    import_jax()  # It silences XLA's notes, but only if it comes before jaxlib.
    try:
        yield importlib.import_module("jaxlib._jax"), importlib.import_module("jaxlib.xla_client")
    except (ImportError, AttributeError, TypeError) as error:
        raise RuntimeError(
            f"clorch cannot choose where a job listens with JAX {jax.__version__}, so it starts none. "
            f"Install a JAX that this version of clorch supports. The cause: {error}"
        ) from error


def _immortal(client: Any) -> Any:
    """Its destructor would wait for ranks and collectives, which in a failed job never come."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    return client


@contextlib.contextmanager
def _without_proxy(host: str) -> Iterator[None]:
    """Otherwise gRPC would follow `http_proxy` and its kin, even to loopback. It looks when a client is made."""
    previous = os.environ.get("no_grpc_proxy")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = host  # noqa: SIM112
    try:
        yield
    finally:
        del os.environ["no_grpc_proxy"]  # noqa: SIM112
        os.environ.update({} if previous is None else {"no_grpc_proxy": previous})


@contextlib.contextmanager
def _starting_patient_threads() -> Iterator[None]:
    """Threads that start in the block do not take a core from another when they wake.

    Gloo's would take it from the thread whose lock it needs, and then spin on that lock for milliseconds.
    """
    is_possible = hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER
    try:
        with contextlib.suppress(OSError):
            if is_possible:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        yield
    finally:
        with contextlib.suppress(OSError):
            if is_possible:
                os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def has_nccl() -> bool:
    return "cuda" in backends.accelerators() and not backends.simulated_count() and devices.gpu_count() > 0


class Clients:
    """`cpu` has one device for each rank. `gpu` has all their GPUs, or is None where NCCL cannot be used."""

    cpu: Any
    gpu: Any = None
    _coordinator: Any = None

    def __init__(self, rank: int, size: int) -> None:
        with _jaxlib() as (native, _):  # A rank that cannot go on says so before any waits for it.
            self._make_gloo = native.make_gloo_tcp_collectives
        tuning.before_backend_starts()
        self.rank, self.size = rank, size

    def coordinate(self, host: str) -> int:
        """Start the service through which ranks find one another, and return its port."""
        with _jaxlib() as (native, _), _network.reserved_port(host) as port:
            self._coordinator = _immortal(
                native.get_distributed_runtime_service(
                    _network.with_port(host, port), self.size, cluster_register_timeout=NEVER, heartbeat_timeout=NEVER
                )
            )
        return port

    def connect(self, host: str, port: int, own_address: str, has_gpus: bool) -> None:
        """Wait for all ranks. Gloo listens on the interface that the user chose, or else on `own_address`."""
        interface = _network.gloo_interface()
        with _jaxlib() as (native, factories):
            relay = _network.with_port(_network.LOOPBACK, relay_to(host, port))
            with _without_proxy(_network.LOOPBACK):
                self._link = native.get_distributed_runtime_client(
                    relay, self.rank, init_timeout=NEVER, heartbeat_timeout=NEVER
                )
            _immortal(self._link).connect()
            where = {"interface": interface} if interface else {"hostname": own_address}
            with _starting_patient_threads():
                gloo = self._make_gloo(self._link, **where)
            place = {"node_id": self.rank, "num_nodes": self.size}
            self.cpu = _immortal(
                factories.make_cpu_client(distributed_client=self._link, collectives=gloo, num_devices=1, **place)
            )
            if has_gpus:
                if _network.is_loopback(own_address):
                    os.environ.setdefault("NCCL_SOCKET_IFNAME", _network.LOOPBACK_INTERFACE)
                    backends.local_rank = self.rank, self.size
                visible = sorted({gpu.local_hardware_id for gpu in devices.gpus()})
                options = {"platform_name": "cuda", "preallocate": False, "visible_devices": visible}
                self.gpu = _immortal(factories.make_c_api_client("cuda", options | place, self._link))

    def address_book(self, own: str) -> Callable[[int], str]:
        """Publish this rank's address, and return a function that waits for another's."""
        self._link.key_value_set(f"address/{self.rank}", own)
        return lambda rank: str(self._link.blocking_key_value_get(f"address/{rank}", NEVER * 1000))


def lent_to(device: Any, array: Any) -> Any:
    """A vector as an array of `device`. Where DLPack can lend NumPy's memory, that takes a tenth of the time."""
    is_lendable = type(array) is np.ndarray and device.platform == "cpu" and array.dtype in (np.float32, np.uint8)
    if is_lendable and array.flags.writeable and array.flags.c_contiguous and not array.ctypes.data % _ALIGNMENT:
        with _jaxlib() as (native, _):
            return native.dlpack_managed_tensor_to_buffer(array.__dlpack__(), device, None)
    return jax.device_put(array, device, may_alias=True)


def seen_from(device: Any, array: Any) -> Any:
    """The same memory, as an array of another client's `device`. Neither array may be donated afterwards."""
    with _jaxlib() as (native, _):
        return native.dlpack_managed_tensor_to_buffer(array.block_until_ready().__dlpack__(), device, None)

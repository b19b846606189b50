"""The variables that tell each rank its place."""

from __future__ import annotations

import os

from clorch._runtime.system.thread_count import cores
from clorch.distributed._addresses import LOCAL_ADDRESS
from clorch.distributed._stores.tcp import AGENT_PORT
from clorch.distributed.launcher._config import LaunchConfig, visible_gpus
from clorch.distributed.launcher._rendezvous import Round


def variables_for(local_rank: int, config: LaunchConfig, current: Round) -> dict[str, str]:
    """Those to add to the launcher's own."""
    members, before, count = current.members, current.members[: current.group_rank], config.nproc_per_node
    lends_store = members[0].lends_store
    variables = {
        "RANK": sum(each.processes for each in before) + local_rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": current.group_rank,
        "ROLE_RANK": sum(each.processes for each in before if each.role == config.role) + local_rank,
        "ROLE_NAME": config.role,
        "WORLD_SIZE": sum(each.processes for each in members),
        "LOCAL_WORLD_SIZE": count,
        "GROUP_WORLD_SIZE": len(members),
        "ROLE_WORLD_SIZE": sum(each.processes for each in members if each.role == config.role),
        "MASTER_ADDR": current.master_addr,
        "MASTER_PORT": current.master_port,
        "TORCHELASTIC_RESTART_COUNT": current.restarts,
        "TORCHELASTIC_MAX_RESTARTS": min(each.max_restarts for each in members),
        "TORCHELASTIC_RUN_ID": config.run_id,
        "TORCHELASTIC_SIGNALS_TO_HANDLE": config.signals_to_handle,
        "TORCHELASTIC_USE_AGENT_STORE": lends_store,
        AGENT_PORT: current.master_port if lends_store else "",
        LOCAL_ADDRESS: config.local_addr or "",
    }
    if config.virtual_local_rank:
        variables |= {"LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": visible_gpus(count)[local_rank]}
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": 1}
    # XLA would give every rank a thread for each core, and they would spend their time waking one another.
    if count > 1:
        defaults |= {"OMP_NUM_THREADS": 1, "PJRT_NPROC": max(1, cores() // count)}
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    return {name: str(value) for name, value in (unset | variables).items()}

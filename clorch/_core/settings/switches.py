"""Process-wide switches that `backends` offers and ops consult."""

from collections.abc import Callable


def switch(state: bool = True) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    """The setter and the getter of a switch that starts in `state`."""

    def enable(enabled: bool) -> None:
        nonlocal state
        state = bool(enabled)

    return enable, lambda: state


enable_cudnn_sdp, cudnn_sdp_enabled = switch()
enable_flash_sdp, flash_sdp_enabled = switch()
enable_math_sdp, math_sdp_enabled = switch()
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = switch()
fill_uninitialized_memory, fills_uninitialized_memory = switch()

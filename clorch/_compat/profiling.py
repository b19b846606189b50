"""Private names of `torch.profiler`."""

from clorch.profiler import ProfilerAction


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD

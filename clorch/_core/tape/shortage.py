"""What running out of memory means for the tape."""

from clorch._core.tape.graph import gradient_holders
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.exhaustion import OutOfMemoryError
from clorch._runtime.record.recovery import Lost

__all__ = ["OutOfMemoryError"]


def _drop_lost_gradients() -> None:
    """The next backward pass would add to them, and fail too."""
    for reference in gradient_holders.valuerefs():
        tensor = reference()
        if tensor is not None and tensor._grad is not None and type(tensor._grad._storage.value.source) is Lost:
            tensor._grad = None


exhaustion.after_loss.append(_drop_lost_gradients)

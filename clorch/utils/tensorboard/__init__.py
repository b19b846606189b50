"""Logs for TensorBoard, written with the `tensorboard` package."""

from clorch._core.support.missing import missing_names as _missing_names

try:
    from tensorboard.summary.writer.record_writer import RecordWriter
except ImportError as error:
    raise ImportError("torch.utils.tensorboard needs TensorBoard: pip install 'clorch[tensorboard]'") from error

from clorch.utils.tensorboard import summary, writer
from clorch.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter"]

__getattr__ = _missing_names(__name__)

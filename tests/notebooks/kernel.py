"""A real Jupyter kernel, driven cell by cell."""

import contextlib
import os
import re
import tempfile
import textwrap
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.processes import ROOT


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, source, fails=False):
        """The executed cell. Whether it failed is taken from the kernel's reply, as "Run All" does."""
        cells, replies = self.client.nb.cells, []
        cells.append(nbformat.v4.new_code_cell(textwrap.dedent(source).strip()))
        self.client.on_cell_executed = lambda execute_reply, **_: replies.append(execute_reply["content"]["status"])
        cell = self.client.execute_cell(cells[-1], len(cells) - 1)
        assert replies == ["error" if fails else "ok"], (source, tracebacks(cell))
        return cell

    def shown(self, source):
        """The cell's result, by media type."""
        (result,) = self.run(source).outputs
        return result.data

    def text(self, source):
        return self.shown(source)["text/plain"]

    def html(self, source):
        return self.shown(source).get("text/html")

    def traceback(self, source):
        cell = self.run(source, fails=True)
        assert len(cell.outputs) == 1, cell.outputs
        return tracebacks(cell)[0]


def tracebacks(cell):
    return [re.sub(r"\x1b\[[\d;]*m", "", "\n".join(each.traceback)) for each in cell.outputs if "traceback" in each]


@contextlib.contextmanager
def started():
    with tempfile.TemporaryDirectory() as folder:
        # With no folders to search, the kernel is this Python. It listens on files, and on no port.
        specs = KernelSpecManager(kernel_dirs=[])
        manager = AsyncKernelManager(kernel_spec_manager=specs, transport="ipc", ip=str(Path(folder, "kernel")))
        client = NotebookClient(
            nbformat.v4.new_notebook(), manager, timeout=300, startup_timeout=300, allow_errors=True
        )
        environment = os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": folder, "CLORCH_EXECUTOR": "repeats"}
        with client.setup_kernel(cwd=folder, env=environment, cleanup_kc=True):
            yield Kernel(client)

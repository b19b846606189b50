"""Calls a module on stand-ins for its parameters and buffers, and leaves it as it was."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping

from clorch._core.tensor.base import Tensor
from clorch.nn.modules.module import Module

_TABLES = ("_parameters", "_buffers")
# The stand-ins are put in the module itself, and JAX may trace on several threads.
_lending = threading.RLock()


class Lender:
    """A module, in the modes that its parts had when this was made. A tied tensor has its first name alone."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.modes = {part: part.training for part in module.modules()}
        self.parameters, self.buffers = dict(module.named_parameters()), dict(module.named_buffers())
        self.state = self.parameters | self.buffers
        names = {id(tensor): name for name, tensor in (self.buffers | self.parameters).items()}
        self.places = [
            (part, table, attribute, names[id(tensor)])
            for part in self.modes
            for table in _TABLES
            for attribute, tensor in vars(part)[table].items()
            if tensor is not None
        ]

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Whatever the block assigns to an attribute is undone, since a stand-in must not outlive it."""
        with _lending:
            before = {part: dict(vars(part)) for part in self.modes}
            try:
                for part, is_training in self.modes.items():
                    vars(part).update({table: vars(part)[table].copy() for table in _TABLES}, training=is_training)
                yield
            finally:
                for part, attributes in before.items():
                    vars(part).clear()
                    vars(part).update(attributes)

    def hold(self, tensors: Mapping[str, Tensor]) -> None:
        """Only while it is borrowed. They stay for the backward pass, which may run parts of the module again."""
        for part, table, attribute, name in self.places:
            vars(part)[table][attribute] = tensors[name]

    def held(self) -> dict[str, Tensor | None]:
        """What each name holds now, which the module may have assigned."""
        return {name: vars(part)[table].get(attribute) for part, table, attribute, name in reversed(self.places)}

"""The errors of a rendezvous."""

__all__ = [
    "RendezvousClosedError",
    "RendezvousConnectionError",
    "RendezvousError",
    "RendezvousStateError",
    "RendezvousTimeoutError",
]


class RendezvousError(Exception):
    """The base of the others."""


class RendezvousClosedError(RendezvousError):
    """The job has ended, for a cause on another machine."""


class RendezvousConnectionError(RendezvousError):
    """The store through which the machines meet cannot be served or reached, or was lost."""


class RendezvousStateError(RendezvousError):
    """This machine's settings clash with another's."""


class RendezvousTimeoutError(RendezvousError):
    """Too few machines came."""

"""What a framework may know of the other ranks, for the heartbeat to pass on."""

from __future__ import annotations

import abc

from .._agent.link import Header


class Peers(abc.ABC):
    # If false, the host goes on while its device waits, so the time that it spends in a call says nothing.
    waits_on_host = True

    @abc.abstractmethod
    def begin_step(self, number: int) -> None:
        """Called on the training thread."""

    @abc.abstractmethod
    def describe(self) -> Header:
        """The fields of the next heartbeat."""

    @abc.abstractmethod
    def describe_groups(self) -> list[Header]:
        """How far each group has got. Called at each heartbeat, once a step is long overdue."""

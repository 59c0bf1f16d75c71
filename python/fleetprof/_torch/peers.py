"""What a PyTorch rank knows of the others. A process with no process group is left as it is."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from .._agent.link import Header
from .._patching.guard import guarded
from .._steps.peers import Peers
from .._worker.hook import Hook
from . import identity
from .flight_recorder import FlightRecorder
from .group_counts import Memberships
from .step_samples import StepSampler
from .waits import Waits


class TorchPeers(Peers):
    def __init__(self) -> None:
        self._memberships = Memberships()
        self._sampler = StepSampler(self._memberships)
        self._recorder = FlightRecorder()
        self._waits = Waits(self._sampler)
        self._optimizer: Callable[[], object] = lambda: None
        self.waits_on_host = not self._sampler.has_device
        self._waits.watch_collectives()

    def follow_optimizer(self, optimizer: object) -> None:
        if optimizer is not self._optimizer():
            self._optimizer = weakref.ref(optimizer)
            self._waits.watch_backward(optimizer)

    def begin_step(self, number: int) -> None:
        self._sampler.begin_step(number)

    def describe(self) -> Header:
        fields: Header = {"samples": self._sampler.take_samples()}
        if self._sampler.has_transfers:
            fields["stage"] = {"upstream_rank": self._sampler.upstream_rank}
        return fields

    def describe_groups(self) -> list[Header]:
        groups = [group for group in self._memberships.all().values() if len(group.members) > 1]
        return self._recorder.describe(groups, self._sampler.has_transfers) if groups else []


_peers: TorchPeers | None = None


@guarded
def follow_process_group(hook: Hook, optimizer: object = None) -> None:
    """For each step, with the optimizer that ends it if there is one."""
    global _peers
    if identity.tell_process_group(hook):
        _peers = hook.heartbeat.peers = _peers or TorchPeers()
        if optimizer is not None:
            _peers.follow_optimizer(optimizer)

"""Notes, in some steps, when this rank enqueued some collectives, and how long its device waited in them.

The aggregator compares the ranks' times for the same collective, so all ranks must pick the same ones. They are the
first of the step, those of each backward pass, and the first after that. The steps are picked by their numbers.
"""

from __future__ import annotations

import collections
import time
from typing import Any, NamedTuple

from .._agent.link import Header
from .._patching.intercept import Gate
from .._steps.timer import timer
from . import devices, graphs
from .device_waits import DeviceWaits
from .group_counts import Memberships

_MAX_ARRIVALS = 8
_MAX_SAMPLES = 256
# Sampled steps are at least half this far apart, which bounds their cost.
_SPACING_NS = 500_000_000
# On a device they are this far apart for each call that is timed, which keeps the events' cost near 0.03%.
_SPACING_PER_CALL_NS = 160_000_000
# The usual step moves by this share of each new one's difference from it.
_SMOOTHING = 0.25


class Arrival(NamedTuple):
    """By this Unix time, the rank had enqueued this many calls in this group."""

    group: int
    calls: int
    time_ns: int
    # Whether the device still had earlier work to do, so that the host's being late cost nothing. None with no device.
    is_device_busy: bool | None


class _Sample:
    def __init__(self, number: int, stride: int, counts: dict[int, int], device: DeviceWaits | None) -> None:
        self.number = number
        self.stride = stride
        # By the group's id: its count of calls as last noted.
        self.counts = counts
        self.device = device
        self.arrivals: list[Arrival] = []
        self.awaits_collective = True
        self.has_had_backward = False


class StepSampler:
    def __init__(self, memberships: Memberships) -> None:
        self._memberships = memberships
        # They are open while there is something to note of a collective, and of a send or a receive.
        self.collective_gate = Gate()
        self.transfer_gate = Gate()
        self.has_device = devices.type_in_use() is not None
        self._has_cuda = devices.type_in_use() == "cuda"
        # Whether the last sampled backward pass enqueued a collective, for which its end would wait.
        self.backward_communicates = False
        # With a device the host's wait says nothing, so only sampled steps need the end of backward.
        self.times_backward = False
        # In a pipeline: the rank that a step first receives from, or None in the stage that sends first.
        self.has_transfers = False
        self.upstream_rank: int | None = None
        self._usual_step_ns = 0.0
        self._timed_calls = 0
        self._stride = 1
        self._sample: _Sample | None = None
        # Those whose events the device has yet to pass, and those that are ready to be sent.
        self._unread: collections.deque[_Sample] = collections.deque(maxlen=_MAX_SAMPLES)
        self._ready: collections.deque[Header] = collections.deque(maxlen=_MAX_SAMPLES)

    def begin_step(self, number: int) -> None:
        has_nothing_to_do = number % self._stride and self._sample is None and not self._unread
        if has_nothing_to_do and timer.previous_ns < _SPACING_NS:
            return
        sample, self._sample = self._sample, None
        if sample is not None:
            self._unread.append(sample)
        self._usual_step_ns += (timer.previous_ns - self._usual_step_ns) * (_SMOOTHING if self._usual_step_ns else 1)
        self._stride = self._choose_stride()
        if not (self._has_cuda and graphs.is_recording()):
            self._read_samples()
            if number % self._stride == 0:
                counts = {key: membership.count() for key, membership in self._memberships.all().items()}
                self._sample = _Sample(number, self._stride, counts, DeviceWaits() if self._has_cuda else None)
        self.collective_gate.is_open = self.transfer_gate.is_open = self._sample is not None
        self.times_backward = self._sample is not None or (self.backward_communicates and not self.has_device)

    def device_waits(self) -> DeviceWaits | None:
        """Those of the step under way, if it is timed and the device may be touched now."""
        sample = self._sample
        return None if sample is None or sample.device is None or graphs.is_recording() else sample.device

    def before_collective(self, group: Any) -> None:
        sample = self._sample
        membership = self._memberships.all().get(id(group))
        if sample is None or not sample.awaits_collective or membership is None or len(membership.members) < 2:
            return
        sample.awaits_collective = False
        self.collective_gate.is_open = sample.device is not None
        calls = sample.counts[id(group)] = membership.count() + 1
        self._arrive(sample, membership.key, calls)

    def after_backward(self) -> bool:
        """Whether the step is sampled."""
        sample = self._sample
        if sample is None:
            return False
        sample.has_had_backward = True
        self.backward_communicates = False
        for key, membership in self._memberships.all().items():
            calls = membership.count()
            if calls > sample.counts.get(key, calls):
                sample.counts[key] = calls
                self.backward_communicates = True
                self._arrive(sample, membership.key, calls)
        sample.awaits_collective = self.collective_gate.is_open = True
        return True

    def before_transfer(self, group: Any, source: int | None) -> None:
        """`source` is the sender's rank in the group, and None for a send."""
        self.transfer_gate.is_open = False
        membership = self._memberships.all().get(id(group))
        if membership is not None:
            self.has_transfers = True
            self.upstream_rank = None if source is None else membership.members[source]

    def take_samples(self) -> list[Header]:
        return [self._ready.popleft() for _ in range(len(self._ready))]

    def _choose_stride(self) -> int:
        """A power of two, so that ranks which choose different ones still have steps in common."""
        spacing_ns = max(_SPACING_NS, _SPACING_PER_CALL_NS * self._timed_calls)
        steps = int(spacing_ns / self._usual_step_ns) if self._usual_step_ns else 1
        return 1 << max(steps.bit_length() - 1, 0)

    def _arrive(self, sample: _Sample, group: int, calls: int) -> None:
        if len(sample.arrivals) < _MAX_ARRIVALS:
            sample.arrivals.append(Arrival(group, calls, time.time_ns(), self._is_device_busy(sample)))

    def _is_device_busy(self, sample: _Sample) -> bool | None:
        device = self.device_waits()
        if device is None:
            return True if self.has_device else None
        return not (device.is_idle() if sample.has_had_backward else device.has_begun_step())

    def _read_samples(self) -> None:
        while self._unread and (self._unread[0].device is None or self._unread[0].device.can_be_read()):
            sample = self._unread.popleft()
            fields: Header = {"step": sample.number, "stride": sample.stride, "arrivals": sample.arrivals}
            if sample.device is not None:
                self._timed_calls = sample.device.count
                fields["device_wait_ns"] = sample.device.total_ns()
            self._ready.append(fields)

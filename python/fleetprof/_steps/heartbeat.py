"""A side thread that tells the agent of the steps so far, and of where the job is when a step is overdue."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import threading
import time
from pathlib import Path

from .._agent.link import Header, Link
from .._patching.guard import guarded, start_thread
from .overdue import OverdueStep
from .peers import Peers
from .timer import timer

_PERIOD_SECONDS = 1.0
_OVERDUE_NS = 300_000_000
# Reading a framework's record of its collectives takes time, so it waits until a step has taken this long.
_LONG_OVERDUE_NS = 2_000_000_000
# A call that keeps this much of a core busy is not waiting.
_BUSY_CORES = 0.2
# What is kept, at each heartbeat, of the earlier measures of other threads' CPU use.
_DECAY = 0.8
# With these loaded, a process that waits may spin, and its CPU time says nothing of its work.
_SPINNING = re.compile(rb"/lib(cuda\.so|tpu|amdhip|ze_loader|mpi|nrt\.so)")


class Heartbeat:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._beating = threading.Lock()
        self._knows_runtime = self._ended = False
        # The clocks at the last heartbeat.
        self._time = time.monotonic_ns()
        self._cpu = time.process_time_ns()
        self._run_queue = _RunQueue()
        self._queued = 0
        self._between = self._background = 0
        self._recent_between = self._recent_background = 0.0
        self._queued_share = 0.0
        self._overdue: OverdueStep | None = None
        self.peers: Peers | None = None
        self._step_file: int | None = None

    def start(self) -> None:
        # The agent reads the step under way from this file when the process cannot answer.
        with contextlib.suppress(OSError, AttributeError):
            descriptor = os.memfd_create("fleetprof-step")
            os.ftruncate(descriptor, 8)
            timer.shared_number = memoryview(mmap.mmap(descriptor, 8)).cast("Q")
            self._step_file = descriptor
        start_thread(self._run)

    def end(self) -> None:
        """A process that is slow to exit must not look as if it hung."""
        self._ended = True
        timer.end_last_step()
        self._link.later(self.beat)

    def _run(self) -> None:
        beat = guarded(self.beat)
        while True:
            time.sleep(_PERIOD_SECONDS)
            beat()

    def beat(self) -> None:
        with self._beating:
            if self._link.is_connected():
                self._link.send({"type": "beat"}, json.dumps(self._describe()).encode())

    def _describe(self) -> Header:
        number, began, entered, now = timer.number, timer.began, timer.entered, time.monotonic_ns()
        ended = self._ended or not threading.main_thread().is_alive()
        if number is None:
            return {"ended": ended}
        if not self._knows_runtime:
            self._knows_runtime = True
            with contextlib.suppress(OSError):
                timer.counts_cpu = not _SPINNING.search(Path("/proc/self/maps").read_bytes())
        background, cores = self._measure(now)
        beat: Header = {
            "step": number,
            "open_ns": now - began,
            "previous_ns": timer.previous_ns,
            "finished": timer.finished,
        }
        if now - began > max(_OVERDUE_NS, 2 * timer.previous_ns):
            is_busy = timer.computes and timer.counts_cpu and cores - background > _BUSY_CORES
            beat.update(self._describe_overdue(began, now), waiting_ns=now - entered if entered and not is_busy else 0)
        if stall := timer.stall:
            kind, since = stall
            beat[kind.value] = max(now - since, 1)
        if self.peers is not None:
            beat.update(self.peers.describe())
        beat.update(steps=self._take_steps(background), dropped=timer.dropped, step_file=self._step_file)
        beat["ended"] = ended or beat.get("ended", False)
        return beat

    def _describe_overdue(self, began: int, now: int) -> Header:
        if self._overdue is None or self._overdue.began != began:
            self._overdue = OverdueStep(began)
        fields = self._overdue.describe(now)
        if self.peers is not None and now - began > _LONG_OVERDUE_NS and not self._ended:
            fields["groups"] = self._describe_groups(self.peers) or []
        return fields

    @guarded
    def _describe_groups(self, peers: Peers) -> list[Header]:
        """If this fails, the rest of the heartbeat still goes."""
        return peers.describe_groups()

    def _measure(self, now: int) -> tuple[float, float]:
        """The cores that other threads use between calls, and that the process has used since the last beat."""
        cpu = time.process_time_ns()
        queued = self._run_queue.waited_ns()
        elapsed = max(now - self._time, 1)
        cores = (cpu - self._cpu) / elapsed
        self._queued_share = min(max(queued - self._queued, 0) / elapsed, 1.0) if self._queued else 0.0
        self._time, self._cpu, self._queued = now, cpu, queued
        between, background = timer.between_ns, timer.background_ns
        self._recent_between = _DECAY * self._recent_between + between - self._between
        self._recent_background = _DECAY * self._recent_background + background - self._background
        self._between, self._background = between, background
        return max(self._recent_background, 0.0) / max(self._recent_between, 1.0), cores

    def _take_steps(self, background: float) -> list[tuple[int | None, ...]]:
        steps: list[tuple[int | None, ...]] = []
        sees_waits = self.peers is None or self.peers.waits_on_host
        to_unix = time.time_ns() - time.monotonic_ns()
        for _ in range(len(timer.summaries)):
            number, count, end, length, in_calls, cpu_in_calls, excused = timer.summaries.popleft()
            work = max(cpu_in_calls - int(background * in_calls), 0)
            # A step with no timed call may have waited anywhere.
            wait = min(max(in_calls - work, 0), length) if in_calls and sees_waits else None
            steps.append((number, count, end + to_unix, length, wait, int(self._queued_share * length), excused))
        return steps


class _RunQueue:
    """How long the training thread has been ready to run with no core free. 0 if the kernel does not say."""

    def __init__(self) -> None:
        self._thread = 0
        self._descriptor: int | None = None

    def waited_ns(self) -> int:
        try:
            if self._thread != timer.native_thread:
                if self._descriptor is not None:
                    os.close(self._descriptor)
                self._thread = timer.native_thread
                self._descriptor = None
                self._descriptor = os.open(f"/proc/self/task/{self._thread}/schedstat", os.O_RDONLY)
            return 0 if self._descriptor is None else int(os.pread(self._descriptor, 128, 0).split()[1])
        except (OSError, ValueError, IndexError):
            return 0

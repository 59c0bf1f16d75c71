"""Reads PyTorch's flight recorder, for a job whose step is long overdue."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from .._agent.link import Header
from .._steps.timer import timer
from . import graphs
from .group_counts import Membership

_OLD_VARIABLE = "TORCH_NCCL_TRACE_BUFFER_SIZE"
_VARIABLE = "TORCH_FR_BUFFER_SIZE"
_VARIABLE_SINCE = (2, 8)
_ON_BY_DEFAULT_SINCE = (2, 16)
# That version's default.
_ENTRIES = 2000
# A backend's name may stand for a newer implementation, which has a recorder of its own.
_OTHER_RECORDERS = {"nccl": "nccl2", "xccl": "xccl2"}

Entry = dict[str, Any]


def turn_on(torch: ModuleType) -> None:
    """PyTorch reads the size when it makes its first group. One that the job has set stays, even 0."""
    if torch.__version__ < _ON_BY_DEFAULT_SINCE and not {_VARIABLE, _OLD_VARIABLE} & set(os.environ):
        os.environ[_VARIABLE if torch.__version__ >= _VARIABLE_SINCE else _OLD_VARIABLE] = str(_ENTRIES)


class FlightRecorder:
    """Reading all entries holds the GIL for 50 ms, so that is done once, and only when no call is being enqueued."""

    def __init__(self) -> None:
        # Each group's own count of calls at the last look.
        self._counts: list[int] = []
        # What the recorder has shown since those last changed. The first is by the group's name.
        self._enqueued: dict[str, int] | None = None
        self._unfinished: list[Entry] = []

    def describe(self, groups: list[Membership], has_transfers: bool) -> list[Header]:
        """As GroupProgress in agents.proto. `has_transfers` says that the job sends and receives."""
        counts = [group.count() for group in groups]
        if counts != self._counts or graphs.recorded_optimizers is not None:
            self._counts = counts
            self._enqueued = None
            return []
        if self._enqueued is None:
            entries = list(_entries(groups, only_active=False))
            self._enqueued = _last_collectives(entries)
            self._unfinished = _unfinished(entries)
        elif self._unfinished:
            self._unfinished = _unfinished(_entries(groups, only_active=True))

        if self._enqueued:
            return [self._recorded(group, self._enqueued.get(group.name, 0)) for group in groups]
        # This backend has no recorder. Its own counts tell as much, unless they are uneven from sends and receives.
        return [] if has_transfers else [_progress(group, count) for group, count in zip(groups, counts)]

    def _recorded(self, group: Membership, enqueued: int) -> Header:
        fields = {**_progress(group, enqueued), "is_recorded": True}
        oldest = next((entry for entry in self._unfinished if entry["process_group"][0] == group.name), None)
        if oldest is not None:
            number = None if oldest.get("is_p2p") else oldest["collective_seq_id"]
            fields["unfinished"] = {"number": number, "name": oldest["profiling_name"].rpartition(":")[2]}
        return fields


def _progress(group: Membership, enqueued: int) -> Header:
    name = group.name if group.description == "undefined" else group.description
    return {"key": group.key, "name": name, "size": len(group.members), "enqueued": enqueued}


def _entries(groups: list[Membership], only_active: bool) -> Iterator[Entry]:
    """Oldest first, for each recorder."""
    native = sys.modules["torch"]._C._distributed_c10d
    backends = {config.rpartition(":")[2] for group in groups for config in group.backends.split(",")}
    dumps = []
    if hasattr(native, "_dump_nccl_trace_json") and any("nccl" in backend for backend in backends):
        dumps.append(native._dump_nccl_trace_json(True, only_active))
    # The binding's signature is in its doc string, and only the newer one takes a backend.
    dump = getattr(native, "_dump_fr_trace_json", None)
    if dump is not None and "backend:" in dump.__doc__:
        names = backends | {_OTHER_RECORDERS[backend] for backend in backends if backend in _OTHER_RECORDERS}
        dumps += [dump(True, only_active, name) for name in sorted(names)]
    elif dump is not None:
        dumps.append(dump(True, only_active))
    for text in dumps:
        yield from json.loads(text).get("entries", ())


def _last_collectives(entries: list[Entry]) -> dict[str, int]:
    last: dict[str, int] = {}
    for entry in entries:
        group = entry["process_group"][0]
        last[group] = max(last.get(group, 0), 0 if entry.get("is_p2p") else entry["collective_seq_id"])
    return last


def _unfinished(entries: Iterable[Entry]) -> list[Entry]:
    """Without those of the job's other threads, such as one that saves in the background."""
    started = (thread for thread in threading.enumerate() if not isinstance(thread, threading._DummyThread))
    others = {str(thread.ident) for thread in started if thread.ident != timer.thread}
    running = (entry for entry in entries if not entry["retired"] and entry["state"] != "completed")
    return [entry for entry in running if entry.get("thread_id") not in others]

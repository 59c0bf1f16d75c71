"""Gives gloo's profiler events the fields that NCCL's have in a Kineto file. See `groups` for how groups are known."""

from __future__ import annotations

import collections
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._agent.notes import Note
from .groups import PEER_RANGE, Group, Groups

_GLOO = "gloo:"
# NCCL and other device libraries record this inside the op that calls them, and gloo does not.
_OTHER_LIBRARY = "record_param_comms"
# gloo does a reduce-scatter as an all-reduce of each input, so only the op that asked for it tells the two apart.
_ALL_REDUCE_OPS = ("c10d::allreduce_", "c10d::allreduce_coalesced_")
_REDUCE_SCATTER_OPS = ("c10d::_reduce_scatter_base_", "c10d::reduce_scatter_tensor_coalesced_")
NAME_PREFIXES = (_GLOO, PEER_RANGE, _OTHER_LIBRARY, *_ALL_REDUCE_OPS, *_REDUCE_SCATTER_OPS)

# Kineto's names for collectives and element types, where they differ from gloo's and from C++'s.
_KINDS = {
    "all_reduce": "allreduce",
    "sparse_all_reduce": "allreduce",
    "all_gather": "allgather",
    "recvAnySource": "recv",
}
_TYPES = {
    "bool": "Bool",
    "unsigned char": "Byte",
    "signed char": "Char",
    "short int": "Short",
    "int": "Int",
    "long int": "Long",
    "float": "Float",
    "double": "Double",
    "c10::complex<float>": "ComplexFloat",
    "c10::complex<double>": "ComplexDouble",
}
# Kineto cuts a longer list of ranks short. The file's header has it whole.
_MAX_LISTED_RANKS = 30


class _Event(NamedTuple):
    name: str
    thread: int
    start: float
    end: float
    text: str


class GlooEvents:
    """It is shown a trace's events in any order, and holds gloo's back until it has seen them all."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups.by_key
        gloo_groups = [group for group in groups.by_key.values() if group.uses_gloo()]
        self.is_in_use = bool(gloo_groups)
        self._by_thread = {thread: group for group in gloo_groups for thread in group.threads or ()}
        # If just one group was made before the hooks were loaded, every unknown thread is its own.
        earlier = [group for group in gloo_groups if group.threads is None]
        self._only_earlier_group = earlier[0] if len(earlier) == 1 else None
        self._events: list[_Event] = []
        # The latest range of each thread around a send or a receive.
        self._peer_ranges: dict[int, _Event] = {}
        # The kinds of the reductions that gloo has yet to start, oldest first, by their count of elements.
        self._queued: dict[int | None, collections.deque[str]] = collections.defaultdict(collections.deque)
        self._ungrouped_calls = 0

    def concerns(self, name: str) -> bool:
        return self.is_in_use and name.startswith(NAME_PREFIXES)

    def take(self, text: str) -> bool:
        """For an event that concerns it, as JSON. If true, the caller leaves that event out."""
        try:
            event = json.loads(text)
            self._events.append(_Event(event["name"], event["tid"], event["ts"], event["ts"] + event["dur"], text))
        except (ValueError, KeyError):
            # The agent's reader counts a bad event.
            return False
        return bool(event["name"].startswith((_GLOO, PEER_RANGE)))

    def described(self) -> Iterator[str]:
        """gloo's events, as JSON."""
        self._events.sort(key=lambda event: event.start)
        other_libraries_ops = self._ops_of_other_libraries()
        for event in self._events:
            if event.name.startswith(_GLOO):
                yield self._describe(event)
            elif event.name.startswith(PEER_RANGE):
                self._peer_ranges[event.thread] = event
            elif event.name != _OTHER_LIBRARY and event not in other_libraries_ops:
                self._queue(event)

    def caveats(self) -> tuple[Note, ...]:
        return (Note("groups_unknown", calls=self._ungrouped_calls),) if self._ungrouped_calls else ()

    def _ops_of_other_libraries(self) -> set[_Event]:
        ops = set()
        latest_op: dict[int, _Event] = {}
        for event in self._events:
            if event.name in _ALL_REDUCE_OPS or event.name in _REDUCE_SCATTER_OPS:
                latest_op[event.thread] = event
            elif event.name == _OTHER_LIBRARY and (op := latest_op.get(event.thread)) and event.start <= op.end:
                ops.add(op)
        return ops

    def _queue(self, op: _Event) -> None:
        # A reduce-scatter's first argument is its output.
        inputs = json.loads(op.text)["args"].get("Input Dims")
        if op.name in _ALL_REDUCE_OPS:
            self._queued[_elements(inputs[0]) if inputs else None].append("allreduce")
        elif op.name in _REDUCE_SCATTER_OPS:
            for elements in [math.prod(shape) for shape in _shapes(inputs[1])] if inputs else [None]:
                self._queued[elements].append("reduce_scatter")

    def _describe(self, span: _Event) -> str:
        event = json.loads(span.text)
        args = event.setdefault("args", {})
        name = span.name.removeprefix(_GLOO)
        kind = _KINDS.get(name, name)
        elements = _elements(args["Input Dims"]) if args.get("Input Dims") else None
        if name == "all_reduce" and self._queued[elements]:
            kind = self._queued[elements].popleft()
        group, peer = self._group_and_peer(span, kind)
        facts = {"Collective name": kind, **_size_fields(kind, elements, group)}
        if args.get("Input type"):
            element_type = args["Input type"][0]
            facts["dtype"] = _TYPES.get(element_type, element_type.removeprefix("c10::"))
        if group is None:
            self._ungrouped_calls += 1
        else:
            facts.update(_group_fields(group))
        if peer is not None:
            facts["Dst Rank" if kind == "send" else "Src Rank"] = peer
        # What a later PyTorch records itself is the better source.
        event["args"] = {**facts, **args}
        return json.dumps(event)

    def _group_and_peer(self, span: _Event, kind: str) -> tuple[Group | None, int | None]:
        """The peer is a global rank."""
        if kind not in ("send", "recv"):
            return self._by_thread.get(span.thread, self._only_earlier_group), None
        around = self._peer_ranges.pop(span.thread, None)
        if around is None or span.start > around.end:
            return None, None
        key, *peer = map(int, around.name.split()[1:])
        group = self._groups[key]
        return group, group.members[peer[0]] if peer and 0 <= peer[0] < len(group.members) else None


def _shapes(dims: list[Any]) -> list[list[int]]:
    """An argument is one tensor, or a list of them."""
    return dims if dims and isinstance(dims[0], list) else [dims]


def _elements(dims: list[Any]) -> int:
    return sum(map(math.prod, _shapes(dims)))


def _size_fields(kind: str, elements: int | None, group: Group | None) -> dict[str, Any]:
    if elements is None:
        return {}
    fields = {"In msg nelems": elements}
    if kind in ("allreduce", "broadcast", "reduce", "send", "recv"):
        fields["Out msg nelems"] = elements
    elif kind == "allgather" and group is not None:
        fields["Out msg nelems"] = elements * len(group.members)
    elif kind == "reduce_scatter" and group is not None:
        fields["Out msg nelems"] = elements // len(group.members)
    return fields


def _group_fields(group: Group) -> dict[str, Any]:
    ranks: tuple[object, ...] = group.members
    if len(ranks) > _MAX_LISTED_RANKS:
        ranks = (*ranks[: _MAX_LISTED_RANKS - 1], "...", ranks[-1])
    return {
        "Process Group Name": group.name,
        "Process Group Description": group.description,
        "Process Group Ranks": f"[{', '.join(map(str, ranks))}]",
        "Group size": len(group.members),
    }

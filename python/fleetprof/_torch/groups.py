"""The job's process groups, and how to tell which of them a call of gloo's belongs to.

gloo's profiler events name no group, and DDP and DTensor call it from C++, where no Python wrapper sees them. But each
group runs its collectives on threads of its own, so we note which threads start while a group is made. A send or a
receive runs on its caller's thread. During a capture, we put a range around it whose name gives its group and peer.
"""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from .._patching.guard import guarded
from .._patching.intercept import Call, wrap

C10D = "torch.distributed.distributed_c10d"
# The range's name goes on with the group's key and, if there is one, the peer's rank within the group.
PEER_RANGE = "fleetprof.peer"

_threads_of: weakref.WeakKeyDictionary[Any, frozenset[int]] = weakref.WeakKeyDictionary()


class Group(NamedTuple):
    name: str
    description: str
    # Global ranks, in the order of the ranks within the group.
    members: tuple[int, ...]
    # As `cpu:gloo,cuda:nccl`.
    backends: str
    # None if the group was made before the hooks were loaded.
    threads: frozenset[int] | None

    def uses_gloo(self) -> bool:
        return "gloo" in self.backends


class Groups(NamedTuple):
    """Those that existed at the start or at the end of a capture."""

    by_key: dict[int, Group]
    rank: int | None = None
    world_size: int | None = None
    # How many the whole job has made, with those that this rank is not in.
    made: int | None = None

    def kineto_header(self) -> dict[str, Any]:
        if not self.by_key:
            return {}
        configs = [
            {
                "pg_name": group.name,
                "pg_desc": group.description,
                "backend_config": group.backends,
                "pg_size": len(group.members),
                "ranks": group.members,
            }
            for group in self.by_key.values()
        ]
        info = {"rank": self.rank, "world_size": self.world_size, "pg_count": self.made, "pg_config": configs}
        return {"distributedInfo": info}


def watch_creation(c10d: ModuleType) -> None:
    for name in ("_new_process_group_helper", "split_group"):
        if hasattr(c10d, name):
            wrap(c10d, name, before=_before_creation, after=_after_creation)


def _before_creation(call: Call) -> None:
    call.state = _thread_ids()


def _after_creation(call: Call) -> None:
    group = call.result[0] if isinstance(call.result, tuple) else call.result
    # A rank that is no member gets a placeholder.
    if call.state is not None and isinstance(group, sys.modules[C10D].ProcessGroup):
        _threads_of[group] = _thread_ids() - call.state


def _thread_ids() -> frozenset[int]:
    return frozenset(map(int, os.listdir("/proc/self/task")))


class GroupWatch:
    """Follows the groups through one capture after another. It keeps none alive."""

    def __init__(self) -> None:
        self._groups = Groups({})
        self._keys: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._next_key = itertools.count()
        self._unwraps: list[Callable[[], None]] = []

    @guarded
    def start(self) -> None:
        self.stop()
        self._groups = Groups({})
        self._keys = weakref.WeakKeyDictionary()
        self._add_groups()
        if any(group.uses_gloo() for group in self._groups.by_key.values()):
            self._mark_transfers(sys.modules[C10D].ProcessGroup)

    def seen(self) -> Groups:
        self._add_groups()
        return self._groups

    def stop(self) -> None:
        while self._unwraps:
            self._unwraps.pop()()

    @guarded
    def _add_groups(self) -> None:
        c10d = sys.modules.get(C10D)
        world = None if c10d is None else c10d.GroupMember.WORLD
        if c10d is None or world is None:
            return
        self._groups = self._groups._replace(rank=world.rank(), world_size=world.size(), made=c10d.get_pg_count())
        # Copied at once, since the job may make or destroy a group meanwhile.
        for group in list(c10d._world.pg_map):
            self._key(group)

    def _key(self, group: Any) -> int | None:
        """None for a group that `torch.distributed` does not list."""
        key = self._keys.get(group)
        if key is not None:
            return key
        world = sys.modules[C10D]._world
        members = world.pg_group_ranks.get(group)
        if members is None:
            return None
        name = str(world.pg_names.get(group, ""))
        backends = str(world.pg_backend_config.get(group, ""))
        key = next(self._next_key)
        self._groups.by_key[key] = Group(name, group.group_desc, tuple(members), backends, _threads_of.get(group))
        self._keys[group] = key
        return key

    def _mark_transfers(self, group_class: type) -> None:
        for method, begin in (
            ("send", self._begin_send),
            ("recv", self._begin_receive),
            ("recv_anysource", self._begin_range),
        ):
            # C++ would take our wrapper for such a subclass's own method, and the two would call each other for ever.
            if all(method in vars(subclass) for subclass in group_class.__subclasses__()):
                self._unwraps.append(wrap(group_class, method, before=begin, after=_end_range))

    def _begin_send(self, call: Call) -> None:
        self._begin_range(call, call.args[2] if len(call.args) > 2 else call.kwargs.get("dstRank"))

    def _begin_receive(self, call: Call) -> None:
        self._begin_range(call, call.args[2] if len(call.args) > 2 else call.kwargs.get("srcRank"))

    def _begin_range(self, call: Call, peer: object = None) -> None:
        key = self._key(call.args[0])
        if key is not None and self._groups.by_key[key].uses_gloo():
            name = f"{PEER_RANGE} {key} {peer:d}" if isinstance(peer, int) else f"{PEER_RANGE} {key}"
            call.state = sys.modules["torch"].autograd._record_function_with_args_enter(name)


def _end_range(call: Call) -> None:
    if call.state is not None:
        sys.modules["torch"].autograd._record_function_with_args_exit(call.state)

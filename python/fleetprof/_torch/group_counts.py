"""The process groups that this rank is in, and how many calls it has made in each."""

from __future__ import annotations

import sys
import weakref
import zlib
from typing import Any

from .groups import C10D


class Membership:
    """It keeps no group alive."""

    def __init__(self, group: Any) -> None:
        world = sys.modules[C10D]._world
        self.group = weakref.ref(group)
        self.name = str(world.pg_names.get(group, ""))
        self.description = str(group.group_desc)
        # As `cpu:gloo,cuda:nccl`.
        self.backends = str(world.pg_backend_config.get(group, ""))
        # Global ranks, in the order of the ranks within the group.
        self.members: tuple[int, ...] = tuple(world.pg_group_ranks.get(group, ()))
        # The same on all members. Sibling groups may share a name.
        self.key = zlib.crc32(repr((self.name, self.members)).encode())
        self._is_counted = len(self.members) > 1

    def count(self) -> int:
        """It rises as the host enqueues a call, wherever that is made. Some backends count sends and receives too."""
        group = self.group()
        if group is not None and self._is_counted:
            try:
                return int(group._get_sequence_number_for_group())
            except RuntimeError:
                self._is_counted = False
        return 0


class Memberships:
    def __init__(self) -> None:
        # By the id of the group.
        self._known: dict[int, Membership] = {}

    def all(self) -> dict[int, Membership]:
        groups = sys.modules[C10D]._world.pg_map
        known = self._known
        if len(groups) != len(known) or any(membership.group() is None for membership in known.values()):
            # Copied at once, since the job may make or destroy a group meanwhile.
            known = self._known = {id(group): Membership(group) for group in list(groups)}
        return known

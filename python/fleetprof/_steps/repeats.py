"""Finds the steps of a job that marks none and has no optimizer, from the calls that its loop repeats."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

# A function that comes round less often than this, in steps, is something that the loop does now and then.
_LONGEST_CYCLE = 16
_MAX_FUNCTIONS = 4096


class Function(NamedTuple):
    name: str
    # How many arrays it holds or returns. That tells a training step from its helpers, and from an evaluation.
    weight: int


@dataclass
class _Seen:
    function: Function | None
    # The leader's count of calls at this one's last, and this one's calls since the leader's.
    last_called_at: int | None = None
    calls_in_a_row: int = 0


class Repeats:
    """The heaviest function that repeats leads, and each of its calls is a step."""

    def __init__(self, on_new_leader: Callable[[str], object]) -> None:
        self._on_new_leader = on_new_leader
        self._seen: dict[Hashable, _Seen] = {}
        self._leader: _Seen | None = None
        self._leader_weight = 0
        self.steps = 0
        self._steps_before_leader = 0

    def is_step(self, key: Hashable, describe: Callable[[], Function | None]) -> bool:
        """For each call. `describe` is called once for a key, and gives None for a function that cannot be a step."""
        seen = self._seen.get(key)
        if seen is None:
            if len(self._seen) == _MAX_FUNCTIONS:
                self._seen = {key: seen for key, seen in self._seen.items() if seen is self._leader}
            seen = self._seen[key] = _Seen(describe())
        if seen is not self._leader:
            if seen.function is None or not self._takes_lead(seen, seen.function.weight):
                return False
            self._leader = seen
            self._leader_weight = seen.function.weight
            self._steps_before_leader = self.steps
            self._on_new_leader(seen.function.name)
        self.steps += 1
        seen.last_called_at = self.steps
        seen.calls_in_a_row = 0
        return True

    def _takes_lead(self, seen: _Seen, weight: int) -> bool:
        last_called_at, seen.last_called_at = seen.last_called_at, self.steps
        seen.calls_in_a_row = seen.calls_in_a_row + 1 if last_called_at == self.steps else 1
        if last_called_at is None:
            return False
        if self._leader is None:
            return True
        if weight > self._leader_weight:
            return self.steps - last_called_at <= _LONGEST_CYCLE
        # An evaluation must not take over from a training loop, and a loop must from what set it up.
        return seen.calls_in_a_row > max(_LONGEST_CYCLE, self.steps - self._steps_before_leader)

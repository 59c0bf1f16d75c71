"""Which calls of a job's optimizers end a step.

A step is one round of the loop. Calls of one optimizer with no forward pass between them, as DeepSpeed makes for each
group of parameters, count as one. Of several optimizers the one that is called least often leads, as a GAN's generator.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

# An optimizer that comes round less often than this, in steps, is something that the loop does now and then.
_LONGEST_CYCLE = 16
# A job whose optimizer is called this often in a row does not use autograd, and each call is a step.
_LONGEST_RUN = 256


@dataclass
class _Calls:
    """One optimizer's. A run is its calls with no forward pass between them."""

    forward_passes: int = -1
    in_run: int = 0
    in_last_run: int = 1
    # The count of steps at its last run, and its runs since the leader's.
    last_run_at: int = 0
    runs_in_a_row: int = 0


class OptimizerCycle:
    def __init__(self, on_new_leader: Callable[[], object]) -> None:
        self._on_new_leader = on_new_leader
        self._calls: weakref.WeakKeyDictionary[object, _Calls] = weakref.WeakKeyDictionary()
        self._leader: Callable[[], object] = lambda: None
        self._leaders_calls = _Calls()
        # How many runs in a row of another optimizer leave the leader in its place.
        self._patience = 1
        self.steps = 0

    def ends_step(self, optimizer: object, forward_passes: int) -> bool:
        """For the end of each call. `forward_passes` changes with each one, and is 0 in a job that has had none."""
        is_leader = optimizer is self._leader()
        calls = self._leaders_calls if is_leader else self._calls.setdefault(optimizer, _Calls())
        is_new_run = forward_passes != calls.forward_passes or not forward_passes
        if is_new_run:
            calls.forward_passes = forward_passes
            calls.in_last_run = calls.in_run if 0 < calls.in_run < _LONGEST_RUN else 1
            calls.in_run = 0
            is_leader = is_leader or self._takes_lead(optimizer, calls)
        calls.in_run += 1
        is_last_call = calls.in_run == calls.in_last_run or calls.in_run > _LONGEST_RUN
        if not is_leader or not is_last_call:
            return False
        self.steps += 1
        calls.last_run_at = self.steps
        calls.runs_in_a_row = 0
        return True

    def _takes_lead(self, optimizer: object, calls: _Calls) -> bool:
        steps_between = self.steps - calls.last_run_at
        calls.last_run_at = self.steps
        calls.runs_in_a_row = 1 if steps_between else calls.runs_in_a_row + 1
        if self._leader() is None or calls.runs_in_a_row > self._patience:
            self._patience = 1
        elif 1 < steps_between <= _LONGEST_CYCLE:
            self._patience = 2 * steps_between
            self._on_new_leader()
        else:
            return False
        self._leader = weakref.ref(optimizer)
        self._leaders_calls = calls
        return True

"""Lets a fleetprof agent trace this process.

    import fleetprof
    fleetprof.attach()

Nothing that a job calls raises into the training loop or makes it wait for the agent. `open` is for afterwards: it
gives SQL over a profile.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import _install
from ._patching.guard import guarded

if TYPE_CHECKING:
    from ._sql.profile import Profile
    from ._tfprof.profile_context import ProfileContext
    from ._tfprof.profiler import Profiler
else:

    def __getattr__(name: str) -> object:
        """tfprof's classes load on first use, since every process under `fleetprof run` imports this package."""
        if name not in ("ProfileContext", "Profiler"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._tfprof import profile_context

        return getattr(profile_context, name)


# `open` is left out, so that a star import does not hide the built-in.
__all__ = ["ProfileContext", "Profiler", "attach", "step"]


@guarded
def attach(state_dir: str | os.PathLike[str] | None = None) -> None:
    """Make this process a worker of its host's agent, now or whenever that agent starts.

    Call it before creating a `tf.distribute.Server`, so that the process is known by its task. It may come before or
    after the import of PyTorch, TensorFlow or JAX, and a second call does nothing. `state_dir` is the agent's
    `--state-dir`; it defaults to `FLEETPROF_STATE_DIR`, and then to the agent's own default.
    """
    _install.attach(state_dir)


@guarded
def step(number: int | None = None) -> None:
    """Mark the start of a training step. From the first call on, only these marks divide steps.

    `number` is the job's own step number, by which workers' steps are then matched.
    """
    _install.mark_step(number)


def open(profile: str | os.PathLike[str]) -> Profile:
    """Open a session folder, or traces as `fleetprof merge` takes them, for SQL. It needs the `duckdb` package.

    `.sql(query)` gives a DuckDB relation over the views `workers`, `devices`, `events`, `steps`, `collectives` and
    `counters`. `.caveats` says what the profile lacks.
    """
    from ._sql.profile import Profile

    return Profile(profile)

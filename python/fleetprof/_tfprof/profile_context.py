"""tfprof's `ProfileContext`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import random
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._install import attach
from .._patching.guard import guarded, log
from .._patching.intercept import Call, wrap
from .._tensorflow.fetches import fetch_names
from .._tensorflow.session import RunArguments, Trace
from .profiler import Options, Profiler

_VIEWS = ("graph", "scope", "op", "code")
# With no trace_steps: after the warm-up, each new set of fetches and a sample of the other calls, up to a limit.
_WARM_UP_STEPS = 10
_SAMPLED_SHARE = 0.05
_MAX_SAMPLED_STEPS = 100
_DEFAULT_DUMP_STEP = 100
# Traced calls that may wait for the disk. Any more are left out, with a warning.
_MAX_WAITING = 64


@dataclass
class _Step:
    number: int
    run: RunArguments
    trace: Trace | None


class ProfileContext:
    """Traces `Session.run` calls inside a `with` block, and writes `profile_<step>` files that tfprof opens too.

    As in tfprof, every call is a step, and they count from 0. `trace_steps` defaults to a sample. `dump_steps` defaults
    to step 100 and the end of the block. Files and automatic profiles are made on a side thread, which the end of the
    block waits for. The process also attaches to its host's agent, if there is one.

    Only a mistake in its use raises. A folder that cannot be written, for one, gives a warning.
    """

    _is_one_open = False

    def __init__(
        self,
        profile_dir: str | os.PathLike[str],
        trace_steps: Iterable[int] | None = None,
        dump_steps: Iterable[int] | None = None,
        enabled: bool = True,
        debug: bool = False,
    ) -> None:
        if enabled and not profile_dir:
            raise ValueError("ProfileContext needs a profile_dir")
        self._dir = Path(profile_dir or ".").absolute()
        self._enabled, self._debug = enabled, debug
        self._samples, self._dumps_at_exit = trace_steps is None, dump_steps is None
        self._trace_steps = set(() if trace_steps is None else trace_steps)
        self._dump_steps = {_DEFAULT_DUMP_STEP} if dump_steps is None else set(dump_steps)
        self._automatic: list[tuple[str, Options, set[int]]] = []
        self._answers: dict[str, dict[int, Any]] = {view: {} for view in _VIEWS}
        self._trace_next = self._dump_next = self._failed = False
        self._steps = itertools.count()
        self._last_step, self._last_traced, self._last_dumped, self._traced = -1, -1, -1, 0
        self._random = random.Random(0)
        self._seen_fetches: set[frozenset[str]] = set()
        self._room = threading.Semaphore(_MAX_WAITING)
        self._profiler: Profiler | None = None
        self._restore: Callable[[], None] | None = None
        self._process = os.getpid()

    @property
    def profiler(self) -> Profiler | None:
        """None before the block, or if not enabled."""
        return self._profiler

    def trace_next_step(self) -> None:
        self._trace_next = True

    def dump_next_step(self) -> None:
        self._dump_next = True

    def add_auto_profiling(self, cmd: str, options: Options, profile_steps: Iterable[int]) -> None:
        """Trace each of these steps, and after it show the view `cmd`: graph, scope, op or code."""
        if cmd not in _VIEWS:
            raise ValueError(f"cmd is {cmd!r}, and must be one of {', '.join(_VIEWS)}")
        steps = set(profile_steps)
        self._automatic.append((cmd, dict(options), steps))
        self._trace_steps |= steps

    def get_profiles(self, cmd: str) -> dict[int, Any]:
        """The messages that automatic profiling has made for the view `cmd`, by step."""
        if cmd not in _VIEWS:
            raise ValueError(f"cmd is {cmd!r}, and must be one of {', '.join(_VIEWS)}")
        self._wait()
        return self._answers[cmd]

    def __enter__(self) -> ProfileContext:
        if not self._enabled:
            return self
        if ProfileContext._is_one_open:
            raise RuntimeError("a ProfileContext is open already")
        self._open()
        return self

    @guarded
    def _open(self) -> None:
        from tensorflow.python.client.session import BaseSession

        folder = self._dir / f".fleetprof-{uuid.uuid4().hex}"
        self._profiler = Profiler(folder)
        self._process = os.getpid()
        # The agent's hook goes on first, so that taking ours off leaves it in place.
        guarded(attach)(None)
        self._restore = wrap(BaseSession, "run", before=self._before_run, after=self._after_run)
        ProfileContext._is_one_open = True
        folder.mkdir(mode=0o700, parents=True)

    @guarded
    def __exit__(self, *_: object) -> None:
        if self._restore is None or self._profiler is None:
            return
        ProfileContext._is_one_open = False
        self._restore()
        self._restore = None
        if self._dumps_at_exit and self._last_traced > self._last_dumped:
            self._dump(self._last_step)
        self._wait()
        if self._failed:
            log.warning("fleetprof: the traces are kept. Try `fleetprof merge %s --out DIR`", self._profiler._traces)
        else:
            # The views still work after the block, so their files move out of the user's folder until we exit.
            with contextlib.suppress(OSError):
                self._scratch = tempfile.TemporaryDirectory(prefix="fleetprof-")
                self._profiler._move_to(Path(shutil.move(self._profiler._folder, self._scratch.name)))

    def _before_run(self, call: Call) -> None:
        run = RunArguments.of(call)
        if run is None or self._restore is None or os.getpid() != self._process:
            return
        step = self._last_step = next(self._steps)
        wanted, self._trace_next = self._trace_next or step in self._trace_steps, False
        if self._samples and step > _WARM_UP_STEPS and self._traced < _MAX_SAMPLED_STEPS:
            names = frozenset(fetch_names(run.fetches))
            wanted = wanted or names not in self._seen_fetches or self._random.random() < _SAMPLED_SHARE
            self._seen_fetches.add(names)
        call.state = _Step(step, run, run.trace(call) if wanted else None)

    def _after_run(self, call: Call) -> None:
        begun: _Step | None = call.state
        if begun is None or not call.returned:
            return
        step = begun.number
        graph = begun.run.session.graph
        if begun.trace is not None:
            names = frozenset(fetch_names(begun.run.fetches))
            self._keep(step, graph, names, *begun.trace.finish(begun.run.feed_dict))
        dump, self._dump_next = self._dump_next or step in self._dump_steps, False
        if dump:
            # With no traced step, the profile still has the graph's shapes and parameters.
            self._submit("read the graph", lambda profiler: profiler._add_graph(graph, frozenset(), b"", {}))
            self._dump(step)
        for view, options, steps in self._automatic:
            if step in steps:
                self._submit(f"show the {view} view", functools.partial(self._answer, view, options, step))

    def _keep(self, step: int, graph: Any, names: frozenset[str], trace: bytes, fed: dict[Any, Any]) -> None:
        if not self._room.acquire(blocking=False):
            log.warning("fleetprof: step %d is left out, because earlier ones still wait for the disk", step)
            return
        self._last_traced, self._traced = step, self._traced + 1

        def add(profiler: Profiler) -> None:
            try:
                profiler._add_graph(graph, names, trace, fed)
                profiler._add_step(step, trace)
            finally:
                self._room.release()

        self._submit(f"save step {step}", add)

    def _answer(self, view: str, options: Options, step: int, profiler: Profiler) -> None:
        self._answers[view][step] = profiler._view(view, options)

    def _dump(self, step: int) -> None:
        self._last_dumped = step
        self._submit(f"write profile_{step}", lambda profiler: profiler._dump(self._dir / f"profile_{step}"))

    def _submit(self, what: str, work: Callable[[Profiler], object]) -> None:
        profiler = self._profiler

        def attempt() -> None:
            try:
                assert profiler is not None
                work(profiler)
                if self._debug:
                    log.warning("fleetprof: did %s", what)
            except Exception as error:
                self._failed = True
                log.warning("fleetprof: could not %s: %s", what, error)

        if profiler is not None:
            profiler._later(attempt)

    def _wait(self) -> None:
        if self._profiler is not None:
            self._profiler._later(lambda: None).result()

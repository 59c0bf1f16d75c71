"""Traces an eager or `tf.function` TensorFlow job with TensorFlow's profiler, inside the process."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _markers, _slot
from ._imports import when_imported
from ._intercept import Call, wrap
from ._pulse import bracket
from ._server import ProfilerServer
from ._tracer import Busy, Claim, Encoder, Options, Tracer

if TYPE_CHECKING:
    from ._hook import HookSource

_LEVELS = ("host_tracer_level", "device_tracer_level", "python_tracer_level")


def install(hook_for: HookSource) -> None:
    when_imported("tensorflow.python.profiler.profiler_v2", lambda module: _patch(hook_for, module))


class _Level:
    """An integer that is no truth value. TensorFlow 2.22 takes a plain one for a bool, and then ignores it."""

    def __init__(self, level: int) -> None:
        self._level = level

    def __index__(self) -> int:
        return self._level


class TensorFlowTracer(Tracer):
    framework = "tensorflow"
    frame = "xspace"

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._new_session = module._pywrap_profiler.ProfilerSession
        self._running: tuple[Any, tempfile.TemporaryDirectory[str]] | None = None

    def honours(self, option: str) -> bool:
        return option in _LEVELS

    def start(self, options: Options) -> None:
        if self._module._profiler_lock.locked() or self._module._profiler is not None:
            raise Busy
        session, folder = self._new_session(), tempfile.TemporaryDirectory(prefix="fleetprof-")
        try:
            session.start(folder.name, {name: _Level(getattr(options, name)) for name in _LEVELS})
        except Exception as error:
            folder.cleanup()
            if isinstance(error, self._module.errors.AlreadyExistsError):
                raise Busy from error
            raise
        self._running = session, folder

    def stop(self) -> Encoder:
        assert self._running is not None
        (session, folder), self._running = self._running, None
        with folder:
            # The session's `stop` gives another format. Only its export gives the XSpace.
            session.export_to_tb()
            space = b"".join(path.read_bytes() for path in Path(folder.name).rglob("*.xplane.pb"))
        return lambda: space


def _patch(hook_for: HookSource, module: ModuleType) -> None:
    native = module._pywrap_profiler
    tracer = TensorFlowTracer(module)
    server = ProfilerServer(native, tracer)

    def runtime_is_up() -> None:
        context = sys.modules["tensorflow.python.eager.context"]
        eager = context.default_execution_mode == context.EAGER_MODE
        if eager and hook_for(Claim.TENSORFLOW_EAGER, tracer, dict) is not None:
            server.start()

    def watch_runtime(context: ModuleType) -> None:
        if context._context is not None and context._context._initialized:
            runtime_is_up()
            return

        def after_runtime_starts(call: Call) -> None:
            if call.returned:
                # Every eager op calls this, so it is watched only once.
                unwrap()
                runtime_is_up()

        unwrap = wrap(context.Context, "ensure_initialized", after=after_runtime_starts)

    def watch_markers(trace: ModuleType) -> None:
        _markers.watch(trace.Trace, tracer, lambda: hook_for(Claim.NONE, tracer, dict))

    wrap(native, "ProfilerSession", before=lambda call: _slot.give_way(tracer))
    when_imported("tensorflow.python.profiler.trace", watch_markers)
    when_imported("tensorflow.python.eager.context", watch_runtime)
    when_imported("tensorflow.python.eager.context", _watch_waits)


def _watch_waits(context: ModuleType) -> None:
    """Collectives run inside a `tf.function`, along with the step's own work."""
    bracket(context.Context, "call_function", computes=True)

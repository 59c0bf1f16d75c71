"""Traces an eager or `tf.function` TensorFlow job with TensorFlow's profiler, inside the process."""

from __future__ import annotations

import re
import sys
from types import ModuleType
from typing import Any

from .._capture import profiler_lock
from .._capture.tracer import Claim
from .._patching.guard import guarded
from .._patching.imports import when_imported
from .._patching.intercept import Call, wrap
from .._server.server import ProfilerServer
from .._steps.repeats import Function
from .._steps.timer import time_as_wait
from .._worker import gpu_uuid, identity, markers
from .._worker.attachment import hook_for
from .._worker.repeated_calls import RepeatedCalls
from .tracer import TensorFlowTracer


def install() -> None:
    when_imported("tensorflow.python.profiler.profiler_v2", _patch)


def _identity(context: Any) -> dict[str, Any]:
    return {**identity.of_framework("tensorflow", "tensorflow"), "devices": _devices(context) or []}


@guarded
def _devices(context: Any) -> list[dict[str, Any]]:
    devices = []
    all_gpus = context.list_physical_devices("GPU")
    for index, device in enumerate(context.get_visible_devices("GPU")):
        details = context.get_device_details(device)
        capability = ".".join(map(str, details.get("compute_capability") or ())) or None
        model = details.get("device_name")
        uuid = gpu_uuid.of(all_gpus.index(device))
        devices.append({"kind": "gpu", "index": index, "model": model, "uuid": uuid, "compute_capability": capability})
    return devices


def _patch(module: ModuleType) -> None:
    native = module._pywrap_profiler
    tracer = TensorFlowTracer(module)
    server = ProfilerServer(native, tracer)

    def runtime_is_up() -> None:
        context = sys.modules["tensorflow.python.eager.context"]
        eager = context.default_execution_mode == context.EAGER_MODE
        if eager and hook_for(Claim.TENSORFLOW_EAGER, tracer, lambda: _identity(context._context)) is not None:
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
        markers.watch(trace.Trace, tracer)

    wrap(native, "ProfilerSession", before=lambda call: profiler_lock.yield_to_job(tracer))
    when_imported("tensorflow.python.profiler.trace", watch_markers)
    when_imported("tensorflow.python.eager.context", watch_runtime)
    when_imported("tensorflow.python.eager.context", _watch_waits)
    when_imported("tensorflow.python.eager.context", lambda context: _watch_calls(context, RepeatedCalls(tracer)))


def _watch_calls(context: ModuleType, calls: RepeatedCalls) -> None:
    def note_call(call: Call) -> None:
        name, inputs = call.args[1:3]
        calls.note(name, lambda: _function(name, inputs))

    wrap(context.Context, "call_function", before=note_call)


def _function(name: bytes, inputs: Any) -> Function:
    """A function's inputs include the variables that it uses. Its name is as `__inference_train_step_52`."""
    return Function(re.sub(r"^__inference_|_\d+$", "", name.decode(errors="replace")), len(inputs))


def _watch_waits(context: ModuleType) -> None:
    """Collectives run inside a `tf.function`, along with the step's own work."""
    time_as_wait(context.Context, "call_function", computes=True)

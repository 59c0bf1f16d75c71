"""Traces a JAX job with XLA's profiler, inside the process."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import ModuleType
from typing import Any

from .._capture import profiler_lock
from .._capture.tracer import Claim
from .._patching.guard import guarded
from .._patching.imports import when_imported
from .._patching.intercept import Call, wrap
from .._server.server import ProfilerServer
from .._steps import stalls
from .._steps.timer import Stall, time_as_wait
from .._worker import gpu_uuid, identity, job_name, markers
from .._worker.attachment import hook_for
from . import calls
from .tracer import JaxTracer

_STORE_ANSWER_MS = 5000


def install() -> None:
    when_imported("jax._src.profiler", _patch)
    when_imported("jax._src.api", lambda api: calls.watch(api, _tracer()))
    when_imported("jax._src.array", _watch_waits)
    when_imported("jax._src.compiler", _watch_compiler)


@functools.cache
def _tracer() -> JaxTracer:
    return JaxTracer(sys.modules["jax._src.profiler"])


def _watch_waits(module: ModuleType) -> None:
    """A jitted call returns at once. The job waits for its work and its collectives when it asks for a result."""
    time_as_wait(module.ArrayImpl, "_value", computes=True)
    time_as_wait(module.ArrayImpl, "block_until_ready", computes=True)
    time_as_wait(module.xc, "batched_block_until_ready", computes=True)


def _watch_compiler(module: ModuleType) -> None:
    """For the live watch. In a capture, XLA's profiler has ranges of its own for this."""
    stalls.mark(module, "compile_or_get_cached", Stall.COMPILING, "jax.compile")


def _rank(backend: Any) -> dict[str, Any]:
    processes = {device.process_index for device in backend.devices()}
    if len(processes) > 1:
        return {"rank": backend.process_index(), "world_size": len(processes)}
    state = sys.modules["jax._src.distributed"].global_state
    if state.client is not None:
        return {"rank": state.process_id, "world_size": state.num_processes}
    # Alone, each process is number 0, and its launcher may know better.
    return {"fallback_rank": backend.process_index()}


@guarded
def _devices(backend: Any) -> list[dict[str, Any]]:
    devices = enumerate(backend.local_devices())
    return [_describe(device, place) for place, device in devices if device.platform != "cpu"]


def _describe(device: Any, place: int) -> dict[str, Any]:
    index = place if device.local_hardware_id is None else device.local_hardware_id
    return {
        "kind": device.platform if device.platform in ("gpu", "tpu") else "other",
        "index": index,
        "model": device.device_kind,
        "uuid": gpu_uuid.of(index) if device.platform == "gpu" else None,
        "compute_capability": getattr(device, "compute_capability", None),
    }


def _agree_on_job_name(state: Any, identify: job_name.Identify) -> None:
    client = state.client
    proposal = job_name.address(state.coordinator_address)

    def first_proposal() -> str:
        # Only the first process may set the key.
        with contextlib.suppress(RuntimeError):
            client.key_value_set(job_name.STORE_KEY, proposal)
        return str(client.blocking_key_value_get(job_name.STORE_KEY, _STORE_ANSWER_MS))

    job_name.agree(proposal, first_proposal, identify)


def _patch(module: ModuleType) -> None:
    tracer = _tracer()
    server = ProfilerServer(module._profiler, tracer)
    bridge = sys.modules["jax._src.xla_bridge"]

    def backend_is_up(backend: Any) -> None:
        rank = _rank(backend)
        hook = hook_for(Claim.JAX_BACKEND, tracer, lambda: {**identity.of_framework("jax", "jax"), **rank})
        if hook is None:
            return
        # The backend that spans the hosts need not be the first, and a later one may know less.
        if rank.get("world_size", 0) > 1:
            hook.identify(rank)
        if devices := _devices(backend):
            hook.identify({"devices": devices})
        state = sys.modules["jax._src.distributed"].global_state
        if state.client is not None:
            _agree_on_job_name(state, hook.identify)
        server.start()

    def after_backend_starts(call: Call) -> None:
        if call.returned:
            backend_is_up(call.result)

    wrap(module._profiler, "ProfilerSession", before=lambda call: profiler_lock.yield_to_job(tracer))
    wrap(bridge, "_init_backend", after=after_backend_starts)
    markers.watch(module.StepTraceAnnotation, tracer)
    for backend in list(bridge._backends.values()):
        backend_is_up(backend)

"""Traces a JAX job with XLA's profiler, inside the process."""

from __future__ import annotations

import dataclasses
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _job_name, _markers, _slot
from ._imports import when_imported
from ._intercept import Call, wrap
from ._pulse import bracket
from ._server import ProfilerServer
from ._tracer import Busy, Claim, Encoder, Options, Tracer

if TYPE_CHECKING:
    from ._hook import HookSource


def install(hook_for: HookSource) -> None:
    when_imported("jax._src.profiler", lambda module: _patch(hook_for, module))
    when_imported("jax._src.array", _watch_waits)


def _watch_waits(module: ModuleType) -> None:
    """A jitted call returns at once. The job waits for its work and its collectives when it asks for a result."""
    bracket(module.ArrayImpl, "_value", computes=True)
    bracket(module.ArrayImpl, "block_until_ready", computes=True)
    bracket(module.xc, "batched_block_until_ready", computes=True)


class JaxTracer(Tracer):
    framework = "jax"
    frame = "xspace"

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._new_session = module._profiler.ProfilerSession
        self._session: Any = None

    def honours(self, option: str) -> bool:
        return hasattr(self._module.ProfileOptions, option)

    def start(self, options: Options) -> None:
        # This waits for backends that are still starting. A profiler that starts before one misses its devices.
        self._module.xla_bridge.backends_are_initialized()
        state = self._module._profile_state
        if state.lock.locked() or state.profile_session is not None:
            raise Busy
        settings = self._module.ProfileOptions()
        for name, value in {**dataclasses.asdict(options), "raise_error_on_start_failure": True}.items():
            if self.honours(name):
                setattr(settings, name, value)
        self._session = self._new_session(settings)

    def stop(self) -> Encoder:
        session, self._session = self._session, None
        space: bytes = session.stop()
        return lambda: space


def _identity(backend: Any) -> dict[str, Any]:
    processes = {device.process_index for device in backend.devices()}
    if len(processes) > 1:
        return {"rank": backend.process_index(), "world_size": len(processes)}
    state = sys.modules["jax._src.distributed"].global_state
    if state.client is not None:
        return {"rank": state.process_id, "world_size": state.num_processes}
    # Alone, each process is number 0, and its launcher may know better.
    return {"fallback_rank": backend.process_index()}


def _patch(hook_for: HookSource, module: ModuleType) -> None:
    tracer = JaxTracer(module)
    server = ProfilerServer(module._profiler, tracer)
    bridge = sys.modules["jax._src.xla_bridge"]

    def backend_is_up(backend: Any) -> None:
        identity = _identity(backend)
        hook = hook_for(Claim.JAX_BACKEND, tracer, lambda: identity)
        if hook is None:
            return
        # The backend that spans the hosts need not be the first, and a later one may know less.
        if identity.get("world_size", 0) > 1:
            hook.identify(identity)
        state = sys.modules["jax._src.distributed"].global_state
        if state.client is not None:
            _job_name.agree_through_jax(state, hook.identify)
        server.start()

    def after_backend_starts(call: Call) -> None:
        if call.returned:
            backend_is_up(call.result)

    wrap(module._profiler, "ProfilerSession", before=lambda call: _slot.give_way(tracer))
    wrap(bridge, "_init_backend", after=after_backend_starts)
    _markers.watch(module.StepTraceAnnotation, tracer, lambda: hook_for(Claim.NONE, tracer, dict))
    for backend in list(bridge._backends.values()):
        backend_is_up(backend)

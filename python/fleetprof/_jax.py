"""Traces a JAX job with XLA's profiler, inside the process."""

from __future__ import annotations

import dataclasses
import functools
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _markers, _slot
from ._guard import guarded
from ._imports import when_imported
from ._pulse import bracketed
from ._server import ProfilerServer
from ._tracer import Busy, Claim, Encoder, Options, Tracer

if TYPE_CHECKING:
    from ._hook import HookSource


def install(hook_for: HookSource) -> None:
    when_imported("jax._src.profiler", lambda module: _patch(hook_for, module))
    when_imported("jax._src.array", _watch_waits)


def _watch_waits(module: ModuleType) -> None:
    """A jitted call returns at once. The job waits for its work and its collectives when it asks for a result."""
    array, client = module.ArrayImpl, module.xc
    array._value = property(bracketed(array._value.fget, computes=True))
    array.block_until_ready = bracketed(array.block_until_ready, computes=True)
    client.batched_block_until_ready = bracketed(client.batched_block_until_ready, computes=True)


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


def _patch(hook_for: HookSource, module: ModuleType) -> None:
    tracer, server = JaxTracer(module), ProfilerServer(module._profiler)
    bridge = sys.modules["jax._src.xla_bridge"]
    new_session, init_backend = module._profiler.ProfilerSession, bridge._init_backend

    def session_for_job(*args: Any, **kwargs: Any) -> Any:
        _slot.give_way(tracer)
        return new_session(*args, **kwargs)

    @guarded
    def backend_is_up(backend: Any) -> None:
        # Alone, each process is number 0, and its launcher may know better.
        spans_processes = len(backend.devices()) > len(backend.local_devices())
        identity = {"rank" if spans_processes else "fallback_rank": backend.process_index()}
        if spans_processes:
            identity["world_size"] = len({device.process_index for device in backend.devices()})
        hook = hook_for(Claim.JAX_BACKEND, tracer, lambda: identity)
        if hook is not None:
            if spans_processes:
                # The backend that spans the hosts need not be the first.
                hook.link.identify(identity)
            server.start()

    @functools.wraps(init_backend)
    def init(*args: Any, **kwargs: Any) -> Any:
        backend = init_backend(*args, **kwargs)
        backend_is_up(backend)
        return backend

    module._profiler.ProfilerSession = session_for_job
    bridge._init_backend = init  # type: ignore[attr-defined]
    _markers.watch(module.StepTraceAnnotation, tracer, lambda: hook_for(Claim.NONE, tracer, dict))
    for backend in list(bridge._backends.values()):
        backend_is_up(backend)

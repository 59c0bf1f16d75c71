"""Drives XLA's profiler."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any

from .._capture.tracer import Busy, Encoder, Options, Payload, Tracer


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
        return lambda: Payload(space)

"""Drives XLA's profiler."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from types import ModuleType
from typing import Any

from .._capture.tracer import Busy, Encoder, Memory, Options, Payload, Tracer

# A device that has not caught up with the traced steps by then may hang.
_QUEUE_SECONDS = 10.0
_POLL_SECONDS = 0.005


class JaxTracer(Tracer):
    framework = "jax"
    frame = "xspace"

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._new_session = module._profiler.ProfilerSession
        self._session: Any = None
        self.is_running = False
        # While the profiler runs, one result of the latest call.
        self._latest_result: Any = None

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
        self.is_running = True

    def note_queued(self, results: list[Any]) -> None:
        """It keeps the smallest, which costs least memory and is least likely to be donated."""
        self._latest_result = min(results, key=lambda array: array.size, default=self._latest_result)

    def await_queued_work(self) -> None:
        deadline = time.monotonic() + _QUEUE_SECONDS
        result = self._latest_result
        while result is not None and time.monotonic() < deadline:
            # A result may be donated to a later call at any moment, and that call's then shows as much.
            with contextlib.suppress(RuntimeError):
                if result.is_deleted():
                    result = self._latest_result
                elif result.is_ready():
                    return
            time.sleep(_POLL_SECONDS)

    def device_memory(self) -> list[Memory]:
        backends = list(self._module.xla_bridge._backends.values())
        stats = [device.memory_stats() for backend in backends for device in backend.local_devices()]
        return [Memory(each["bytes_in_use"], each.get("peak_bytes_in_use", 0)) for each in stats if each]

    def stop(self) -> Encoder:
        session, self._session = self._session, None
        self.is_running = False
        self._latest_result = None
        space: bytes = session.stop()
        return lambda: Payload(space)

"""Drives TensorFlow's profiler."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from .._capture.tracer import Busy, Encoder, Memory, Options, Payload, Tracer

_LEVELS = ("host_tracer_level", "device_tracer_level", "python_tracer_level")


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

    def device_memory(self) -> list[Memory]:
        context = sys.modules["tensorflow.python.eager.context"]._context
        infos = [context.get_memory_info(device.name) for device in context.list_logical_devices("GPU")]
        return [Memory(info["current"], info["peak"]) for info in infos]

    def stop(self) -> Encoder:
        assert self._running is not None
        (session, folder), self._running = self._running, None
        with folder:
            # The session's `stop` gives another format. Only its export gives the XSpace.
            session.export_to_tb()
            space = b"".join(path.read_bytes() for path in Path(folder.name).rglob("*.xplane.pb"))
        return lambda: Payload(space)

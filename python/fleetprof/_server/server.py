"""A profiler server for clients that dial the job, when FLEETPROF_PROFILER_PORT asks for one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from .._capture.tracer import Tracer
from .._patching.guard import start_thread
from .._patching.intercept import Call, wrap
from .service import ProfilerService

_VARIABLE = "FLEETPROF_PROFILER_PORT"
# The frameworks' own servers take no address and bind every interface, so they serve only when that is asked for.
_EVERY_INTERFACE = ("0.0.0.0", "[::]")
_DEFAULT_HOST = "127.0.0.1"


class ProfilerServer:
    def __init__(self, native: Any, tracer: Tracer) -> None:
        """`native` is the extension module behind the framework's API, whose own record of a server stays empty."""
        self._start_native: Callable[[int], object] = native.start_server
        self._tracer = tracer
        self._lock = threading.Lock()
        self._ours: dict[int, object] = {}
        self._theirs: set[int] = set()
        if os.environ.get(_VARIABLE):
            wrap(native, "start_server", before=self._give_way)

    def start(self) -> None:
        if os.environ.get(_VARIABLE):
            start_thread(self._start_profiler_server)

    def _start_profiler_server(self) -> None:
        setting = os.environ[_VARIABLE]
        host, _, first_port = setting.rpartition(":")
        if not first_port.strip().isdecimal():
            raise ValueError(f"{_VARIABLE} is {setting!r}, and must be PORT or ADDRESS:PORT")
        port = int(first_port) + int(os.environ.get("LOCAL_RANK") or 0)
        if not 0 < port < 65536:
            raise ValueError(f"{_VARIABLE} plus LOCAL_RANK is {port}, which is no port")
        with self._lock:
            if port in self._ours or port in self._theirs:
                return
            if host in _EVERY_INTERFACE:
                self._ours[port] = self._start_native(port)
            else:
                self._ours[port] = ProfilerService(self._tracer, f"{host or _DEFAULT_HOST}:{port}")

    def _give_way(self, call: Call) -> None:
        """A job that asks for our port gets it. JAX's server ends with its last reference, and TensorFlow's shares."""
        port = call.args[0] if call.args else call.kwargs["port"]
        with self._lock:
            self._theirs.add(port)
            server = self._ours.pop(port, None)
        if isinstance(server, ProfilerService):
            server.stop()

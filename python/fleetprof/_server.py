"""The framework's own profiler server, for clients that dial the job, when FLEETPROF_PROFILER_PORT asks for it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from ._guard import guarded


class ProfilerServer:
    def __init__(self, native: Any) -> None:
        """`native` is the extension module behind the framework's API, whose own record of a server stays empty."""
        self._start: Callable[[int], object] = native.start_server
        self._lock = threading.Lock()
        self._ours: dict[int, object] = {}
        self._theirs: set[int] = set()
        if os.environ.get("FLEETPROF_PROFILER_PORT"):
            native.start_server = self._start_for_job

    def start(self) -> None:
        if os.environ.get("FLEETPROF_PROFILER_PORT"):
            threading.Thread(target=self._start_profiler_server, name="fleetprof", daemon=True).start()

    @guarded
    def _start_profiler_server(self) -> None:
        port = int(os.environ["FLEETPROF_PROFILER_PORT"]) + int(os.environ.get("LOCAL_RANK") or 0)
        if not 0 < port < 65536:
            raise ValueError(f"FLEETPROF_PROFILER_PORT plus LOCAL_RANK is {port}, which is no port")
        with self._lock:
            if port not in self._ours and port not in self._theirs:
                self._ours[port] = self._start(port)

    def _start_for_job(self, port: int) -> object:
        """A job that asks for our port gets our server."""
        with self._lock:
            self._theirs.add(port)
            return self._ours.pop(port) if port in self._ours else self._start(port)

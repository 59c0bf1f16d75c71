"""`tensorflow.ProfilerService` on one address, with the two calls that the frameworks' clients make for a trace.

The field numbers are those of proto/tensorflow/profiler.proto.
"""

from __future__ import annotations

import atexit
import os
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from . import _slot
from ._guard import guarded, start_thread
from ._tracer import Busy, Options, Tracer
from ._wire import Message, bytes_field

_MAX_CALLS = 8
_STOP_SECONDS = 3.0
_RESPONSE_XSPACE = 8
_TERMINATE_SESSION_ID = 1


class _Request:
    """A `ProfileRequest`."""

    def __init__(self, encoded: bytes) -> None:
        request = Message(encoded)
        options = request.message(4)
        self.seconds = (options.integer(9) or request.integer(1)) / 1000
        self.session_id = request.text(6)
        self.emits_xspace = bool(request.integer(9))
        host = request.text(7).replace(":", "_") or os.uname().nodename
        self.path = Path(request.text(5), self.session_id, f"{host}.xplane.pb")
        # Options with no version are from a client that sets none.
        self.options = Options()
        if options.integer(5):
            self.options = Options(
                include_dataset_ops=bool(options.integer(1)),
                host_tracer_level=options.integer(2),
                device_tracer_level=options.integer(3),
                python_tracer_level=options.integer(4),
                enable_hlo_proto=bool(options.integer(7)),
            )
        self.ended = threading.Event()


class _DaemonThreads:
    """Python waits at exit for the threads of a ThreadPoolExecutor, so a long trace would hold the job."""

    def submit(self, work: Any, *args: object) -> Future[object]:
        future: Future[object] = Future()
        start_thread(lambda: future.set_result(work(*args)))
        return future


class ProfilerService:
    def __init__(self, tracer: Tracer, address: str) -> None:
        try:
            import grpc
        except ImportError as error:
            raise RuntimeError(
                f"a profiler server on {address} needs the grpcio package. Install it, or open the port to the "
                "network with FLEETPROF_PROFILER_PORT=0.0.0.0:PORT"
            ) from error
        self._tracer = tracer
        self._status = grpc.StatusCode
        self._process = os.getpid()
        self._request: _Request | None = None
        self._tracing = threading.Lock()
        methods = {
            "Profile": grpc.unary_unary_rpc_method_handler(self._profile),
            "Terminate": grpc.unary_unary_rpc_method_handler(self._terminate),
        }
        service = grpc.method_handlers_generic_handler("tensorflow.ProfilerService", methods)
        self._server = grpc.server(_DaemonThreads(), [service], maximum_concurrent_rpcs=_MAX_CALLS)
        self._server.add_insecure_port(address)
        self._server.start()
        atexit.register(self.stop)

    @guarded
    def stop(self) -> None:
        if os.getpid() == self._process:
            self._server.stop(None).wait(_STOP_SECONDS)
            # That ends a trace under way, whose profiler must not outlive Python.
            if self._tracing.acquire(timeout=_STOP_SECONDS):
                self._tracing.release()

    def _profile(self, encoded: bytes, context: Any) -> bytes:
        request = _Request(encoded)
        if not context.add_callback(request.ended.set):
            return b""
        try:
            space = self._trace(request)
        except Busy:
            context.abort(self._status.UNAVAILABLE, "Another profiling session is active.")
        if request.emits_xspace:
            return bytes_field(_RESPONSE_XSPACE, space)
        request.path.parent.mkdir(parents=True, exist_ok=True)
        request.path.write_bytes(space)
        return b""

    def _trace(self, request: _Request) -> bytes:
        turn = _slot.take(self._tracer, request.options, request.ended.set)
        if turn is None:
            raise Busy
        with self._tracing:
            self._request = request
            try:
                request.ended.wait(min(request.seconds, threading.TIMEOUT_MAX))
            finally:
                turn.stop()
        return turn.encode()

    def _terminate(self, encoded: bytes, context: Any) -> bytes:
        request = self._request
        if request is not None and request.session_id == Message(encoded).text(_TERMINATE_SESSION_ID):
            request.ended.set()
        return b""

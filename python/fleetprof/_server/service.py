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

from .._capture import profiler_lock
from .._capture.tracer import Busy, Options, Tracer
from .._patching.guard import guarded, start_thread
from .wire import Message, bytes_field

_MAX_CALLS = 8
_STOP_SECONDS = 3.0
_RESPONSE_XSPACE = 8
_TERMINATE_SESSION_ID = 1


class _RequestField:
    DURATION_MS = 1
    OPTIONS = 4
    REPOSITORY_ROOT = 5
    SESSION_ID = 6
    HOST_NAME = 7
    EMIT_XSPACE = 9


class _OptionsField:
    INCLUDE_DATASET_OPS = 1
    HOST_TRACER_LEVEL = 2
    DEVICE_TRACER_LEVEL = 3
    PYTHON_TRACER_LEVEL = 4
    VERSION = 5
    ENABLE_HLO_PROTO = 7
    DURATION_MS = 9


class _Request:
    """A `ProfileRequest`."""

    def __init__(self, encoded: bytes) -> None:
        request = Message(encoded)
        options = request.message(_RequestField.OPTIONS)
        self.seconds = (options.integer(_OptionsField.DURATION_MS) or request.integer(_RequestField.DURATION_MS)) / 1000
        self.session_id = request.text(_RequestField.SESSION_ID)
        self.emits_xspace = bool(request.integer(_RequestField.EMIT_XSPACE))
        host = request.text(_RequestField.HOST_NAME).replace(":", "_") or os.uname().nodename
        self.path = Path(request.text(_RequestField.REPOSITORY_ROOT), self.session_id, f"{host}.xplane.pb")
        # Options with no version are from a client that sets none.
        self.options = Options()
        if options.integer(_OptionsField.VERSION):
            self.options = Options(
                include_dataset_ops=bool(options.integer(_OptionsField.INCLUDE_DATASET_OPS)),
                host_tracer_level=options.integer(_OptionsField.HOST_TRACER_LEVEL),
                device_tracer_level=options.integer(_OptionsField.DEVICE_TRACER_LEVEL),
                python_tracer_level=options.integer(_OptionsField.PYTHON_TRACER_LEVEL),
                enable_hlo_proto=bool(options.integer(_OptionsField.ENABLE_HLO_PROTO)),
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
        profiler = profiler_lock.start(self._tracer, request.options, request.ended.set)
        if profiler is None:
            raise Busy
        with self._tracing:
            self._request = request
            try:
                request.ended.wait(min(request.seconds, threading.TIMEOUT_MAX))
            finally:
                profiler.stop()
        return profiler.encode().trace

    def _terminate(self, encoded: bytes, context: Any) -> bytes:
        request = self._request
        if request is not None and request.session_id == Message(encoded).text(_TERMINATE_SESSION_ID):
            request.ended.set()
        return b""

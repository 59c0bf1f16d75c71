"""Drives PyTorch's profiler."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._agent.link import Header
from .._agent.notes import Note
from .._capture.tracer import Busy, Encoder, Memory, Options, Tracer
from .._steps.timer import timer
from . import devices, dynamo, graphs, kineto
from .code_trace import CodeTrace
from .cupti import Cupti
from .groups import GroupWatch
from .module_probe import base_class, probe

# The oldest version whose profiler of all threads has been tried.
_ALL_THREADS_SINCE = (2, 15)
_MODULE_CALL_SECONDS = 0.05
# A side thread waits at most this long for a graph's recording to end, before it stops the profiler.
_RECORDING_SECONDS = 60.0
_POLL_SECONDS = 0.01


def _is_in_backward() -> bool:
    """The engine puts back a thread's earlier profiler when it returns, which undoes a start or a stop."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def _ask_at_module_call(thread: threading.Thread, callback: Callable[[], object]) -> None:
    """Hook PyTorch's modules for a moment, unless the job uses torch.compile, which would compile again."""
    modules = sys.modules.get("torch.nn.modules.module")
    if modules is None or dynamo.has_compiled():
        return

    def before_forward(*_: object) -> None:
        if threading.current_thread() is thread:
            callback()

    with modules.register_module_forward_pre_hook(dynamo.untraced_hook(before_forward)):
        time.sleep(_MODULE_CALL_SECONDS)


def _await_end_of_recording() -> None:
    """Stopping the profiler makes CUDA calls, which would spoil the graph even from another thread."""
    deadline = time.monotonic() + _RECORDING_SECONDS
    while graphs.recorded_optimizers is not None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


class TorchTracer(Tracer):
    framework = "torch"
    frame = "kineto"
    # Kineto wants its first start on the thread that loaded it, and older versions trace no other.
    starts_between_steps = True

    def __init__(self) -> None:
        self.job_is_profiling = False
        self._profile: Any = None
        self._caller: int | None = None
        self._paused = False
        self._groups = GroupWatch()
        self._code = CodeTrace()
        self._times_modules = True
        self.cupti = Cupti()
        self._caveats: list[Note] = []
        # The indices of the devices that the job trains on.
        self._devices: list[int] = []

    def is_calling(self) -> bool:
        """Whether a call into the profiler on this thread is ours."""
        return self._caller == threading.get_ident()

    def honours(self, option: str) -> bool:
        return option.endswith("_tracer_level")

    def is_ready(self) -> bool:
        return not self.cupti.is_detaching() and not graphs.is_recording()

    def device_memory(self) -> list[Memory]:
        return [devices.memory(index) for index in self._devices]

    def module_calls(self) -> int:
        """How many the capture under way has timed."""
        return self._code.module_calls()

    def start(self, options: Options) -> None:
        import torch

        # Not torch.profiler.profile, which wraps this class and spends over a second importing the compiler.
        profiler = torch.autograd.profiler
        if self.job_is_profiling or getattr(profiler, "_is_profiler_enabled", False):
            raise Busy
        settings: dict[str, Any] = {
            "use_kineto": True,
            "record_shapes": options.host_tracer_level >= 2,
            "profile_memory": options.host_tracer_level >= 3,
            "with_stack": options.python_tracer_level >= 1,
        }
        self._caveats = []
        device_type = devices.type_in_use() if options.device_tracer_level else None
        if device_type == "cuda" and not self.cupti.may_attach():
            self._caveats.append(Note("cupti_cannot_attach"))
        elif device_type:
            settings["use_device"] = device_type
        # A profiler of all threads can be stopped from any, so a job that hangs still hands over its trace. It records
        # no allocations, though.
        everywhere = torch.__version__ >= _ALL_THREADS_SINCE and not settings["profile_memory"]
        if not everywhere and _is_in_backward():
            raise RuntimeError("the optimizer steps inside backward. Call fleetprof.step() at the top of the loop")
        if torch.__version__ >= _ALL_THREADS_SINCE:
            # With trace_only there is a third as much to free, and freeing holds the GIL.
            settings["experimental_config"] = torch._C._profiler._ExperimentalConfig(
                profile_all_threads=everywhere, trace_only=not settings["with_stack"]
            )
        profile = profiler.profile(**settings)
        with self._calling():
            profile.__enter__()
        self._profile = profile
        self._paused = False
        self.bound_to = None if everywhere else threading.current_thread()
        if settings.get("use_device") == "cuda":
            self.cupti.note_start()
        self._devices = devices.with_memory() or []
        self._groups.start()
        probe.disarm(base_class())
        self._code = CodeTrace()
        self._code.start(self._times_modules, timer.previous_ns)

    def leave_modules_alone(self) -> None:
        """For the rest of the job, which would otherwise compile again at each capture."""
        self._times_modules = False
        self._code.leave_modules_alone()
        probe.forbid()

    def pause(self, wait_for_device: bool) -> None:
        if self._paused or not self.can_stop_here():
            return
        if (self.bound_to is not None and _is_in_backward()) or graphs.is_recording():
            return
        self._paused = True
        self._code.stop()
        try:
            # Kernels that the last step queued would be lost if they ran after the end of the trace.
            if wait_for_device and self._profile.use_device:
                getattr(sys.modules["torch"], self._profile.use_device).synchronize()
        finally:
            self._stop_collection()

    def stop(self) -> Encoder:
        self._code.stop()
        try:
            if self._profile.kineto_results is None:
                _await_end_of_recording()
                self._disable()
            header = {"deviceProperties": devices.kineto_properties() or []}
            result = self._profile.kineto_results
            return functools.partial(kineto.encode, result, header, self._groups.seen(), self._code, self._caveats)
        finally:
            self._groups.stop()
            self._code = CodeTrace()
            self._profile = None
            self.bound_to = None

    def ask_bound_thread(self, callback: Callable[[], object]) -> None:
        thread = self.bound_to
        if thread is None or thread is threading.main_thread():
            super().ask_bound_thread(callback)
        else:
            _ask_at_module_call(thread, callback)

    def trace_of_steps(self, steps: list[Header]) -> bytes:
        return kineto.of_steps(steps)

    def silence_in_child(self) -> None:
        # A data loader's worker would record for the rest of its life. Stopping takes locks that it may never get.
        sys.modules["torch"].autograd._enable_record_function(False)
        if self._profile is not None and self._profile.with_stack:
            sys.setprofile(None)
        self._code.stop()
        self._groups.stop()

    def _stop_collection(self) -> None:
        # This thread has answered, so a side thread must now wait for the stop, however long a large trace makes it.
        self.bound_to = None
        if hasattr(self._profile, "_stop_collection"):
            self._profile._stop_collection()
        else:
            self._disable()

    def _disable(self) -> None:
        """Not `__exit__`, which waits for a device that may hang, and in torch 2.4 builds an object for each event."""
        profiler = sys.modules["torch.autograd.profiler"]
        with self._calling():
            self._profile.kineto_results = profiler._disable_profiler()
        profiler._run_on_profiler_stop()
        self._caveats += self.cupti.note_stop()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._caller = threading.get_ident()
        try:
            yield
        finally:
            self._caller = None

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
from .._capture.tracer import Busy, Encoder, Options, Tracer
from .._steps.timer import timer
from . import devices, dynamo, kineto
from .code_trace import CodeTrace
from .groups import GroupWatch

# The oldest version whose profiler of all threads has been tried.
_ALL_THREADS_SINCE = (2, 15)
_MODULE_CALL_SECONDS = 0.05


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

    def is_calling(self) -> bool:
        """Whether a call into the profiler on this thread is ours."""
        return self._caller == threading.get_ident()

    def honours(self, option: str) -> bool:
        return option.endswith("_tracer_level")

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
        if options.device_tracer_level and (device_type := devices.type_in_use()):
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
        self._groups.start()
        self._code = CodeTrace()
        self._code.start(self._times_modules, timer.previous_ns)

    def leave_modules_alone(self) -> None:
        """For the rest of the job, which would otherwise compile again at each capture."""
        self._times_modules = False
        self._code.leave_modules_alone()

    def pause(self, wait_for_device: bool) -> None:
        if self._paused or not self.can_stop_here():
            return
        if self.bound_to is not None and _is_in_backward():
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
                self._disable()
            header = {"deviceProperties": devices.kineto_properties() or []}
            return functools.partial(
                kineto.encode, self._profile.kineto_results, header, self._groups.seen(), self._code
            )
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

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._caller = threading.get_ident()
        try:
            yield
        finally:
            self._caller = None

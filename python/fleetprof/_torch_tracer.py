"""Drives PyTorch's profiler."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from . import _kineto
from ._tracer import Busy, Encoder, Options, Tracer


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
        # The only thread that may stop the profiler, if just one may.
        self._bound_to: int | None = None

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
        for device in ("cuda", "xpu") if options.device_tracer_level else ():
            if hasattr(torch, device) and getattr(torch, device).is_initialized():
                settings["use_device"] = device
        self._bound_to, self._paused = threading.get_ident(), False
        if hasattr(profiler.profile, "_stop_collection"):
            # A profiler of all threads can be stopped from any, so a job that hangs still hands over its trace. It
            # records no allocations, though.
            everywhere = not settings["profile_memory"]
            # With trace_only there is a third as much to free, and freeing holds the GIL.
            settings["experimental_config"] = torch._C._profiler._ExperimentalConfig(
                profile_all_threads=everywhere, trace_only=not settings["with_stack"]
            )
            self._bound_to = None if everywhere else self._bound_to
        profile = profiler.profile(**settings)
        with self._calling():
            profile.__enter__()
        self._profile = profile

    def pause(self) -> None:
        if self._paused or not self.can_stop_here():
            return
        self._paused = True
        if hasattr(self._profile, "_stop_collection"):
            # Kernels that the last step queued would be lost if they ran after the end of the trace.
            if self._profile.use_device:
                getattr(sys.modules["torch"], self._profile.use_device).synchronize()
            self._profile._stop_collection()
        else:
            self._exit()
        self._bound_to = None

    def can_stop_here(self) -> bool:
        return self._bound_to in (None, threading.get_ident())

    def stop(self) -> Encoder:
        try:
            if self._profile.kineto_results is None:
                # PyTorch would wait for the device first, which never returns in a job that hangs.
                self._profile.use_device = None
                self._exit()
            return functools.partial(_kineto.encode, self._profile.kineto_results)
        finally:
            self._profile = None

    def silence_in_child(self) -> None:
        # A data loader's worker would record for the rest of its life. Stopping takes locks that it may never get.
        sys.modules["torch"].autograd._enable_record_function(False)
        if self._profile is not None and self._profile.with_stack:
            sys.setprofile(None)

    def _exit(self) -> None:
        with self._calling():
            self._profile.__exit__(None, None, None)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._caller = threading.get_ident()
        try:
            yield
        finally:
            self._caller = None

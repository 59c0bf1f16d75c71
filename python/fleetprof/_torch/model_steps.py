"""Finds the steps of a PyTorch job that has no optimizer, as in inference: each call of its model or graph is one.

At first it sees every module. Once steps run, it sees only the classes of the models that the job has called, and
their layers run as they would alone.
"""

from __future__ import annotations

from typing import Any

from .._capture.tracer import Claim, Tracer
from .._steps.repeats import Function
from .._worker.attachment import hook_for
from .._worker.hook import Hook
from .._worker.repeated_calls import RepeatedCalls
from . import identity, peers
from .module_probe import base_class, compiled_class, probe

# Every module is seen for this many steps, in which the job may still be setting up, unless a capture begins first.
_SEARCHED_STEPS = 20
# A process that calls this many modules with no step, as a loader of images may, has shown all that it has.
_SEARCHED_CALLS = 100_000


class ModelSteps:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._repeated = RepeatedCalls(tracer, self._attach)
        self._is_watching = False
        self._calls = 0

    def start(self) -> None:
        self._is_watching = True
        probe.arm(base_class(), self._on_module)

    def watch_compiled_modules(self) -> None:
        if self._is_watching:
            probe.arm(compiled_class(), self._on_module)

    def stop(self) -> None:
        """The job has a better source of steps."""
        if self._is_watching:
            self._is_watching = False
            probe.disarm_all()

    def on_replay(self, graph: object) -> None:
        if self._is_watching and not probe.depth.is_inside:
            self._repeated.note(id(graph), lambda: Function("the CUDA graph", 0))

    def _on_module(self, module: Any) -> None:
        self._repeated.note(id(module), lambda: self._meet(module))
        self._calls += 1
        if self._repeated.steps == _SEARCHED_STEPS or self._calls == _SEARCHED_CALLS:
            probe.disarm(base_class())

    def _meet(self, module: Any) -> Function | None:
        """None for a module with no weights, such as a loss or a transform of the input."""
        weight = sum(1 for _ in module.parameters())
        if not weight:
            return None
        probe.arm(type(module), self._on_module)
        return Function(type(getattr(module, "_orig_mod", module)).__name__, weight)

    def _attach(self) -> Hook | None:
        hook = hook_for(Claim.TORCH_MODEL, self._tracer, identity.of_job)
        if hook is not None:
            peers.follow_process_group(hook)
        return hook

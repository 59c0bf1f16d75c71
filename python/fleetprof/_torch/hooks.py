"""Hooks PyTorch as it is imported, and notices when the job uses the profiler itself."""

from __future__ import annotations

from types import ModuleType

from .._capture import profiler_lock
from .._capture.tracer import Claim
from .._patching.imports import when_imported
from .._patching.intercept import Call, wrap
from .._steps import overdue, stalls
from .._steps.timer import Stall
from .._worker.attachment import hook_for
from .._worker.hook import Hook
from . import checkpoints, dynamo, evaluation, flight_recorder, graphs, groups, identity, peers
from .model_steps import ModelSteps
from .optimizer_steps import OptimizerSteps
from .tracer import TorchTracer

tracer = TorchTracer()
model_steps = ModelSteps(tracer)
optimizer_steps = OptimizerSteps(tracer, on_optimizer=model_steps.stop)


def install() -> None:
    when_imported("torch._dynamo", dynamo.hide)
    when_imported("torch", _watch_steps)
    when_imported("torch", flight_recorder.turn_on)
    when_imported("torch._dynamo", _watch_compiler)
    when_imported("torch", checkpoints.watch_save)
    when_imported(checkpoints.DISTRIBUTED, checkpoints.watch_distributed_saves)
    when_imported(groups.C10D, groups.watch_creation)
    when_imported("torch.autograd.profiler", _watch_profiler)
    when_imported("torch.autograd.profiler_legacy", _watch_profiler)


def before_marked_step() -> None:
    """A job with no optimizer shows that it uses PyTorch only by marking a step while PyTorch is loaded."""
    model_steps.stop()
    hook_for(Claim.TORCH_IMPORTED, tracer, identity.of_job)


def before_training_step() -> Hook | None:
    """For a library that trains with PyTorch and has optimizers of its own."""
    model_steps.stop()
    hook = hook_for(Claim.TORCH_OPTIMIZER, tracer, identity.of_job)
    if hook is not None:
        peers.follow_process_group(hook)
    return hook


def _watch_steps(torch: ModuleType) -> None:
    model_steps.start()
    optimizer_steps.watch(torch)
    graphs.watch(torch.cuda.CUDAGraph, tracer.cupti.note_graphs, on_replay)
    overdue.work_gauges.append(lambda: evaluation.work_gauge(tracer))


def on_replay(graph: object, optimizers: graphs.Optimizers) -> None:
    optimizer_steps.on_replay(optimizers)
    model_steps.on_replay(graph)


def _watch_compiler(package: ModuleType) -> None:
    dynamo.watch_module_calls(package, tracer.leave_modules_alone)
    model_steps.watch_compiled_modules()
    stalls.mark(package.convert_frame, "_compile", Stall.COMPILING, "torch.compile")


def _watch_profiler(module: ModuleType) -> None:
    """Two profilers at once crash the process, and one that is warming up shows in no flag of PyTorch's."""
    for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
        if hasattr(module, name):
            wrap(module, name, before=_before_profiler_starts)
    for name in ("_disable_profiler", "_disable_profiler_legacy"):
        if hasattr(module, name):
            wrap(module, name, after=_after_profiler_stops)


def _before_profiler_starts(call: Call) -> None:
    if not tracer.is_calling():
        tracer.job_is_profiling = True
        tracer.cupti.keep_attached()
        profiler_lock.yield_to_job(tracer)


def _after_profiler_stops(call: Call) -> None:
    if not tracer.is_calling():
        tracer.job_is_profiling = False

"""Traces `tf.compat.v1.Session.run` while a capture asks for it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from threading import get_ident
from types import ModuleType
from typing import Any

from .._agent.notes import Note
from .._capture.call_steps import Step
from .._capture.capture import Capture
from .._capture.tracer import Claim
from .._patching.imports import when_imported
from .._patching.intercept import Call, wrap
from .._steps.timer import timer
from .._worker import identity
from .._worker.attachment import hook_for
from .._worker.hook import Hook
from . import fetches
from .graph import GraphExport


def install() -> None:
    when_imported("tensorflow.python.client.session", _patch_session)
    when_imported("tensorflow.python.training.server_lib", _patch_server)


def _identity() -> dict[str, Any]:
    return identity.of_framework("tensorflow", "tensorflow")


def _patch_server(module: ModuleType) -> None:
    def after_server_starts(call: Call) -> None:
        if not call.returned:
            return
        definition = call.args[0].server_def
        cluster = {job.name: dict(job.tasks) for job in definition.cluster.job}
        task = identity.of_task(definition.job_name, definition.task_index, cluster)
        hook = hook_for(Claim.TENSORFLOW_SERVER, None, lambda: {**_identity(), **task})
        if hook is not None:
            hook.identify(task)

    wrap(module.Server, "__init__", after=after_server_starts)


def _patch_session(module: ModuleType) -> None:
    def before_run(call: Call) -> None:
        run = RunArguments.of(call)
        if run is None:
            return
        names = fetches.step_names(run.session.graph, run.fetches)
        hook = hook_for(Claim.TENSORFLOW_SESSION, None, _identity) if names else None
        if hook is not None:
            call.state = _StepCall(hook, run, names)
            call.state.begin(call)

    def after_run(call: Call) -> None:
        if call.state is not None:
            call.state.end(call.returned)

    wrap(module.BaseSession, "run", before=before_run, after=after_run)


@dataclass
class RunArguments:
    """What the job gave to `Session.run`, under that method's names."""

    session: Any
    fetches: Any
    feed_dict: Any = None
    options: Any = None
    run_metadata: Any = None

    @classmethod
    def of(cls, call: Call) -> RunArguments | None:
        """None if they do not fit, which `Session.run` will tell the job."""
        try:
            return cls(*call.args, **call.kwargs)
        except TypeError:
            return None

    def trace(self, call: Call) -> Trace:
        """Make `call` a traced one."""
        trace = Trace(self.options, self.run_metadata)
        call.args = (self.session, self.fetches, self.feed_dict, trace.options, trace.metadata)
        call.kwargs = {}
        return trace


class Trace:
    """The options and metadata to run one call with, so that it is traced and the job sees no difference."""

    def __init__(self, job_options: Any, job_metadata: Any) -> None:
        from tensorflow.core.protobuf.config_pb2 import RunMetadata, RunOptions

        self._job_traces = job_options is not None and bool(job_options.trace_level)
        self._job_metadata = job_metadata
        self.options = RunOptions()
        self.metadata = RunMetadata()
        if job_options is not None:
            self.options.CopyFrom(job_options)
        self.options.trace_level = RunOptions.FULL_TRACE

    def finish(self, feeds: Any) -> tuple[bytes, dict[Any, Any]]:
        """The RunMetadata, and the shape of each feed."""
        if self._job_metadata is not None:
            self._job_metadata.CopyFrom(self.metadata)
            if not self._job_traces:
                self._job_metadata.ClearField("step_stats")
        fed = {getattr(key, "name", key): getattr(value, "shape", None) for key, value in dict(feeds or {}).items()}
        return self.metadata.SerializeToString(), fed


class _StepCall:
    """One `Session.run` that is part of a step."""

    def __init__(self, hook: Hook, run: RunArguments, names: frozenset[str]) -> None:
        self._hook = hook
        self._run = run
        self._names = names
        self._step = hook.call_steps.before_call(names)
        self._capture: Capture | None = None
        self._trace: Trace | None = None
        self._is_waiting = False

    def begin(self, call: Call) -> None:
        capture = self._step.capture
        if capture is not None and capture.hold():
            self._capture = capture
            self._trace = self._run.trace(call)
        self._is_waiting = get_ident() == timer.thread and timer.enter(computes=True)

    def end(self, succeeded: bool) -> None:
        if self._is_waiting:
            timer.leave()
        try:
            if succeeded and self._capture is not None and self._trace is not None:
                trace, fed = self._trace.finish(self._run.feed_dict)
                graph = self._run.session.graph
                work = functools.partial(_hand_over, self._capture, graph, self._names, self._step, trace, fed)
                self._capture.submit(work, len(trace))
        finally:
            self._hook.call_steps.after_call(self._step)
            if self._capture is not None:
                self._capture.release()


def _hand_over(
    capture: Capture, graph: Any, names: frozenset[str], step: Step, trace: bytes, fed: dict[Any, Any]
) -> None:
    try:
        export: GraphExport = capture.sent.setdefault(graph, GraphExport(graph))
        for kind, payload in export.news(names, trace, fed):
            capture.outbox.send(kind, payload)
    except Exception as error:
        capture.lose(Note("graph_not_read", error=repr(error)))
    capture.outbox.send("run", trace, step=step.number, from_job=step.from_job)

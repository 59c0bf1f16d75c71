"""Traces `tf.compat.v1.Session.run` while a capture asks for it."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _identity, _tf1_fetches
from ._capture import Capture
from ._guard import guarded
from ._imports import when_imported
from ._pulse import bracketed
from ._steps import Step
from ._tf1_graph import GraphExport
from ._tracer import Claim

if TYPE_CHECKING:
    from ._hook import Hook, HookSource


def install(hook_for: HookSource) -> None:
    when_imported("tensorflow.python.client.session", lambda module: _patch_session(hook_for, module))
    when_imported("tensorflow.python.training.server_lib", lambda module: _patch_server(hook_for, module))


def _patch_server(hook_for: HookSource, module: ModuleType) -> None:
    original = module.Server.__init__

    @guarded
    def identify(server: Any) -> None:
        definition = server.server_def
        cluster = {job.name: dict(job.tasks) for job in definition.cluster.job}
        task = _identity.of_task(definition.job_name, definition.task_index, cluster)
        hook = hook_for(Claim.TENSORFLOW_SERVER, None, lambda: task)
        if hook is not None:
            hook.link.identify(task)

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        identify(self)

    module.Server.__init__ = init


def _patch_session(hook_for: HookSource, module: ModuleType) -> None:
    original = module.BaseSession.run
    run_step = bracketed(original, computes=True)

    @functools.wraps(original)
    def run(self: Any, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        call = _begin(hook_for, self, fetches, options, run_metadata)
        if call is None:
            return original(self, fetches, feed_dict, options, run_metadata)
        try:
            result = run_step(self, fetches, feed_dict, call.options, call.metadata)
            call.succeeded(feed_dict)
            return result
        finally:
            call.end()

    module.BaseSession.run = run


@guarded
def _begin(hook_for: HookSource, session: Any, fetches: Any, options: Any, metadata: Any) -> _Call | None:
    names = _tf1_fetches.step_names(session.graph, fetches)
    hook = hook_for(Claim.TENSORFLOW_SESSION, None, dict) if names else None
    return _Call(hook, session.graph, names, options, metadata) if hook is not None else None


class Trace:
    """The options and metadata to run one call with, so that it is traced and the job sees no difference."""

    def __init__(self, job_options: Any, job_metadata: Any) -> None:
        from tensorflow.core.protobuf.config_pb2 import RunMetadata, RunOptions

        self._job_traces = job_options is not None and bool(job_options.trace_level)
        self._job_metadata = job_metadata
        self.options, self.metadata = RunOptions(), RunMetadata()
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


class _Call:
    """One `Session.run` that is part of a step. `options` and `metadata` are what to run it with."""

    def __init__(self, hook: Hook, graph: Any, names: frozenset[str], options: Any, metadata: Any) -> None:
        self._hook, self._graph, self._names = hook, graph, names
        self._step = hook.steps.before_call(names)
        self.options, self.metadata = options, metadata
        self._capture: Capture | None = None
        self._trace: Trace | None = None
        capture = self._step.capture
        if capture is not None and capture.hold():
            self._capture = capture
            try:
                self._trace = Trace(options, metadata)
                self.options, self.metadata = self._trace.options, self._trace.metadata
            except Exception as error:
                capture.lose(f"The hook could not trace a Session.run: {error!r}.")

    @guarded
    def succeeded(self, feeds: Any) -> None:
        if self._capture is not None and self._trace is not None:
            trace, fed = self._trace.finish(feeds)
            work = functools.partial(_hand_over, self._capture, self._graph, self._names, self._step, trace, fed)
            self._capture.submit(work, len(trace))

    @guarded
    def end(self) -> None:
        try:
            self._hook.steps.after_call(self._step)
        finally:
            if self._capture is not None:
                self._capture.release()


def _hand_over(
    capture: Capture, graph: Any, names: frozenset[str], step: Step, trace: bytes, fed: dict[Any, Any]
) -> None:
    try:
        export: GraphExport = capture.sent.setdefault(graph, GraphExport(graph))
        for kind, payload in export.news(names, trace, fed):
            capture.send(kind, payload)
    except Exception as error:
        capture.lose(f"The hook could not read the graph: {error!r}.")
    capture.send("run", trace, step=step.number, from_job=step.from_job)

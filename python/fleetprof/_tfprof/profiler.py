"""Traced steps on disk, and tfprof's views of them. The `fleetprof` program does the merging and the views."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from .. import _program
from .._tensorflow.graph import GraphExport

T = TypeVar("T")
Options = Mapping[str, Any]

# As in TensorFlow, a list that the options leave out is empty.
_LISTS = ("account_type_regexes", "start_name_regexes", "show_name_regexes", "select")
_MESSAGES = {"scope": "GraphNodeProto", "graph": "GraphNodeProto", "advise": "AdviceProto"}


def _run(*args: object) -> bytes:
    output = _program.run(*args)
    if args[0] != "merge":
        for caveat in output.caveats:
            logging.getLogger("fleetprof").warning("fleetprof caveat: %s", caveat)
    return output.stdout


def _flags(options: Options) -> list[str]:
    def text(value: Any) -> str:
        return ",".join(value) if isinstance(value, (list, tuple, set)) else str(value)

    given = {**dict.fromkeys(_LISTS, ""), **options}
    dump_to_file = given.pop("dump_to_file", "")
    if dump_to_file:
        given["output"] = f"file:outfile={dump_to_file}"
    return [f"--{name}={text(value)}" for name, value in given.items()]


class Profiler:
    """The steps that a `ProfileContext` has traced so far.

    Each view takes the dictionary that `tf.compat.v1.profiler.ProfileOptionBuilder` builds, and returns tfprof's
    message. Unlike the tracing, a view waits for its answer and raises what goes wrong.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._traces = folder / "traces"
        self._worker = ThreadPoolExecutor(1, "fleetprof")
        self._exports: dict[Any, GraphExport] = {}
        self._parts = itertools.count()
        self._is_merged = False

    def profile_operations(self, options: Options) -> Any:
        """By op type."""
        return self._later(lambda: self._view("op", options)).result()

    def profile_name_scope(self, options: Options) -> Any:
        """By name scope."""
        return self._later(lambda: self._view("scope", options)).result()

    def profile_graph(self, options: Options) -> Any:
        """Each node above its inputs."""
        return self._later(lambda: self._view("graph", options)).result()

    def profile_python(self, options: Options) -> Any:
        """By the Python stacks that made the nodes."""
        return self._later(lambda: self._view("code", options)).result()

    def advise(self, options: Options | None = None) -> Any:
        """The reports of the checkers that `options` has as keys, or of all."""
        advice = self._later(lambda: self._ask("advise", [], show=True)).result()
        for name in [name for name in advice.checkers if options and name not in options]:
            del advice.checkers[name]
        return advice

    def serialize_to_string(self) -> bytes:
        """A `ProfileProto`."""
        return self._later(lambda: (self._merged() / "profile.pb").read_bytes()).result()

    def _later(self, work: Callable[[], T]) -> Future[T]:
        """The methods below run only through this, one at a time and in order."""
        return self._worker.submit(work)

    def _move_to(self, folder: Path) -> None:
        self._folder, self._traces = folder, folder / "traces"

    def _add_graph(self, graph: Any, call: frozenset[str], trace: bytes, fed: dict[Any, Any]) -> None:
        self._traces.mkdir(parents=True, exist_ok=True)
        for kind, payload in self._exports.setdefault(graph, GraphExport(graph)).news(call, trace, fed):
            self._is_merged = False
            (self._traces / f"{kind}_{next(self._parts)}.pb").write_bytes(payload)

    def _add_step(self, step: int, trace: bytes) -> None:
        self._is_merged = False
        (self._traces / f"run_meta_{step}.pb").write_bytes(trace)

    def _merged(self) -> Path:
        merged = self._folder / "merged"
        if not self._traces.exists():
            raise RuntimeError("no step has been traced yet. Call trace_next_step() before a Session.run")
        if not self._is_merged:
            shutil.rmtree(merged, ignore_errors=True)
            host = os.environ.get("FLEETPROF_HOST_NAME") or os.uname().nodename
            _run("merge", f"{host}={self._traces}", "--out", merged, "--max-profile-mb", 2000)
            self._is_merged = True
        return merged

    def _dump(self, path: Path) -> None:
        draft = self._folder / "dump"
        shutil.copyfile(self._merged() / "profile.pb", draft)
        draft.replace(path)

    def _view(self, view: str, options: Options) -> Any:
        return self._ask(view, _flags(options), show=options.get("output", "stdout").startswith("stdout"))

    def _ask(self, view: str, flags: list[str], show: bool) -> Any:
        from tensorflow.core.profiler import tfprof_output_pb2

        command = [view, self._merged(), *flags]
        if show:
            print(_run(*command).decode(errors="replace"), end="", flush=True)
        message = getattr(tfprof_output_pb2, _MESSAGES.get(view, "MultiGraphNodeProto"))
        return message.FromString(_run(*command, "--format=proto"))

"""A PyTorch profiler's result as Kineto JSON.

PyTorch's exporter holds the GIL from start to end, which stops training even from a side thread. This one lets go of it
every fraction of a millisecond.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._agent.notes import Note
from .._capture.tracer import Payload
from .code_trace import CodeTrace
from .gloo import NAME_PREFIXES, GlooEvents
from .groups import Groups

_EVENTS_PER_PIECE = 100
_REST_SECONDS = 0.0002
_GZIP = 31
# The hook stops the profiler from the last line of the optimizer's range, so that range is not cut short.
_OPEN_OPTIMIZER_STEP = re.compile(rb'("name": "Optimizer\.step#[^}]*"finished": )false')
# A whole event that GlooEvents needs, and the comma after it. The last event of an export is never one of these.
_GLOO_EVENT = (
    rb'(\{\s*"ph": "X",\s*"cat": "\w+",\s*"name": "(?:%s)[^{}]*\{[^{}]*\}\s*\})\s*,'
    % "|".join(map(re.escape, NAME_PREFIXES)).encode()
)
_EVENTS_BEGIN = b'"traceEvents": ['
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds": *(\d+)')


def encode(result: Any, header: dict[str, Any], groups: Groups, code: CodeTrace, caveats: list[Note]) -> Payload:
    """`header` has top-level fields that only PyTorch's own exporter would add."""
    gloo = GlooEvents(groups)
    if hasattr(result, "trace_activities"):
        trace = _encode_activities(result, {**header, **groups.kineto_header()}, gloo, code)
    else:
        trace = _export(result, groups.kineto_header(), gloo, code)
    return Payload(trace, (*caveats, *gloo.caveats(), *code.caveats()))


def _encode_activities(result: Any, header: dict[str, Any], gloo: GlooEvents, code: CodeTrace) -> bytes:
    base = result.trace_start_ns() // 10**9 * 10**9
    fields = _fields({"schemaVersion": 1, "baseTimeNanoseconds": base, **header})
    packer = zlib.compressobj(1, wbits=_GZIP)
    packed = [packer.compress(f'{{{fields}"traceEvents":['.encode())]
    events = itertools.chain(_events(result.trace_activities(), base, gloo), gloo.described(), code.events(base))
    separator = ""
    while piece := list(itertools.islice(events, _EVENTS_PER_PIECE)):
        packed.append(packer.compress((separator + ",\n".join(piece)).encode(errors="replace")))
        separator = ",\n"
        time.sleep(_REST_SECONDS)
    return b"".join([*packed, packer.compress(b"]}"), packer.flush()])


def _events(activities: list[Any], base: int, gloo: GlooEvents) -> Iterator[str]:
    """All but those that `gloo` holds back."""
    quote = functools.lru_cache(maxsize=None)(json.dumps)
    concerns_gloo = functools.lru_cache(maxsize=None)(gloo.concerns)
    # Taken from the end, so that each is freed as it goes and not all at once.
    activities.reverse()
    while activities:
        activity = activities.pop()
        name = activity.name()
        event = _event(activity, name, base, quote)
        if not (concerns_gloo(name) and gloo.take(event)):
            yield event


def _fields(fields: dict[str, Any]) -> str:
    """The inside of a JSON object, to which more fields can be added."""
    return "".join(f"{json.dumps(name)}:{json.dumps(value)}," for name, value in fields.items())


def of_steps(steps: Sequence[Mapping[str, int]]) -> bytes:
    """A trace with one range for each step, and no ops."""
    base = steps[0]["start_ns"] if steps else 0
    thread = {"ph": "X", "cat": "user_annotation", "pid": os.getpid(), "tid": os.getpid(), "name": "Step with no ops"}
    events = [
        {**thread, "ts": (step["start_ns"] - base) / 1000, "dur": (step["end_ns"] - step["start_ns"]) / 1000}
        for step in steps
    ]
    return json.dumps({"schemaVersion": 1, "baseTimeNanoseconds": base, "traceEvents": events}).encode()


def _event(activity: Any, name: str, base: int, quote: Callable[[str], str]) -> str:
    category = activity.type()
    args = activity.metadata_json()
    if category == "kernel":
        # What a collective's kernel carries is recorded on the op that launched it.
        launcher = activity.linked_activity()
        if launcher is not None and launcher.name() == "record_param_comms":
            args = ",".join(filter(None, (args, launcher.metadata_json())))
    elif category == "cpu_instant_event" or (category == "user_annotation" and name.startswith("Optimizer.step#")):
        # An instant has no end to miss, and the hook stops the profiler from the last line of the optimizer's range.
        args = args.replace('"finished": false', '"finished": true')
    phase = '"i"' if category == "cpu_instant_event" else f'"X","dur":{max(activity.duration(), 0) / 1000:.3f}'
    return (
        f'{{"ph":{phase},"cat":"{category}","name":{quote(name)},"pid":{activity.device_id()},'
        f'"tid":{activity.resource_id()},"ts":{(activity.timestamp() - base) / 1000:.3f},"args":{{{args}}}}}'
    )


def _export(result: Any, header: dict[str, Any], gloo: GlooEvents, code: CodeTrace) -> bytes:
    """For versions that give no other access to their events."""
    with tempfile.TemporaryDirectory(prefix="fleetprof-") as folder:
        path = Path(folder, "trace.json")
        result.save(str(path))
        trace = _OPEN_OPTIMIZER_STEP.sub(rb"\1true", path.read_bytes())
    if gloo.is_in_use:
        trace = re.sub(
            _GLOO_EVENT, lambda event: b"" if gloo.take(event[1].decode(errors="replace")) else event[0], trace
        )
    # An exporter may have written some of these fields itself.
    missing = {name: value for name, value in header.items() if json.dumps(name).encode() not in trace}
    base = _BASE_TIME.search(trace)
    events = itertools.chain(gloo.described(), code.events(int(base[1]) if base else 0))
    described = "".join(f"{event}," for event in events)
    return trace.replace(_EVENTS_BEGIN, _fields(missing).encode() + _EVENTS_BEGIN + described.encode(), 1)

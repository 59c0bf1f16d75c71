"""A PyTorch profiler's result as Kineto JSON.

PyTorch's exporter holds the GIL from start to end, which stops training even from a side thread. This one lets go of it
every fraction of a millisecond.
"""

from __future__ import annotations

import functools
import json
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

_EVENTS_PER_PIECE = 100
_REST_SECONDS = 0.0002
_GZIP = 31
# The hook stops the profiler from the last line of the optimizer's range, so that range is not cut short.
_OPEN_OPTIMIZER_STEP = re.compile(rb'("name": "Optimizer\.step#[^}]*"finished": )false')


def encode(result: Any) -> bytes:
    if not hasattr(result, "trace_activities"):
        return _export(result)
    activities = result.trace_activities()
    base = result.trace_start_ns() // 10**9 * 10**9
    quote = functools.lru_cache(maxsize=None)(json.dumps)
    packer = zlib.compressobj(1, wbits=_GZIP)
    packed = [packer.compress(b'{"schemaVersion":1,"baseTimeNanoseconds":%d,"traceEvents":[' % base)]
    # Taken from the end, so that each piece is freed as it goes and not all at once.
    activities.reverse()
    while activities:
        piece = [_event(activity, base, quote) for activity in reversed(activities[-_EVENTS_PER_PIECE:])]
        del activities[-_EVENTS_PER_PIECE:]
        packed.append(packer.compress((",\n".join(piece) + (",\n" if activities else "")).encode(errors="replace")))
        time.sleep(_REST_SECONDS)
    return b"".join([*packed, packer.compress(b"]}"), packer.flush()])


def of_steps(steps: Sequence[Mapping[str, int]]) -> bytes:
    """A trace with one range for each step, and no ops."""
    base = steps[0]["start_ns"] if steps else 0
    thread = {"ph": "X", "cat": "user_annotation", "pid": os.getpid(), "tid": os.getpid(), "name": "Step with no ops"}
    events = [
        {**thread, "ts": (step["start_ns"] - base) / 1000, "dur": (step["end_ns"] - step["start_ns"]) / 1000}
        for step in steps
    ]
    return json.dumps({"schemaVersion": 1, "baseTimeNanoseconds": base, "traceEvents": events}).encode()


def _event(activity: Any, base: int, quote: Callable[[str], str]) -> str:
    category, name, args = activity.type(), activity.name(), activity.metadata_json()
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


def _export(result: Any) -> bytes:
    """For versions that give no other access to their events."""
    with tempfile.TemporaryDirectory(prefix="fleetprof-") as folder:
        path = Path(folder, "trace.json")
        result.save(str(path))
        return _OPEN_OPTIMIZER_STEP.sub(rb"\1true", path.read_bytes())

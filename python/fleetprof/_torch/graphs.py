"""CUDA graphs. While one is recorded the hook must leave the device alone, and replaying one runs no other hook."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._patching.intercept import Call, wrap

Optimizers = list[Callable[[], object]]

# Whether the job has recorded or replayed one.
are_in_use = False
# The optimizers that have stepped in the graph which is being recorded. None if none is.
recorded_optimizers: Optimizers | None = None
_optimizers_of: weakref.WeakKeyDictionary[Any, Optimizers] = weakref.WeakKeyDictionary()


def is_recording() -> bool:
    """Also a graph that another library records on this thread's stream."""
    cuda = sys.modules["torch"].cuda
    return recorded_optimizers is not None or bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def watch(graph_class: Any, on_first_use: Callable[[], object], on_replay: Callable[[Any, Optimizers], object]) -> None:
    def note_use() -> None:
        global are_in_use
        if not are_in_use:
            are_in_use = True
            on_first_use()

    def before_recording(call: Call) -> None:
        global recorded_optimizers
        recorded_optimizers = _optimizers_of[call.args[0]] = []
        note_use()

    def after_recording_begins(call: Call) -> None:
        if not call.returned:
            after_recording(call)

    def after_recording(call: Call) -> None:
        global recorded_optimizers
        recorded_optimizers = None

    def after_replay(call: Call) -> None:
        note_use()
        if call.returned and recorded_optimizers is None:
            on_replay(call.args[0], _optimizers_of.get(call.args[0], []))

    wrap(graph_class, "capture_begin", before=before_recording, after=after_recording_begins)
    wrap(graph_class, "capture_end", after=after_recording)
    wrap(graph_class, "replay", after=after_replay)

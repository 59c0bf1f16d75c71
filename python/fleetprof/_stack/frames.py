"""Another thread's Python frames, and what they show of its work."""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterator
from types import FrameType

from .._patching.guard import PACKAGE_FOLDER
from . import user_code

_MAX_FRAMES = 64
# Python 3.11 may collect garbage while it holds the lock on its list of threads, and then deadlock.
_MUST_PAUSE_COLLECTOR = sys.version_info[:2] == (3, 11)
# As `save_pretrained`, `save_file` or `_save_checkpoint`. Autograd's `save_for_backward` writes nothing, and a function
# such as `train_and_save` is the whole loop.
_SAVES = r"(?!.*(train_|_train$|save_for_))(.*_)?save(_.*)?"


def of_thread(thread: int) -> FrameType | None:
    if not (_MUST_PAUSE_COLLECTOR and gc.isenabled()):
        return sys._current_frames().get(thread)
    gc.disable()
    try:
        return sys._current_frames().get(thread)
    finally:
        gc.enable()


def as_text(innermost: FrameType | None) -> list[str]:
    """Outermost first. Of a deep stack it keeps the innermost frames, and always the user's own line."""
    frames = list(_outwards(innermost))
    own = next((place for place, frame in enumerate(frames) if user_code.is_users(frame.f_code.co_filename)), 0)
    kept = frames[:_MAX_FRAMES] if own < _MAX_FRAMES else [*frames[: _MAX_FRAMES - 1], frames[own]]
    return [_describe(frame) for frame in reversed(kept)]


def is_saving(innermost: FrameType | None) -> bool:
    """Every library has its own way to save, so this goes by the names of the functions."""
    return any(re.fullmatch(_SAVES, frame.f_code.co_name) for frame in _outwards(innermost))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Without the hook's own."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            yield frame
        frame = frame.f_back


def _describe(frame: FrameType) -> str:
    text = f"{frame.f_code.co_filename[-200:]}:{frame.f_lineno} in {frame.f_code.co_name[:100]}"
    # A file's name need not be valid UTF-8, and a heartbeat must be.
    return text.encode(errors="replace").decode()

"""Times each call of a module during a capture.

`Module.__call__` hands over to `_compiled_call_impl` if that is set, and we set it on the base class. Module hooks
would cost several times as much, and Dynamo guards on them. It guards on this attribute only if it has traced code that
reads it, as for a module with hooks or with a `__call__` of its own. Such a job's modules are left alone.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from time import time_ns
from types import FrameType
from typing import Any, NamedTuple

from .._patching.guard import guarded
from .._stack import user_code
from . import module_budget
from .module_names import ModuleNames, Name

HAND_OVER = "_compiled_call_impl"
# Each takes about 100 bytes until the capture is sent.
_MAX_CALLS = 1_000_000
_FIELDS = 4


class ModuleCall(NamedTuple):
    name: Name
    thread: int
    start_ns: int
    end_ns: int


class ModuleCalls:
    def __init__(self, names: ModuleNames) -> None:
        self.dropped = 0
        # The fields of each call in a row. A tuple for each would set off the job's garbage collector.
        self._calls: list[Any] = []
        self._names = names
        # By the module's id.
        self._called: dict[int, Name] = {}
        self._forward_lines = functools.lru_cache(maxsize=None)(_forward_line)
        self.is_running = False
        self._step_ns = 0
        self._skipped: list[type] = []
        self._budgeted_modules = module_budget.ALWAYS_TIMED // 2

    def start(self, step_ns: int) -> None:
        """`step_ns` is the length of an untraced step, or 0."""
        self._step_ns = step_ns
        base = sys.modules["torch"].nn.Module
        # A later PyTorch may lack the attribute, or another tool may have set it.
        if vars(base).get(HAND_OVER, self) is None:
            self.is_running = True
            setattr(base, HAND_OVER, self.timed_call())

    def stop(self) -> None:
        if self.is_running:
            self.is_running = False
            setattr(sys.modules["torch"].nn.Module, HAND_OVER, None)
        while self._skipped:
            delattr(self._skipped.pop(), HAND_OVER)
        self._forward_lines.cache_clear()

    def count(self) -> int:
        """Of the calls that have ended so far."""
        return len(self._calls) // _FIELDS + self.dropped

    def finished(self) -> Iterator[ModuleCall]:
        """They are freed as they go, and not all at once."""
        while self._calls:
            call = ModuleCall(*self._calls[-_FIELDS:])
            del self._calls[-_FIELDS:]
            if call.name is not None:
                yield call

    def timed_call(self) -> Callable[..., Any]:
        calls = self._calls
        limit = _FIELDS * _MAX_CALLS
        names = self._called
        threads = threading.local()
        first_call = guarded(self._first_call)

        # It runs for every module, so it has no guard around it, and does nothing of its own that can fail.
        def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if len(calls) >= limit:
                self.dropped += 1
                return module._call_impl(*args, **kwargs)
            name = names.get(id(module))
            if name is None or name() is not module:
                name = first_call(module, sys._getframe().f_back)
            try:
                thread = threads.native_id
            except AttributeError:
                thread = threads.native_id = threading.get_native_id()
            start_ns = time_ns()
            try:
                return module._call_impl(*args, **kwargs)
            finally:
                calls.extend((name, thread, start_ns, time_ns()))

        return call_module

    def _first_call(self, module: Any, caller: FrameType | None) -> Name:
        name = self._names.of(module)
        name.line = self._forward_lines(module.__class__) or user_code.innermost_line(caller)
        self._called[id(module)] = name
        if len(self._names) > 2 * self._budgeted_modules:
            self._keep_to_budget()
        return name

    def _keep_to_budget(self) -> None:
        self._budgeted_modules = len(self._names)
        for layer in module_budget.classes_to_skip(self._names.modules(), self._step_ns):
            if self.is_running and HAND_OVER not in vars(layer):
                setattr(layer, HAND_OVER, None)
                self._skipped.append(layer)


def _forward_line(module_class: Any) -> user_code.Line | None:
    forward: Any = getattr(module_class, "forward", None)
    code = getattr(inspect.unwrap(forward) if hasattr(forward, "__wrapped__") else forward, "__code__", None)
    if code is None or not user_code.is_users(code.co_filename):
        return None
    return user_code.Line(code.co_filename, code.co_firstlineno, code.co_name)

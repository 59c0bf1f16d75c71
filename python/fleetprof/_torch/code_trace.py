"""What the hook adds to PyTorch's trace to say where in the code: modules, samples of the stack, saves and compiles.

Their names are read by collector/vocabulary/src/python.rs and pytorch.rs.
"""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Iterator

from .._agent.notes import Note
from .._patching.guard import guarded
from .._steps import stalls
from .module_calls import ModuleCalls
from .module_names import ModuleNames
from .samples import Sampler

_MAX_NAME = 1000


class CodeTrace:
    """One capture's. It is made on the training thread."""

    def __init__(self) -> None:
        names = ModuleNames()
        self._modules = ModuleCalls(names)
        self._sampler = Sampler(names)
        self._stalls: list[stalls.Range] = []
        self._is_ended_by_compile = False
        self._stopped_ns = 0

    @guarded
    def start(self, times_modules: bool, step_ns: int) -> None:
        stalls.ranges = self._stalls
        if times_modules:
            self._modules.start(step_ns)
        self._sampler.finds_modules = not self._modules.is_running
        self._sampler.start()

    def module_calls(self) -> int:
        return self._modules.count()

    def leave_modules_alone(self) -> None:
        self._is_ended_by_compile |= self._modules.is_running
        self._sampler.finds_modules = True
        self._modules.stop()

    @guarded
    def stop(self) -> None:
        if not self._stopped_ns:
            self._stopped_ns = time.time_ns()
            stalls.ranges = None
            self._sampler.stop()
            self._modules.stop()

    def events(self, base_ns: int) -> Iterator[str]:
        """As Kineto's JSON."""
        process = os.getpid()
        quote = functools.lru_cache(maxsize=None)(_quote)

        def event(category: str, name: str, thread: int, start_ns: int, end_ns: int) -> str:
            # A float would lose the last digits of a time since 1970.
            start = f"{(start_ns - base_ns) // 1000}.{(start_ns - base_ns) % 1000:03}"
            return (
                f'{{"ph":"X","cat":"{category}","name":{quote(name)},"pid":{process},"tid":{thread},'
                f'"ts":{start},"dur":{max(end_ns - start_ns, 0) / 1000:.3f}}}'
            )

        for stall in self._stalls:
            yield event("user_annotation", stall.name, stall.thread, stall.start_ns, stall.end_ns or self._stopped_ns)
        for time_ns, line, sampled in list(self._sampler.samples):
            inside = "" if sampled is None else f" in {sampled.path}"
            name = f"sample{inside}: {line.file}({line.number}): {line.function}"
            yield event("python_function", name, self._sampler.native_thread, time_ns, time_ns)
        for module, thread, start_ns, end_ns in self._modules.finished():
            place = "" if module.line is None else f" at {module.line.file}({module.line.number})"
            yield event("python_function", f"forward: {module.path}{place}", thread, start_ns, end_ns)

    def caveats(self) -> Iterator[Note]:
        if self._modules.dropped:
            yield Note("module_calls_dropped", calls=self._modules.dropped)
        if self._is_ended_by_compile:
            yield Note("modules_ended_by_compile")
        if self._sampler.dropped:
            yield Note("samples_thinned", samples=self._sampler.dropped)


def _quote(name: str) -> str:
    # A file's name need not be valid UTF-8.
    return json.dumps(name[:_MAX_NAME].encode(errors="replace").decode())

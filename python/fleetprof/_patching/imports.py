"""Runs a callback once a module is imported, without importing it."""

from __future__ import annotations

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .guard import guarded
from .intercept import Call, wrap

Callback = Callable[[ModuleType], object]


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callback]] = {}
        self._finding: set[str] = set()

    @guarded
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            self._watch_loader(spec)
        return spec

    def _watch_loader(self, spec: ModuleSpec) -> None:
        def module_has_run(call: Call) -> None:
            # One loader may serve many modules.
            if call.returned and call.args[0].__name__ == spec.name:
                unwrap()
                for callback in self.callbacks.pop(spec.name, []):
                    guarded(callback)(call.args[0])

        unwrap = wrap(spec.loader, "exec_module", after=module_has_run)


_watcher = _Watcher()


def when_imported(name: str, callback: Callback) -> None:
    if name in sys.modules:
        guarded(callback)(sys.modules[name])
        return
    _watcher.callbacks.setdefault(name, []).append(callback)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)

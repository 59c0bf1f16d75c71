"""Looks at the calls of some classes of modules outside a capture, for as long as there is something to learn.

It gets between `Module.__call__` and the module in the way that `module_calls` explains, and is off under the same
conditions.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from .._patching.guard import guarded
from .module_calls import HAND_OVER

# It gets each module that is called from outside any other that the probe sees.
Observer = Callable[[Any], object]


class _Depth(threading.local):
    is_inside = False


class ModuleProbe:
    def __init__(self) -> None:
        self._is_forbidden = False
        # The classes whose calls it sees, with what it has put on each.
        self._armed: dict[type, Callable[..., Any]] = {}
        self.depth = _Depth()

    def arm(self, owner: type, observer: Observer) -> None:
        """It does nothing where a capture or another tool has the place."""
        is_allowed = not self._is_forbidden or owner is compiled_class()
        if is_allowed and vars(owner).get(HAND_OVER) is None and hasattr(owner, HAND_OVER):
            function = self._armed[owner] = self.probing_call(guarded(observer))
            setattr(owner, HAND_OVER, function)

    def disarm(self, owner: type) -> None:
        function = self._armed.pop(owner, None)
        if function is None or vars(owner).get(HAND_OVER) is not function:
            return
        if owner is base_class():
            setattr(owner, HAND_OVER, None)
        else:
            delattr(owner, HAND_OVER)

    def disarm_all(self) -> None:
        for owner in list(self._armed):
            self.disarm(owner)

    def forbid(self) -> None:
        """Dynamo is about to trace code that would see the probe. It never traces the call of a compiled module."""
        self._is_forbidden = True
        for owner in list(self._armed):
            if owner is not compiled_class():
                self.disarm(owner)

    def probing_call(self, observe: Observer) -> Callable[..., Any]:
        depth = self.depth
        base = vars(base_class())

        # It may run for every module, so it has no guard around it, and does nothing of its own that can fail.
        def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            was_inside = depth.is_inside
            if not was_inside:
                observe(module)
            # A capture may be timing all modules.
            for_all_modules = base[HAND_OVER]
            depth.is_inside = True
            try:
                if for_all_modules is None or for_all_modules is call_module:
                    return module._call_impl(*args, **kwargs)
                return for_all_modules(module, *args, **kwargs)
            finally:
                depth.is_inside = was_inside

        return call_module


def base_class() -> Any:
    return sys.modules["torch"].nn.Module


def compiled_class() -> Any:
    """What `torch.compile` makes of a module. None until the job has loaded Dynamo."""
    return getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", None)


probe = ModuleProbe()

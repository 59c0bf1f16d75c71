"""The path of each module that a job calls, as `named_modules` would give it. No module is kept alive."""

from __future__ import annotations

import itertools
import threading
import weakref
from typing import Any

from .._stack.user_code import Line

# The attributes in which PyTorch's wrappers hold the user's module. They are no part of a path.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
# The same for wrappers of a whole model, such as DistributedDataParallel. Further down, this name may be the user's.
_WRAPPED_MODEL = "module"


class Name(weakref.ref):  # type: ignore[type-arg]
    """A weak reference, since a new module may get the id of a dead one."""

    __slots__ = ("line", "path")
    # It changes if the module turns out to be part of a larger model, as when a capture begins inside one.
    path: str
    # From its first call on: the first line of its `forward` if the user wrote that, or else the line of that call.
    line: Line | None


def _children(module: object) -> list[tuple[str, Any]]:
    children = vars(module).get("_modules")
    return [(key, child) for key, child in list(children.items()) if child is not None] if children else []


class ModuleNames:
    def __init__(self) -> None:
        self._names: dict[int, Name] = {}
        # For each module that is part of no other, by id: its name, and the paths of its children.
        self._models: dict[int, tuple[Name, set[str]]] = {}
        self._adding = threading.RLock()

    def of(self, module: object) -> Name:
        if not self._knows(module):
            with self._adding:
                self._add_model(module)
        return self._names[id(module)]

    def __len__(self) -> int:
        return len(self._names)

    def modules(self) -> list[Any]:
        """Those that are named and still alive."""
        return [module for name in list(self._names.values()) if (module := name()) is not None]

    def _knows(self, module: object) -> bool:
        name = self._names.get(id(module))
        return name is not None and name() is module

    def _add_model(self, model: object) -> None:
        """A model is called by its class. Its parts' paths begin with that only if another model has the same paths."""
        layers = [model]
        while len(children := _children(layers[-1])) == 1 and children[0][0] in (*_WRAPPED, _WRAPPED_MODEL):
            if any(children[0][1] is layer for layer in layers):
                break
            layers.append(children[0][1])
        title = type(layers[-1]).__name__
        parts = self._parts(children, seen={id(layer) for layer in layers})
        for layer in layers:
            self._models.pop(id(layer), None)
        prefix = self._free_prefix(title, [key for key, _ in children])
        for layer in layers:
            self._set_path(layer, prefix.rstrip(".") or title)
        for path, part in parts:
            self._set_path(part, prefix + path)
        own_parts = {prefix + path for path, _ in parts if "." not in path}
        self._models[id(model)] = (self._names[id(model)], own_parts)

    def _parts(self, children: list[tuple[str, Any]], seen: set[int]) -> list[tuple[str, object]]:
        """A part of an earlier model keeps its path, unless that whole model is a part of this one."""
        parts = []
        pending = [(key, child, False) for key, child in reversed(children)]
        while pending:
            path, part, is_taken_over = pending.pop()
            is_taken_over |= self._models.pop(id(part), None) is not None
            if id(part) in seen or (not is_taken_over and self._knows(part)):
                continue
            seen.add(id(part))
            parts.append((path, part))
            for key, child in reversed(_children(part)):
                pending.append((path if key in _WRAPPED else f"{path}.{key}", child, is_taken_over))
        return parts

    def _free_prefix(self, title: str, keys: list[str]) -> str:
        self._models = {key: model for key, model in self._models.items() if model[0]() is not None}
        taken = set().union(*(paths for _, paths in self._models.values()))
        prefixes = itertools.chain(["", f"{title}."], (f"{title}_{number}." for number in itertools.count(1)))
        return next(prefix for prefix in prefixes if taken.isdisjoint(prefix + key for key in keys))

    def _set_path(self, module: object, path: str) -> None:
        name = self._names[id(module)] if self._knows(module) else Name(module)
        name.path = path
        self._names[id(module)] = name

"""The one way to put our code around a function that is not ours."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .guard import guarded


class Call:
    """One call of a wrapped function. `before` may replace its arguments, and leave `state` for `after`."""

    __slots__ = ("args", "kwargs", "result", "returned", "state")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        self.state: Any = None
        self.result: Any = None
        # False if the function raised.
        self.returned = False


class Gate:
    """While it is closed, a wrapper calls no observer, and costs next to nothing."""

    __slots__ = ("is_open",)

    def __init__(self) -> None:
        self.is_open = False


Observer = Callable[[Call], object]


def wrap(
    owner: Any, name: str, before: Observer | None = None, after: Observer | None = None, gate: Gate | None = None
) -> Callable[[], None]:
    """Observe calls of a function, a method or a property's getter. Gives a function that takes the wrapper off.

    Whatever the observers do, the original is called exactly once, and the job gets its result or its exception.
    `after` runs in both cases.
    """
    original = getattr(owner, name)
    replacement: Any
    if isinstance(original, property):
        replacement = original.getter(_wrapper(original.fget, before, after, gate))
    else:
        replacement = _wrapper(original, before, after, gate)
    if isinstance(owner, ModuleType):
        # Pickle looks a function up by these names, and refuses it if it finds another.
        replacement.__module__ = owner.__name__
        replacement.__qualname__ = name
    # Looking up a native class's method gives a bare function, which would not bind `self` if it were put back.
    stored = vars(owner).get(name, original) if isinstance(owner, type) else original
    setattr(owner, name, replacement)

    def unwrap() -> None:
        # A later wrapper, which may be the job's, must stay.
        if getattr(owner, name) is replacement:
            setattr(owner, name, stored)

    return unwrap


def is_wrapper(function: Any) -> bool:
    return getattr(function, "__code__", None) in WRAPPER_CODES


def _wrapper(original: Any, before: Observer | None, after: Observer | None, gate: Gate | None) -> Callable[..., Any]:
    begin = None if before is None else guarded(before)
    end = None if after is None else guarded(after)
    # A native method may have None for a name, and a class's attributes are not its constructor's.
    names = [name for name in functools.WRAPPER_ASSIGNMENTS if getattr(original, name, None) is not None]
    merged = () if isinstance(original, type) else functools.WRAPPER_UPDATES

    @functools.wraps(original, assigned=names, updated=merged)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if gate is not None and not gate.is_open:
            return original(*args, **kwargs)
        call = Call(args, kwargs)
        try:
            if begin is not None:
                begin(call)
            call.result = original(*call.args, **call.kwargs)
            call.returned = True
            return call.result
        finally:
            if end is not None:
                end(call)

    # Dynamo does not inline a function with this mark.
    wrapper._torchdynamo_disable = True  # type: ignore[attr-defined]
    return wrapper


# What runs between the job and the guards.
WRAPPER_CODES = (_wrapper(print, None, None, None).__code__, Call.__init__.__code__)

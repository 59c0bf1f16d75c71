"""The wall between our code and the job's."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("fleetprof")


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Turn any exception into None and one warning. KeyboardInterrupt and SystemExit are the job's, and pass."""
    warned = False

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        nonlocal warned
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not warned:
                warned = True
                log.warning("fleetprof: %s failed, and training goes on: %r", function.__name__, error)
            return None

    return call

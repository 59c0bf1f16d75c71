"""What a recording needs of a framework's profiler."""

from __future__ import annotations

import abc
import enum
import threading
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

from .._agent.link import Header
from .._agent.notes import Note
from . import main_thread


class Payload(NamedTuple):
    """A trace as it is sent, and what qualifies it."""

    trace: bytes
    caveats: tuple[Note, ...] = ()


class Memory(NamedTuple):
    """In bytes. The peak is the highest since the job began, or last reset it."""

    in_use: int
    peak: int


# Gives a stopped profiler's trace. It may be slow, so only a side thread calls it.
Encoder = Callable[[], Payload]


class Claim(enum.IntEnum):
    """A process may use several frameworks, as when tf.data feeds JAX. The strongest claim says which one trains."""

    NONE = 0
    TORCH_MODEL = 1
    TORCH_IMPORTED = 2
    TENSORFLOW_SERVER = 3
    TENSORFLOW_EAGER = 4
    TENSORFLOW_SESSION = 5
    JAX_BACKEND = 6
    TORCH_OPTIMIZER = 7


@dataclass(frozen=True)
class Options:
    host_tracer_level: int = 2
    device_tracer_level: int = 1
    python_tracer_level: int = 0
    include_dataset_ops: bool = True
    enable_hlo_proto: bool = True

    @classmethod
    def of(cls, command: Header) -> Options:
        return cls(**{field.name: command[field.name] for field in fields(cls) if command.get(field.name) is not None})

    def changed(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]


class Busy(Exception):
    """The job's own profiler is running."""


class Tracer(abc.ABC):
    framework: str
    # The type of the frame that carries its traces.
    frame: str
    # Whether it starts on the training thread, between two steps. Otherwise a side thread starts it.
    starts_between_steps = False
    # The only thread that may stop the running profiler, if just one may. `pause` on that thread frees it.
    bound_to: threading.Thread | None = None

    @abc.abstractmethod
    def honours(self, option: str) -> bool: ...

    @abc.abstractmethod
    def start(self, options: Options) -> None: ...

    @abc.abstractmethod
    def stop(self) -> Encoder:
        """Free the profiler for its next user."""

    def is_ready(self) -> bool:
        """If not, the start is tried again later."""
        return True

    def device_memory(self) -> list[Memory]:
        """Of each device, always in one order. It is called on a side thread while the profiler runs."""
        return []

    def await_queued_work(self) -> None:  # noqa: B027
        """Called on a side thread ahead of `stop`, which would lose the work that the last step has only queued."""

    def pause(self, wait_for_device: bool) -> None:  # noqa: B027
        """Called on the training thread when the last step ends, ahead of `stop` on a side thread."""

    def can_stop_here(self) -> bool:
        return self.bound_to in (None, threading.current_thread())

    def ask_bound_thread(self, callback: Callable[[], object]) -> None:
        """Try once to have the thread that the profiler is bound to run `callback`."""
        if self.bound_to is threading.main_thread():
            main_thread.ask(callback)

    def trace_of_steps(self, steps: list[Header]) -> bytes:
        """A trace that has only these steps, for when the thread that the profiler is bound to does not stop it."""
        return b""

    def silence_in_child(self) -> None:  # noqa: B027
        """Called in a child that was forked while the profiler ran."""

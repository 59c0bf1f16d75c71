"""The frames of one capture. They are kept until an agent has them all, so that the next agent can get them too."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from .link import Header, Link


class Outbox:
    """Sending waits for the agent, so it is never for the training thread."""

    def __init__(self, link: Link, session: str, worker: str) -> None:
        self._link = link
        self._session = session
        self._worker = worker
        # An agent must get nothing of a capture before it has started it, since it would acknowledge and drop that.
        self._connection_number = link.connection_number
        # None once the capture cannot be sent again.
        self._kept: list[tuple[Header, bytes]] | None = []
        self._sending = threading.Lock()
        # Since when the kept frames have waited for another agent.
        self.stranded_at: float | None = None
        self.on_stranded: Callable[[], object] = lambda: None
        self._is_not_stranded = threading.Event()
        self._is_not_stranded.set()

    def describe(self) -> Header:
        """What the next agent needs in order to take the capture over."""
        return {"session": self._session, "worker": self._worker, "resumable": self._kept is not None}

    def send(self, kind: str, payload: bytes = b"", **fields: object) -> None:
        header = {"type": kind, "session": self._session, **fields}
        with self._sending:
            kept = self._kept
            if kept is not None:
                kept.append((header, payload))
            self._deliver(header, payload)

    def strand(self) -> bool:
        """The agent has gone. False if there is nothing to keep for the next."""
        if self._kept is not None and self.stranded_at is None:
            self._is_not_stranded.clear()
            self.stranded_at = time.monotonic()
            self.on_stranded()
        return self._kept is not None

    def send_again(self, connection_number: int) -> None:
        with self._sending:
            self._connection_number = connection_number
            self._end_stranding()
            for header, payload in self._kept or ():
                self._deliver(header, payload)

    def keep_nothing(self) -> None:
        self._kept = None
        self._end_stranding()

    def is_stranded(self) -> bool:
        return self.stranded_at is not None

    def await_taker(self, seconds: float) -> bool:
        """False if the frames are still stranded after `seconds`."""
        return self._is_not_stranded.wait(seconds)

    def await_agent(self) -> None:
        """Returns once an agent has shown that it reads, or none will take the capture over."""
        self._is_not_stranded.wait()
        self._link.await_reader()

    def _deliver(self, header: Header, payload: bytes) -> None:
        if not self._link.send(header, payload, self._connection_number):
            self.strand()

    def _end_stranding(self) -> None:
        self.stranded_at = None
        self._is_not_stranded.set()

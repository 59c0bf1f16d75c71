"""The connection to the agent. Two daemon threads do all the waiting.

A frame is two little-endian u32 lengths, a JSON header and a payload. The other end is collector/src/tracers/hook.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import queue
import socket
import stat
import struct
import termios
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._patching.guard import guarded, log, start_thread

Header = dict[str, Any]

_LENGTHS = struct.Struct("<II")
_RETRY_SECONDS = 0.25
# An agent that starts together with the job gets this long before the user is told that there is none.
_PATIENCE_SECONDS = 5.0
# Traces that wait for the agent may take this much of the job's memory.
MAX_WAITING_BYTES = 256 << 20
# An agent that reads nothing for this long is taken for frozen, and an exiting job leaves without it.
FROZEN_SECONDS = 3.0
_POLL_SECONDS = 0.005
# A payload goes in pieces, so that its progress shows.
_PIECE_BYTES = 4 << 20
# A smaller one, such as a heartbeat, goes in one call with its header.
_SMALL_PAYLOAD_BYTES = 16 << 10


def default_state_dir() -> str:
    host = os.environ.get("FLEETPROF_HOST_NAME")
    default = f"/tmp/fleetprof-{os.getuid()}/{f'agent-{host}' if host else 'agent'}"
    return os.environ.get("FLEETPROF_STATE_DIR") or default


class Link:
    def __init__(self, state_dir: str, identity: Header) -> None:
        self.state_dir = state_dir
        self.identity = identity
        # It runs on the link's thread, gets None when the agent has gone, and must not raise.
        self.on_command: Callable[[Header | None], object] = lambda command: None
        self._socket: socket.socket | None = None
        # Counts the connections, and so tells one agent from the next.
        self.connection_number = 0
        # Gives the latest capture of this process, which a new agent may take over.
        self.describe_capture: Callable[[], Header | None] = lambda: None
        self._sending = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], int]] = queue.SimpleQueue()
        self._counting = threading.RLock()
        self._waiting_bytes = 0
        self._sent_bytes = 0
        # When the agent was last known to be reading.
        self._read_at = 0.0
        # Why the last try to connect failed, until the user has been told of one.
        self._failure: OSError | None = None
        self._has_complained = False

    def start(self) -> None:
        for target in (self._listen, self._work):
            start_thread(target)

    def is_connected(self) -> bool:
        return self._socket is not None

    def identify(self, identity: Header) -> None:
        self.identity = identity
        self.later(self._greet)

    def later(self, job: Callable[[], object], size: int = 0) -> bool:
        """Queue work that may send. False if its `size` in bytes does not fit; the caller counts that loss."""
        with self._counting:
            if size and self._waiting_bytes + size > MAX_WAITING_BYTES:
                return False
            self._waiting_bytes += size
        self._jobs.put((job, size))
        return True

    def flushed(self) -> threading.Event:
        """It is set when all work that is queued now has been done."""
        flushed = threading.Event()
        self.later(flushed.set)
        return flushed

    def wait_until(self, is_done: Callable[[], bool], began: float, seconds: float) -> None:
        """For a process whose end `began` then. It gives up early if no agent is reading."""
        sent_bytes = self._sent_bytes
        while not is_done():
            now = time.monotonic()
            if self._has_read_since(sent_bytes):
                self._read_at = now
                sent_bytes = self._sent_bytes
            if now - max(self._read_at, began) > FROZEN_SECONDS or now - began > seconds:
                return
            time.sleep(_POLL_SECONDS)

    def _has_read_since(self, sent_bytes: int) -> bool:
        connection = self._socket
        if connection is None:
            return False
        try:
            # The kernel takes up to a bufferful whether or not the agent reads.
            buffer_bytes = connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
            return not _has_unread_bytes(connection) or self._sent_bytes - sent_bytes > 2 * buffer_bytes
        except (OSError, ValueError):
            # The socket may close at any moment.
            return False

    def await_reader(self) -> None:
        """Returns once the agent has shown that it reads, or has gone. It is never for the training thread."""
        self._greet()
        pause = _POLL_SECONDS
        with contextlib.suppress(OSError, ValueError):
            while (connection := self._socket) is not None and _has_unread_bytes(connection):
                time.sleep(pause)
                pause = min(2 * pause, _RETRY_SECONDS)
        self._read_at = time.monotonic()

    def send(self, header: Header, payload: bytes = b"", connection_number: int | None = None) -> bool:
        """Waits for the agent, so it is only for the link's own threads. False if that agent has gone."""
        encoded = json.dumps(header).encode()
        with self._sending, contextlib.suppress(OSError, ValueError):
            connection = self._socket
            if connection is None or connection_number not in (None, self.connection_number):
                return False
            # A profiler may have kept the GIL for seconds, in which `wait_until` could not look.
            if not _has_unread_bytes(connection):
                self._read_at = time.monotonic()
            head = _LENGTHS.pack(len(encoded), len(payload)) + encoded
            if len(payload) < _SMALL_PAYLOAD_BYTES:
                head, payload = head + payload, b""
            # A job that has reset SIGPIPE must not die with its agent.
            connection.sendall(head, socket.MSG_NOSIGNAL)
            for start in range(0, len(payload), _PIECE_BYTES):
                piece = memoryview(payload)[start : start + _PIECE_BYTES]
                connection.sendall(piece, socket.MSG_NOSIGNAL)
                self._sent_bytes += len(piece)
            return True
        return False

    def complain_if_never_attached(self) -> None:
        failure = self._failure
        if failure is not None and self.connection_number == 0 and not self._has_complained:
            self._has_complained = True
            log.warning("fleetprof: this process is not attached, and runs on: %s", _explain(failure, self.state_dir))

    def close_in_child(self) -> None:
        """A forked child that kept the socket open would hide its parent's exit."""
        if self._socket is not None:
            os.close(self._socket.detach())

    def _greet(self) -> None:
        self.send({"type": "hello", **self.identity, "capture": self.describe_capture()})

    def _work(self) -> None:
        run = guarded(_run_job)
        while True:
            job, size = self._jobs.get()
            run(job)
            del job
            with self._counting:
                self._waiting_bytes -= size

    def _connect(self, connection: socket.socket) -> None:
        folder = os.open(self.state_dir, os.O_PATH | os.O_DIRECTORY)
        try:
            # Anyone can make a folder in /tmp, and the job's graph is not for anyone.
            owner = os.fstat(folder).st_uid
            if owner not in (0, os.getuid()) and not _only_root_can_make(self.state_dir):
                raise _UntrustedFolder(f"{self.state_dir} belongs to uid {owner}, and any user could have made it")
            # A socket's path may have only 107 bytes, and the folder's descriptor gives it a short one.
            connection.connect(f"/proc/self/fd/{folder}/hook.sock")
        finally:
            os.close(folder)

    def _listen(self) -> None:
        began = time.monotonic()
        while True:
            try:
                self._converse()
            except OSError as error:
                self._failure = error
            if self._socket is not None:
                self._socket = None
                self.on_command(None)
            if time.monotonic() - began > _PATIENCE_SECONDS:
                self.complain_if_never_attached()
            time.sleep(_RETRY_SECONDS)

    def _converse(self) -> None:
        with contextlib.suppress(ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(None)
            self._connect(connection)
            self.connection_number += 1
            self._socket = connection
            self._greet()
            with connection.makefile("rb") as frames:
                while len(lengths := frames.read(_LENGTHS.size)) == _LENGTHS.size:
                    header_bytes, payload_bytes = _LENGTHS.unpack(lengths)
                    self.on_command(json.loads(frames.read(header_bytes + payload_bytes)[:header_bytes]))


class _UntrustedFolder(OSError):
    pass


def _only_root_can_make(path: str) -> bool:
    """Then whoever owns it was chosen by root, as for a host's one agent under systemd or Kubernetes."""
    parents = [parent.stat() for parent in Path(path).parents]
    return all(parent.st_uid == 0 and not parent.st_mode & (stat.S_IWGRP | stat.S_IWOTH) for parent in parents)


def _explain(failure: OSError, state_dir: str) -> str:
    if isinstance(failure, _UntrustedFolder):
        return f"{failure}. Give the agent a state folder under one that only root can write, such as /run."
    if isinstance(failure, PermissionError):
        return f"uid {os.getuid()} may not use {state_dir}. Run the agent as this user, or give it the umask 007."
    return (
        f"no agent listens in {state_dir} ({failure.strerror}). Start `fleetprof agent`, or set FLEETPROF_STATE_DIR to "
        "its state folder. The hook keeps trying."
    )


def _has_unread_bytes(connection: socket.socket) -> bool:
    return any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))


def _run_job(job: Callable[[], object]) -> None:
    job()

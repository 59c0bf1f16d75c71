"""The agent that a job under `FLEETPROF_ATTACH` brings along, so that its nodes need no daemon and no wrapper.

Each worker starts one. They take turns at being the host's agent, give way to a daemon, and end with their workers.
"""

from __future__ import annotations

import os
import select

from .. import _program
from .._patching.guard import guarded, log

# The shell leaves at once, so that the agent is no child for the job to wait for. A command in the background would
# get no stdin of its own.
_IN_BACKGROUND = 'exec 3<&0; "$@" <&3 3<&- &'
_OFF = ("", "0", "false")
_ON = ("1", "true")


def is_attach_wanted() -> bool:
    return os.environ.get("FLEETPROF_ATTACH", "").lower() not in _OFF


def _aggregator() -> str | None:
    # On the node of a `fleetprof run`, that is the agent.
    if not is_attach_wanted() or os.environ.get("FLEETPROF_RUN_NODE") == os.uname().nodename:
        return None
    value = os.environ["FLEETPROF_ATTACH"]
    return os.environ.get("FLEETPROF_AGGREGATOR") if value.lower() in _ON else value


class StandIn:
    def __init__(self) -> None:
        # The agent ends when the first closes, and the second closes when it has.
        self._lifeline: int | None = None
        self._exit_signal: int | None = None

    @guarded
    def start_if_wanted(self, state_dir: str, rank: int | None) -> None:
        aggregator = _aggregator()
        if not aggregator:
            return
        binary = _program.find()
        if binary is None:
            log.warning(
                "fleetprof: no agent can be started on %s, which lacks the fleetprof program. Install the whole "
                "package there, or set FLEETPROF_BINARY.",
                os.uname().nodename,
            )
            return
        prints_alerts = not rank and "FLEETPROF_RUN_NODE" not in os.environ
        command = [binary, "stand-in", "--aggregator", aggregator, "--state-dir", state_dir]
        self._start([*command, *["--alerts"] * prints_alerts])

    def _start(self, command: list[str]) -> None:
        import subprocess

        stdin, self._lifeline = os.pipe()
        self._exit_signal, stdout = os.pipe()
        try:
            shell = ["/bin/sh", "-c", _IN_BACKGROUND, "-", *command]
            subprocess.run(shell, stdin=stdin, stdout=stdout, start_new_session=True, check=False)
        finally:
            os.close(stdin)
            os.close(stdout)

    def dismiss(self, seconds: float) -> None:
        """A scheduler kills what is left when the worker has gone, so the agent gets this long to hand over."""
        lifeline, self._lifeline = self._lifeline, None
        if lifeline is not None and self._exit_signal is not None:
            os.close(lifeline)
            waiter = select.poll()
            waiter.register(self._exit_signal, select.POLLIN)
            waiter.poll(seconds * 1000)

"""Finds and runs the `fleetprof` program."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

_CAVEAT = "caveat: "
_BAD_USAGE = 2
_PARTIAL = 3


class Output(NamedTuple):
    stdout: bytes
    caveats: list[str]


def find() -> str | None:
    """A launcher's processes often lack the PATH of the environment that their Python is in."""
    import shutil

    named = os.environ.get("FLEETPROF_BINARY")
    beside_python = shutil.which("fleetprof", path=os.path.dirname(sys.executable))
    return (named and shutil.which(named)) or beside_python or shutil.which("fleetprof")


def run(*args: object) -> Output:
    """Runs a command on local files. Raises `ValueError` for bad usage, and `RuntimeError` for any other failure."""
    import subprocess

    program = find()
    if not program:
        raise RuntimeError("the fleetprof program is not on PATH. Install it, or name it in FLEETPROF_BINARY")
    # This would send a query to an aggregator, where the profile is not.
    environment = {name: value for name, value in os.environ.items() if name != "FLEETPROF_AGGREGATOR"}
    done = subprocess.run([program, *map(str, args)], capture_output=True, env=environment, stdin=subprocess.DEVNULL)
    said = done.stderr.decode(errors="replace").splitlines()
    if done.returncode not in (0, _PARTIAL):
        raise (ValueError if done.returncode == _BAD_USAGE else RuntimeError)("\n".join(said))
    return Output(done.stdout, [line.removeprefix(_CAVEAT) for line in said if line.startswith(_CAVEAT)])

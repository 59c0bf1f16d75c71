"""The shell on a real terminal."""

import os
import pty
import select

from conftest import BINARY, ROOT


def converse(cluster, *exchanges):
    ours, theirs = pty.openpty()
    command = [BINARY, "shell", ROOT / "integration-tests/fixtures/format-1"]
    shell = cluster.start(command, {"HOME": str(cluster.folder), "TERM": "xterm"}, stdin=theirs, stdout=theirs)
    for keys, expected in [("", ""), *exchanges]:
        os.write(ours, keys.encode())
        screen = ""
        while expected not in screen or "tfprof> " not in screen.rpartition(expected or "\0")[2]:
            assert select.select([ours], [], [], 20)[0], screen
            screen += os.read(ours, 1 << 16).decode(errors="replace")
    os.write(ours, b"\x04")
    assert shell.wait(20) == 0


def test_completion_and_history(cluster):
    converse(cluster, ("sco\t -max_d\t 1 -sel\t par\t,cpu\t -ho\t gp\t\r", "# parameters | cpu execution time"))
    typed = "scope -max_depth 1 -select params,cpu_micros -host gpu2"
    assert typed in (cluster.folder / ".fleetprof_history").read_text()
    converse(cluster, ("\x1b[A\r", "238.11k params"))

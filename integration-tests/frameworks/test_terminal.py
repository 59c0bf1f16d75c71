"""The shell on a real terminal."""

import os
import pty
import select
import shutil
import subprocess

from conftest import BINARY, ROOT, SHARED, run

PROFILE = ROOT / "integration-tests/fixtures/format-1"


def converse(cluster, *exchanges, profile=PROFILE):
    """Returns all that the terminal was sent."""
    ours, theirs = pty.openpty()
    command = [BINARY, "shell", profile]
    shell = cluster.start(command, {"HOME": str(cluster.folder), "TERM": "xterm"}, stdin=theirs, stdout=theirs)
    shown = ""
    for keys, expected in [("", ""), *exchanges]:
        os.write(ours, keys.encode())
        screen = ""
        while expected not in screen or "tfprof> " not in screen.rpartition(expected or "\0")[2]:
            assert select.select([ours], [], [], 20)[0], screen
            screen += os.read(ours, 1 << 16).decode(errors="replace")
        shown += screen
    os.write(ours, b"\x04")
    assert shell.wait(20) == 0
    return shown


def test_completion_and_history(cluster):
    converse(cluster, ("sco\t -max_d\t 1 -sel\t par\t,cpu\t -ho\t gp\t\r", "# parameters | cpu execution time"))
    typed = "scope -max_depth 1 -select params,cpu_micros -host gpu2"
    assert typed in (cluster.folder / ".fleetprof_history").read_text()
    assert (cluster.folder / ".fleetprof_history").stat().st_mode & 0o777 == 0o600
    converse(cluster, ("\x1b[A\r", "238.11k params"))


def test_completion_shows_no_name_that_would_drive_the_terminal(cluster, tmp_path):
    (traces,) = (SHARED / "corpus/tfprof/single_cnn/hosts").iterdir()
    for step, host in enumerate(["node-a", "node-b", "node-\x1b[2J\u202e"]):
        (tmp_path / "in" / host).mkdir(parents=True)
        shutil.copy(traces / f"run_meta_{step}.pb", tmp_path / "in" / host)
    run("merge", tmp_path / "in", "--out", tmp_path / "out")
    screen = converse(cluster, ("host node-\t\t", "node-b"), ("\x15hosts\r", "CLOCK"), profile=tmp_path / "out")
    assert "\x1b[2J" not in screen and "\u202e" not in screen and "\\u{202e}" in screen


def test_a_binary_answer_is_kept_from_the_terminal():
    ours, theirs = pty.openpty()
    done = subprocess.run([BINARY, "scope", PROFILE, "--format", "proto"], stdout=theirs, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"Redirect it" in done.stderr
    assert not select.select([ours], [], [], 0)[0]

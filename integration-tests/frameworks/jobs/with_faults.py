"""Runs an unedited job, with faults that a file turns on and off: with_faults.py SWITCH_FILE SCRIPT ARGS...

The job's sleeps stand for its input and its device, so the faults go there. The file holds one of:
a factor for the sleeps; "stuck", in Python; "gil", in native code that holds the GIL; "finish", to run out of time.
"""

import ctypes
import runpy
import sys
import time
from pathlib import Path

switch, script = Path(sys.argv[1]), Path(sys.argv[2])
real_sleep, real_monotonic = time.sleep, time.monotonic


def fault():
    is_the_jobs = Path(sys._getframe(2).f_code.co_filename).parent == script.parent
    return switch.read_text() if is_the_jobs else ""


def sleep(seconds):
    kind = fault()
    while kind == "stuck" == switch.read_text():
        real_sleep(0.05)
    if kind == "gil":
        ctypes.PyDLL(None).system(f"while grep -qs gil '{switch}'; do sleep 0.2; done".encode())
    real_sleep(seconds * (float(kind) if kind[:1].isdigit() else 1))


def monotonic():
    return real_monotonic() + (1e6 if fault() == "finish" else 0)


time.sleep, time.monotonic = sleep, monotonic
sys.argv, sys.path[0] = sys.argv[2:], str(script.parent)
runpy.run_path(str(script), run_name="__main__")

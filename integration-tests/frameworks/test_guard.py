"""No exception of a hook reaches the job."""

import ast
import json
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest
from conftest import ROOT, named
from test_jobs import PYTHONS, free_port

sys.path.insert(0, str(ROOT / "python"))
from fleetprof._patching.guard import guarded
from fleetprof._patching.intercept import wrap

JOBS = Path(__file__).parent / "jobs"
# Guards that these jobs make and never leave in their own process: threads that run for ever, and the hooks of a fork
# and of os._exit, which raise in a child.
NEVER_LEFT = {"Link._listen", "Link._work", "Heartbeat._run", "_in_child", "Termination._before_exit"}
# What hands a function to code that is not ours.
REGISTRARS = ("register", "queue_callback", "signal", "Thread(", "Timer", "settrace", "setprofile")


def test_every_entry_point_is_guarded_and_may_raise(cluster):
    for framework in PYTHONS:
        cluster.agent(framework)
    cluster.run("capture", "--detach", "--wait", "--duration-ms", 0, "--session-id", "faulty")
    made, raised = set(), set()
    for framework, python in PYTHONS.items():
        env = {**cluster.host_env(framework), "FLEETPROF_PROFILER_PORT": str(free_port())}
        job = cluster.start([python, JOBS / "faulty_hooks.py", framework], env, stdout=subprocess.PIPE)
        report = json.loads(job.communicate(timeout=200)[0].splitlines()[-1])
        assert job.returncode == 0, framework
        assert report["unguarded"] == [], framework
        made.update(report["made"])
        raised.update(report["raised"])
    assert {"attach", "step", "_at_exit", "_Watcher.find_spec"} <= raised
    assert made - raised <= NEVER_LEFT, ", ".join(made - raised - NEVER_LEFT)
    cluster.run("stop", "faulty")
    for framework in PYTHONS:
        assert "The hook failed in" in named(cluster.ask("hosts", "faulty"), framework)["reason"]


def test_no_source_hands_over_a_callback_without_its_guard():
    # The SQL client is no hook: it runs only where the user calls it.
    hook_files = [path for path in (ROOT / "python/fleetprof").rglob("*.py") if path.parent.name != "_sql"]
    trees = {path: ast.parse(path.read_text()) for path in hook_files}
    functions = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    decorated = {node.name for node in functions if "guarded" in map(ast.unparse, node.decorator_list)}
    for node in (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.Assign)):
        if "untraced_hook(" in ast.unparse(node.value):
            decorated.add(ast.unparse(node.targets[0]).removeprefix("self."))
    found = []
    for file, tree in trees.items():
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if file.name != "intercept.py" and f"{ast.unparse(call.func)}(".rpartition(".")[2].startswith(REGISTRARS):
                found.append(ast.unparse(call))
                words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(call)}
                has_no_function = found[-1].endswith(("(None)", "select.POLLIN)"))
                assert words & {"guarded", "untraced_hook", *decorated} or has_no_function, found[-1]
    assert "atexit.register(_at_exit)" in found


def fail(*_):
    raise ZeroDivisionError


def test_a_wrapper_calls_the_original_once_and_passes_on_what_it_gives():
    calls = []
    owner = types.SimpleNamespace(divide=lambda *args: calls.append(args) or divmod(*args))
    wrap(owner, "divide", before=fail, after=fail)
    assert owner.divide(7, 2) == (3, 1)
    with pytest.raises(TypeError):
        owner.divide(7, None)
    assert calls == [(7, 2), (7, None)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_what_the_jobs_signal_handler_raises_inside_a_hook_is_the_jobs(error):
    def handler(*_):
        raise error

    earlier = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(error):
            guarded(lambda: signal.raise_signal(signal.SIGUSR2))()
    finally:
        signal.signal(signal.SIGUSR2, earlier)

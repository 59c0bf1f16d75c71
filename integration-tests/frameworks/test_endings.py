"""However a job ends in mid-capture, it ends as it would alone, and soon, and its finished steps are kept."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import HOOKED, measures_time, named, wait_until
from test_jobs import PYTHONS, bare_puppet, steps_of  # noqa: F401

JOBS = Path(__file__).parent / "jobs"
# The hook puts a signal off for 8 s at most.
SIGNAL_SECONDS = 10


@pytest.fixture
def traced(bare_puppet):  # noqa: F811
    bare_puppet.begin_tracing()
    return bare_puppet


def is_trapped(process, number):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return bool(int(status["SigCgt"], 16) >> (number - 1) & 1)


def enter(puppet, code):
    """Start `code`, which does not return."""
    wait_until(lambda: is_trapped(puppet.job, signal.SIGTERM))
    puppet.do(f"print('ok', flush=True); {code}")
    time.sleep(0.2)


@pytest.mark.parametrize(
    "bare_puppet, number",
    [("torch", signal.SIGTERM), ("jax", signal.SIGHUP), ("tensorflow", signal.SIGUSR1)],
    indirect=["bare_puppet"],
)
def test_a_fatal_signal_keeps_the_finished_steps_and_still_kills(traced, number):
    enter(traced, "step(10**6)")
    traced.job.send_signal(number)
    assert traced.job.wait(SIGNAL_SECONDS) == -number
    host = traced.end()
    assert len(steps_of(host)) >= 3 and host["workers"][0]["events"] > 0
    assert f"ended by {number.name}" in json.dumps(traced.ask("hosts", traced.id))


def test_sigterm_to_a_torch_job_that_waits_in_native_code(traced):
    enter(traced, "wait_in_native_code()")
    traced.job.terminate()
    assert traced.job.wait(SIGNAL_SECONDS) == -signal.SIGTERM
    assert len(traced.end()["workers"][0]["steps"]) == 3


def test_sigterm_kills_a_job_that_keeps_the_gil(traced):
    enter(
        traced,
        "libc = ctypes.PyDLL(None); lock = bytes(64); libc.pthread_mutex_lock(lock); libc.pthread_mutex_lock(lock)",
    )
    traced.job.terminate()
    assert traced.job.wait(SIGNAL_SECONDS) == -signal.SIGTERM


def test_the_jobs_handlers_and_children_behave_as_they_do_alone(bare_puppet):  # noqa: F811
    puppet = bare_puppet
    assert not is_trapped(puppet.job, signal.SIGTERM)
    puppet.do("got = []; handler = lambda number, frame: got.append(number); signal.signal(signal.SIGUSR1, handler)")
    puppet.begin_tracing()
    wait_until(lambda: is_trapped(puppet.job, signal.SIGTERM))
    puppet.do("assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL")
    puppet.do("child = os.fork() or time.sleep(60); os.kill(child, signal.SIGTERM)")
    puppet.do("assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM")
    # Neither putting the default back nor holding the GIL for long is a signal.
    puppet.do("signal.signal(signal.SIGUSR2, signal.SIG_DFL); step(5); ctypes.PyDLL(None).sleep(3)")
    puppet.do("assert signal.signal(signal.SIGTERM, handler) is signal.SIG_DFL")
    puppet.job.send_signal(signal.SIGUSR1)
    puppet.job.terminate()
    puppet.do("until(lambda: len(got) == 2); step(2)")
    assert len(steps_of(puppet.end())) == 10

    wait_until(lambda: not is_trapped(puppet.job, signal.SIGHUP))
    puppet.job.terminate()
    puppet.do("until(lambda: len(got) == 3); assert sorted(got) == [signal.SIGUSR1, signal.SIGTERM, signal.SIGTERM]")


@pytest.mark.parametrize(
    "ending, status",
    [
        ("1 / 0", 1),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", -signal.SIGINT),
        ("os._exit(7)", 7),
        ("signal.signal(signal.SIGTERM, signal.SIG_DFL); os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_other_endings_keep_the_steps_and_the_status(traced, ending, status):
    traced.tell(ending)
    assert traced.job.wait(30) == status
    assert traced.job.stdout.read() == ""
    assert len(steps_of(traced.end())) == 3


def test_a_forked_torch_worker_keeps_its_steps(cluster):
    cluster.agent("a")
    cluster.run("capture", "--detach", "--wait", "--duration-ms", 0, "--session-id", "forked")
    job = cluster.start([PYTHONS["torch"], JOBS / "forked_worker.py"], {**HOOKED, **cluster.host_env("a")})
    assert job.wait(120) == 0
    cluster.run("stop", "forked")
    assert len(steps_of(named(cluster.ask("hosts", "forked"), "a"))) == 3


@pytest.fixture
def traced_much(traced):
    """Its trace is far larger than a socket's buffer."""
    traced.do("for _ in range(2000): work()")
    # This runs after the hook's, and leaves out the time that Python itself takes to exit.
    traced.do("at_exit = sys.modules['fleetprof._worker.attachment']._at_exit")
    traced.do("import atexit; atexit.unregister(at_exit)")
    traced.do("atexit.register(print, 'left', flush=True); atexit.register(at_exit)")
    return traced


@measures_time
def test_a_frozen_agent_holds_the_exit_for_less_than_five_seconds(traced_much):
    traced_much.the_agent.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    traced_much.job.stdin.close()
    assert traced_much.job.stdout.readline() == "left\n"
    assert time.monotonic() - began < 5
    assert traced_much.job.wait(30) == 0


def test_an_agent_that_is_only_slow_gets_a_large_trace_whole(traced_much):
    traced_much.do("kineto = sys.modules['fleetprof._torch.kineto']; encode = kineto.encode")
    traced_much.do("kineto.encode = lambda *args: (time.sleep(2), ctypes.PyDLL(None).sleep(4), encode(*args))[2]")
    traced_much.the_agent.send_signal(signal.SIGSTOP)
    traced_much.job.stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        traced_much.job.wait(1)
    traced_much.the_agent.send_signal(signal.SIGCONT)
    assert traced_much.job.wait(60) == 0
    wait_until(lambda: not traced_much.workers())
    assert len(steps_of(traced_much.end())) == 2003

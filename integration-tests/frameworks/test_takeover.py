"""A capture by a framework's own profiler outlives its agent, and a limit that ends it keeps its steps."""

import json
import time

import pytest
from conftest import named, wait_until
from test_jobs import Puppet, bare_puppet, in_a_row, steps_of  # noqa: F401


@pytest.fixture
def orphaned(bare_puppet):  # noqa: F811
    """It has traced three steps, and its agent is dead."""
    bare_puppet.begin_tracing()
    wait_until(lambda: "pid" in (bare_puppet.folder / "a/sessions.json").read_text())
    bare_puppet.the_agent.kill()
    bare_puppet.the_agent.wait()
    return bare_puppet


def start_next_agent(puppet):
    puppet.agent("a")
    puppet.do("until(lambda: not hook().controller.capture.outbox.is_stranded())")


@pytest.mark.parametrize("bare_puppet", ["torch", "jax"], indirect=True)
def test_the_next_agent_gets_the_steps_from_before_and_after_it_came(orphaned):
    orphaned.do("step(2)")
    start_next_agent(orphaned)
    orphaned.do("step(2)")
    steps = steps_of(orphaned.end())
    assert len(steps) >= 7 and in_a_row(steps, len(steps))


def test_a_timed_capture_stops_tracing_with_no_agent_and_keeps_its_steps(orphaned):
    orphaned.do("until(lambda: not is_tracing())")
    start_next_agent(orphaned)
    assert len(steps_of(orphaned.end())) == 3
    assert "had no agent" in json.dumps(orphaned.ask("hosts", orphaned.id))


def test_a_trace_that_no_agent_comes_for_is_dropped(bare_puppet):  # noqa: F811
    bare_puppet.do("hooks = sys.modules['fleetprof._capture.controller']; hooks._TRACE_ALONE_SECONDS = 0.2")
    bare_puppet.do("hooks._KEEP_TRACE_SECONDS = 0.5")
    bare_puppet.begin("--steps", 1000)
    bare_puppet.do("until(is_tracing, step)")
    bare_puppet.the_agent.kill()
    bare_puppet.do("until(lambda: hook().controller.capture is None and not is_tracing(), step)")


def test_a_job_that_exits_waits_briefly_for_the_next_agent(orphaned):
    orphaned.job.stdin.close()
    orphaned.agent("a")
    assert orphaned.job.wait(30) == 0
    assert len(steps_of(orphaned.end())) == 3


def test_a_job_with_no_agent_left_exits_within_five_seconds(orphaned):
    orphaned.do("at_exit = sys.modules['fleetprof._worker.attachment']._at_exit")
    orphaned.do("import atexit; atexit.unregister(at_exit)")
    orphaned.do("atexit.register(print, 'left', flush=True); atexit.register(at_exit)")
    began = time.monotonic()
    orphaned.job.stdin.close()
    assert orphaned.job.stdout.readline() == "left\n"
    assert time.monotonic() - began < 5


class PuppetBesideAnotherRun(Puppet):
    """The host's only agent is the `fleetprof run` of another job."""

    def agent(self, host):
        self.other_run = self.launch(host, "sleep", 600, env={"FLEETPROF_HOST_NAME": host})
        wait_until(lambda: self.ask("status")["hosts"])

    def launch(self, host, *command, env=None, **options):
        return super().launch(host, *command, env={**(env or {}), "FLEETPROF_HOST_NAME": host}, **options)


def test_a_capture_survives_the_run_that_was_the_agent(tmp_path):
    puppet = PuppetBesideAnotherRun(tmp_path, "torch")
    try:
        puppet.begin_tracing()
        puppet.other_run.terminate()
        puppet.other_run.wait(30)
        puppet.do("step(2); until(lambda: not hook().controller.capture.outbox.is_stranded())")
        assert len(steps_of(puppet.end())) == 5
    finally:
        puppet.job.stdin.close()
        puppet.close()


def test_a_capture_that_reaches_its_limit_keeps_its_steps(bare_puppet):  # noqa: F811
    bare_puppet.begin("--steps", 10000, "--max-session-duration-ms", 3000)
    bare_puppet.do("until(is_done, step)")
    wait_until(lambda: (bare_puppet.session(bare_puppet.id) / "manifest.json").exists())
    (worker,) = named(bare_puppet.ask("hosts", bare_puppet.id), "a")["workers"]
    assert len(worker["steps"]) >= 3 and worker["events"] > 0

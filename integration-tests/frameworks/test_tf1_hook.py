"""What the hook counts as a step, and that nothing it meets harms the job."""

import signal
import subprocess
from pathlib import Path

import pytest
from conftest import Cluster, named, wait_until


class Puppet(Cluster):
    def __init__(self, folder):
        # Longer than the path of a Unix socket may be.
        super().__init__(folder / ("long" * 30))
        script = Path(__file__).parent / "jobs/puppet.py"
        self.job = self.python("a", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.do("step(); step()")
        self.restart_agent()

    def restart_agent(self):
        self.the_agent = self.agent("a")
        wait_until(self.workers)

    def do(self, code):
        print(code, file=self.job.stdin, flush=True)
        assert self.job.stdout.readline() == "ok\n"

    def begin(self, *options):
        self.do("controller = fleetprof._worker.attachment.current().controller; before = controller.capture")
        self.id = self.run("capture", "--detach", *(options or ["--duration-ms", 0])).stdout.decode().strip()
        self.do("while controller.capture in (None, before): __import__('time').sleep(0.01)")

    def end(self, by_itself=False):
        if by_itself:
            wait_until(lambda: not self.ask("status")["sessions"], 20)
        self.run("stop", self.id)
        return named(self.ask("hosts", self.id), "a")

    def capture(self, code, *options):
        self.begin(*options)
        self.do(code)
        return self.end(by_itself=bool(options))


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    puppet = Puppet(tmp_path_factory.mktemp("hook"))
    yield puppet
    puppet.close()


def steps_of(host):
    assert host["status"] == "complete", host["reason"]
    return host["workers"][0]["steps"]


def test_an_attached_job_that_runs_no_step_is_idle(puppet, tmp_path):
    saved = f"saver.save(session, '{tmp_path}/model')"
    host = puppet.capture(f"for _ in range(2): session.run(start); saver.restore(session, {saved})")
    assert host["status"] == "idle" and "no step ran" in host["reason"]


def test_flops_use_run_time_shapes_and_the_jobs_graph_keeps_its_own(puppet):
    assert len(steps_of(puppet.capture("step(); step(); step()", "--steps", 2))) == 2
    assert named(puppet.ask("scope", puppet.id), "product")["float_ops"] == 2 * 5 * 8 * 4
    puppet.do("step(rows=7); assert features.shape.as_list() == [None, 8]")


def test_two_calls_in_each_iteration_are_one_step(puppet):
    iteration = "session.run(train, {features: session.run(batch)})"
    puppet.do(f"step(); session.run(batch); [{iteration} for _ in range(3)]")
    assert len(steps_of(puppet.capture(f"for _ in range(3): {iteration}", "--steps", 3))) == 3
    root = puppet.ask("scope", puppet.id)
    assert named(root, "batch")["total_run_count"] > 0 and named(root, "GradientDescent")["total_run_count"] > 0


def test_the_jobs_own_options_and_errors_are_untouched(puppet):
    puppet.begin()
    puppet.do("o, m = tf.RunOptions(output_partition_graphs=True), tf.RunMetadata(); step(options=o, run_metadata=m)")
    puppet.do("assert m.partition_graphs and not m.HasField('step_stats') and not o.trace_level")
    puppet.do("step(options=tf.RunOptions(trace_level=3), run_metadata=m); assert m.step_stats.dev_stats")
    puppet.do("import pytest; pytest.raises(tf.errors.InvalidArgumentError, session.run, loss)")
    puppet.do("pytest.raises(ValueError, session.run, 'absent:0'); pytest.raises(TypeError, session.run, None)")
    assert len(steps_of(puppet.end())) == 2


def test_a_fault_in_the_hook_is_a_loss_and_no_exception(puppet):
    puppet.do("export = fleetprof._tensorflow.graph.GraphExport; news = export.news; export.news = lambda *_: 1 / 0")
    host = puppet.capture("step(); step()")
    puppet.do("export.news = news")
    assert host["status"] == "partial" and "ZeroDivisionError" in host["reason"]
    assert host["workers"][0]["events"] > 0


def test_a_frozen_agent_never_holds_up_training_and_drops_are_counted(puppet):
    puppet.do("fleetprof._agent.link.MAX_WAITING_BYTES = 50_000")
    puppet.begin()
    puppet.the_agent.send_signal(signal.SIGSTOP)
    puppet.do("for _ in range(500): step()")
    puppet.the_agent.send_signal(signal.SIGCONT)
    host = puppet.end()
    puppet.do("fleetprof._agent.link.MAX_WAITING_BYTES = 256 << 20")
    assert host["status"] == "partial"
    assert f"dropped {500 - len(host['workers'][0]['steps'])} traced calls" in host["reason"]


def test_the_job_outlives_its_agent_and_attaches_to_the_next(puppet):
    puppet.begin()
    puppet.do("step()")
    puppet.the_agent.kill()
    puppet.do("for _ in range(50): step()")
    wait_until(lambda: not puppet.ask("status")["hosts"][0]["connected"])
    puppet.restart_agent()
    assert "restarted" in puppet.end()["reason"]
    assert len(steps_of(puppet.capture("step(); step()", "--steps", 2))) == 2


def test_a_forked_child_is_no_worker(puppet):
    puppet.do("import os; child = os.fork() or os._exit(fleetprof._worker.attachment.current() is not None)")
    puppet.do("assert os.waitpid(child, 0)[1] == 0")
    assert len(puppet.workers()) == 1


def test_marked_steps_keep_the_jobs_numbers(puppet):
    loop = "for n in range(100, 110): fleetprof.step(n); step(); step()"
    assert steps_of(puppet.capture(loop, "--start-step", 104, "--steps", 3)) == [104, 105, 106]
    assert named(puppet.ask("scope", puppet.id, "-step", 105), "loss")["run_count"] == 2


def test_a_job_that_ends_in_mid_session_hands_over_its_steps(puppet):
    puppet.begin()
    puppet.do("fleetprof.step(200); step()")
    puppet.job.stdin.close()
    assert puppet.job.wait() == 0
    assert steps_of(puppet.end()) == [200]

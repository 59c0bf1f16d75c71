"""Real processes on real sockets. `.ci/frameworks` runs these tests, in a network namespace of their own."""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("FLEETPROF_BINARY", str(ROOT / "target/debug/fleetprof"))
SHARED = Path(os.environ.get("FLEETPROF_SHARED", ROOT.parent / "shared"))

os.environ.update(JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", TF_CPP_MIN_LOG_LEVEL="2")
os.environ.update(PYTHONPATH=str(ROOT / "python"), FLEETPROF_BINARY=BINARY)
# The hooks as `fleetprof run` loads them, for a job whose signals and status a test needs first-hand.
HOOKED = {"PYTHONPATH": os.pathsep.join([str(ROOT / "python/fleetprof/_boot"), str(ROOT / "python")])}
# For a test that judges times which it measures in a real job. A slow spell of a shared machine can spoil one try.
measures_time = pytest.mark.flaky(reruns=1)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left to .ci/full")


def pytest_sessionstart(session):
    # A run in the background inherits these as ignored, and would pass that on to its jobs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("The frameworks' servers listen on every interface. Run these tests with .ci/frameworks.")


def run(*args, code=0, **options):
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, timeout=120, **options)
    assert done.returncode == code, done.stderr.decode()
    return done


def ask(*args):
    return json.loads(run(*args, "--format", "json").stdout)


def named(answer, name):
    return next(item for item in answer.get("hosts") or answer["children"] if item["name"] == name)


def wait_until(holds, seconds=90):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def kill_children(process):
    """A job outlives a `run` that is killed, and some jobs never end."""
    with suppress(OSError):
        for file in Path(f"/proc/{process.pid}/task").glob("*/children"):
            for pid in file.read_text().split():
                os.kill(int(pid), signal.SIGKILL)


class Cluster:
    """An aggregator, and the processes that are ended with it."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.aggregator = self.start(
            [BINARY, "aggregator", "--listen", "127.0.0.1:0", "--repository-root", folder / "repository"],
            stdout=subprocess.PIPE,
        )
        addresses = dict(word.split("=") for word in self.aggregator.stdout.readline().decode().split()[1:])
        self.address, self.http = addresses["grpc"], addresses["http"]

    def start(self, command, env=None, **options):
        self.processes.append(subprocess.Popen(list(map(str, command)), env={**os.environ, **(env or {})}, **options))
        return self.processes[-1]

    def host_env(self, host):
        return {"FLEETPROF_STATE_DIR": str(self.folder / host)}

    def agent(self, host, *args, env=None):
        command = [BINARY, "agent", "--aggregator", self.address, "--host-name", host, *args]
        agent = self.start(command, {**self.host_env(host), **(env or {})})
        wait_until(lambda: any(known["name"] == host and known["connected"] for known in self.ask("status")["hosts"]))
        return agent

    def python(self, host, *args, env=None, **options):
        return self.start([sys.executable, *args], {**self.host_env(host), **(env or {})}, **options)

    def run(self, *args, **options):
        return run(*args, "--aggregator", self.address, **options)

    def ask(self, *args):
        return ask(*args, "--aggregator", self.address)

    def workers(self):
        return [worker for host in self.ask("status")["hosts"] for worker in host["workers"]]

    def session(self, session_id):
        return self.folder / "repository" / session_id

    def manifest(self, session_id):
        return json.loads((self.session(session_id) / "manifest.json").read_text())

    def close(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                kill_children(process)
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    """The messages and stubs that grpcio generates for the TensorFlow services."""
    out = tmp_path_factory.mktemp("stubs")
    source = out / "fleetprof_profiler.proto"
    source.write_text((ROOT / "proto/tensorflow/profiler.proto").read_text())
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{out}", f"--python_out={out}", f"--grpc_python_out={out}"]
    subprocess.run([*protoc, source], check=True)
    return out


@pytest.fixture(scope="session")
def oracle():
    """Real tfprof, as the reference corpus drives it."""
    sys.path.insert(0, str(SHARED / "corpus/tfprof/make"))
    return importlib.import_module("oracle")

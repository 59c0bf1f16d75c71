"""Servers of one Unix user, and clients of another. Only root can be both."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, wait_until

ROOT_USER, OWNER, STRANGER = 0, 60001, 60002
TOKEN = {"FLEETPROF_TOKEN": "s3cret"}
REFUSAL = f"only its own Unix user (uid {OWNER}) and root, and you are uid {STRANGER}"


class Machine:
    """A folder that every user can use, with a copy of the binary."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.chmod(0o1777)
        self.binary = shutil.copy(BINARY, folder)

    def as_user(self, user, env):
        return {"user": user, "group": user, "extra_groups": [], "cwd": self.folder, "env": env or {}, "text": True}

    def start(self, user, *args, env=None, **options):
        self.processes.append(subprocess.Popen([self.binary, *args], **self.as_user(user, env), **options))
        return self.processes[-1]

    def serve(self, *args, lines=1, env=None):
        """Starts one of the owner's servers, and returns its addresses by name."""
        server = self.start(OWNER, *args, env=env, stdout=subprocess.PIPE)
        words = [word for _ in range(lines) for word in server.stdout.readline().split()[1:]]
        return dict(word.split("=") for word in words)

    def aggregator(self, *flags, host="127.0.0.1", env=None):
        addresses = ["--listen", f"{host}:0", "--stock-listen", f"{host}:0"]
        return self.serve("aggregator", *addresses, *flags, lines=2, env=env)

    def run(self, user, *args, env=None):
        return subprocess.run([self.binary, *args], capture_output=True, timeout=60, **self.as_user(user, env))

    def curl(self, user, url, *flags):
        """The reply with its headers and trailers."""
        command = [shutil.which("curl"), "--silent", "--include", "--globoff", *flags, url]
        return subprocess.run(command, capture_output=True, timeout=60, **self.as_user(user, None)).stdout

    def call(self, user, address, method):
        """Calls a gRPC method with an empty message and no token, as a stock client would."""
        (self.folder / "empty").write_bytes(bytes(5))
        (self.folder / "empty").chmod(0o644)
        flags = ["--http2-prior-knowledge", "--header", "content-type: application/grpc", "--data-binary", "@empty"]
        # A refusal may come before the message is sent. The stream is then reset, and curl drops the reply.
        replies = (self.curl(user, f"http://{address}/{method}", *flags) for _ in range(10))
        return next(filter(None, replies), "")

    def may_trace(self, user, address):
        reply = self.call(user, address, "tensorflow.ProfilerService/Terminate")
        assert "grpc-status: " in reply
        return "grpc-status: 0" in reply


@pytest.fixture
def machine():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.chown(folder, OWNER, OWNER)
        except OSError:
            pytest.fail("These tests run programs as other users. Run them as root.")
        machine = Machine(Path(folder))
        yield machine
        for process in machine.processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_the_default_aggregator_is_its_owners_and_roots(machine, host):
    server = machine.aggregator(host=host)
    remote, pages = ["--aggregator", server["grpc"]], f"http://{server['http']}"
    for user in (OWNER, ROOT_USER):
        assert machine.run(user, "sessions", *remote).returncode == 0
        assert "200 OK" in machine.curl(user, f"{pages}/api/sessions")
        assert machine.may_trace(user, server["grpc"]) and machine.may_trace(user, server["stock"])

    for words in ("status", "sessions", "top s", "fetch s --out copy", "stop s", "capture --detach"):
        refused = machine.run(STRANGER, *words.split(), *remote, env=TOKEN)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert REFUSAL in refused.stderr and "--token-file" in refused.stderr
    for path in ("/", "/api/sessions", "/metrics"):
        assert REFUSAL in machine.curl(STRANGER, pages + path)
    assert "403 Forbidden" in machine.curl(STRANGER, f"{pages}/api/sessions", "--json", "{}")
    assert not machine.may_trace(STRANGER, server["grpc"]) and not machine.may_trace(STRANGER, server["stock"])
    log = machine.folder / "agent.log"
    with log.open("w") as stderr:
        machine.start(STRANGER, "agent", *remote, "--state-dir", "state", stderr=stderr)
    wait_until(lambda: REFUSAL in log.read_text())

    assert "200 OK" in machine.curl(STRANGER, f"{pages}/healthz")
    assert "grpc-status: 0" in machine.call(STRANGER, server["grpc"], "grpc.health.v1.Health/Check")


def test_the_ui_is_its_owners_from_either_kind_of_socket(machine):
    shutil.copytree(ROOT / "integration-tests/fixtures/straggler", machine.folder / "profile")
    subprocess.run(["chown", "-R", str(OWNER), machine.folder / "profile"], check=True)
    port = machine.serve("ui", "profile", "--http", "127.0.0.1:0")["http"].rpartition(":")[2]
    for host in ("127.0.0.1", "[::ffff:127.0.0.1]"):
        url = f"http://{host}:{port}/api/sessions/profile/overview"
        assert "200 OK" in machine.curl(OWNER, url)
        assert REFUSAL in machine.curl(STRANGER, url)


def test_a_token_lets_in_another_users_agent_and_is_asked_of_everyone(machine):
    server = machine.aggregator(env=TOKEN)
    remote = ["--aggregator", server["grpc"]]
    machine.start(STRANGER, "agent", *remote, "--state-dir", "state", "--host-name", "theirs", env=TOKEN)
    wait_until(lambda: "theirs" in machine.run(STRANGER, "status", *remote, env=TOKEN).stdout)
    for user in (ROOT_USER, OWNER, STRANGER):
        assert "needs a token" in machine.run(user, "status", *remote).stderr
    assert machine.may_trace(OWNER, server["stock"]) and not machine.may_trace(STRANGER, server["stock"])


def test_insecure_lets_everyone_in(machine):
    server = machine.aggregator("--insecure")
    assert machine.run(STRANGER, "status", "--aggregator", server["grpc"]).returncode == 0
    assert "200 OK" in machine.curl(STRANGER, f"http://{server['http']}/api/sessions")
    assert machine.may_trace(STRANGER, server["stock"])


@pytest.mark.parametrize("parent, attaches", [("/run", True), ("/tmp", False)])
def test_a_root_job_trusts_another_users_agent_only_where_root_placed_it(machine, parent, attaches):
    """The first is the Kubernetes files' case. Any user could have made the second folder."""
    remote = ["--aggregator", machine.aggregator()["grpc"]]
    with tempfile.TemporaryDirectory(dir=parent) as state:
        os.chown(state, OWNER, OWNER)
        agent = machine.start(OWNER, "agent", *remote, "--state-dir", state)
        wait_until(Path(state, "hook.sock").exists)
        job = f"import fleetprof, time; fleetprof.attach('{state}'); time.sleep(0.5)"
        job += "; print(fleetprof._worker.attachment.current().link.is_connected())"
        done = subprocess.run([sys.executable, "-c", job], capture_output=True, text=True)
        assert done.stdout == f"{attaches}\n" and ("any user could have made it" in done.stderr) != attaches
        agent.kill()
        agent.wait()

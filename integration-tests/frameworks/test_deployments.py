"""The commands and variables of the Kubernetes files and the systemd units, run here with no cluster and no systemd."""

import contextlib
import json
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, SHARED, run, wait_until
from test_jobs import PYTHONS

TOKEN = secrets.token_hex(32)
# Kept for documentation, and given only to the loopback device of the tests' own network namespace.
HEAD = "192.0.2.1"


@contextlib.contextmanager
def head_address():
    """An address of this machine that does not count as loopback."""
    subprocess.run(["ip", "address", "add", f"{HEAD}/32", "dev", "lo"], check=True)
    try:
        yield HEAD
    finally:
        subprocess.run(["ip", "address", "delete", f"{HEAD}/32", "dev", "lo"], check=True)


@pytest.fixture
def start():
    processes = []

    def start(args, env):
        processes.append(subprocess.Popen([BINARY, *map(str, args)], env=env, stdout=subprocess.PIPE))
        if args[0] == "aggregator":
            assert processes[-1].stdout.readline().startswith(b"listening")
        return processes[-1]

    with head_address():
        yield start
        for process in processes:
            process.kill()
            process.wait()


def container(file):
    # Of the tests' environments, only PyTorch's has a YAML parser.
    to_json = "import json, sys, yaml; json.dump(next(yaml.safe_load_all(sys.stdin)), sys.stdout)"
    source = (ROOT / "config/kubernetes" / file).read_bytes()
    workload = json.loads(subprocess.check_output([PYTHONS["torch"], "-c", to_json], input=source))
    (only,) = workload["spec"]["template"]["spec"]["containers"]
    return only


def pod(container, volume):
    """Its arguments and variables, with the volume, the Service, the Secret and the node's name filled in."""
    (mount,) = container["volumeMounts"]
    args = [arg.replace("fleetprof:", f"{HEAD}:").replace(mount["mountPath"], str(volume)) for arg in container["args"]]
    sources = {"secretKeyRef": TOKEN, "fieldRef": "node"}
    return args, {it["name"]: it.get("value") or sources[next(iter(it["valueFrom"]))] for it in container["env"]}


def unit(file, folder):
    """Its arguments and variables, with systemd's own variables filled in."""
    lines = [line.partition("=") for line in (ROOT / "config/systemd" / file).read_text().splitlines()]
    (command,) = (value for key, _, value in lines if key == "ExecStart")
    command = command.replace("${CREDENTIALS_DIRECTORY}", str(folder)).replace("${STATE_DIRECTORY}", f"{folder}/state")
    return command.split()[1:], dict(value.split("=") for key, _, value in lines if key == "Environment")


def curl(*args):
    return subprocess.run(["curl", "--silent", "--fail", *args], capture_output=True, timeout=60)


def user(*args, host=HEAD, tls="true", code=0):
    env = {"FLEETPROF_TOKEN": TOKEN, "FLEETPROF_TLS_FROM_TOKEN": tls, "FLEETPROF_AGGREGATOR": f"{host}:7420"}
    return run(*args, env=env, code=code).stdout


def is_connected():
    return any(host["connected"] for host in json.loads(user("status", "--format", "json"))["hosts"])


def assert_nothing_is_served_in_the_clear():
    user("status", tls="false", code=1)
    assert curl(f"http://{HEAD}:7421/healthz").returncode != 0


def test_the_kubernetes_files_speak_tls_and_outlive_a_restart(start, tmp_path):
    server = container("aggregator.yaml")
    aggregator = start(*pod(server, tmp_path / "data"))
    args, env = pod(container("agent.yaml"), tmp_path / "run")
    (tmp_path / "traces").mkdir()
    start([*args, "--watch", tmp_path / "traces"], env)
    wait_until(is_connected)
    assert_nothing_is_served_in_the_clear()

    # The kubelet checks no certificate.
    probe = server["readinessProbe"]["httpGet"]
    (port,) = (it["containerPort"] for it in server["ports"] if it["name"] == probe["port"])
    assert curl("--insecure", f"{probe['scheme'].lower()}://{HEAD}:{port}{probe['path']}").stdout == b"ok\n"
    authority = tmp_path / "ca.pem"
    authority.write_bytes(user("authority"))

    aggregator.terminate()
    assert aggregator.wait(60) == 0
    start(*pod(server, tmp_path / "data"))
    wait_until(is_connected)
    scrape = ["--cacert", authority, "--oauth2-bearer", TOKEN, "--resolve", f"fleetprof:{port}:{HEAD}"]
    assert b"fleetprof_agent_connected" in curl(*scrape, f"https://fleetprof:{port}/metrics").stdout

    # A forwarded port arrives over the pod's loopback.
    shutil.copy(SHARED / "corpus/xspace/tf_healthy/node-a.xplane.pb", tmp_path / "traces")
    stored = user("capture", "--duration-ms", 50, "--session-id", "first", host="localhost")
    assert Path(stored.decode().strip()) == tmp_path / "data/sessions/first"
    assert b"first" in curl("--user", f"anyone:{TOKEN}", f"http://localhost:{port}/api/sessions").stdout
    assert curl(f"http://localhost:{port}/api/sessions").returncode != 0


def test_the_systemd_units_speak_tls(start, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    start(*unit("fleetprof-aggregator.service", tmp_path))
    args, env = unit("fleetprof-agent@.service", tmp_path)
    start(args, {**env, "FLEETPROF_AGGREGATOR": f"{HEAD}:7420", "FLEETPROF_STATE_DIR": str(tmp_path / "agent")})
    wait_until(is_connected)
    assert_nothing_is_served_in_the_clear()

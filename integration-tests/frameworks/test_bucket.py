"""A repository on a real S3-compatible server: rclone's, which keeps each object as a file that the tests can see."""

import filecmp
import json
import os
import random
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from conftest import BINARY, SHARED, Cluster, ask, run, wait_until

URL = "s3://profiles/team/a"
HOST = "nœud 7=%"


class Server:
    def __init__(self, folder):
        self.data = folder / "s3"
        self.prefix = self.data / "profiles/team/a"
        (self.data / "profiles").mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.log = folder / "s3.log"
        self.start()

    def start(self):
        command = [os.environ["RCLONE"], "serve", "s3", self.data, "--addr", f"127.0.0.1:{self.port}"]
        options = ["--auth-key", "tester,secret", "--config", "", "--log-file", self.log]
        self.process = subprocess.Popen(
            [*command, *options, "--local-no-preallocate", "--cache-dir", self.data.parent / "s3-cache"]
        )

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(listens)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def sessions(self):
        return sorted(path.parent.name for path in self.prefix.glob("*/manifest.json"))


class OnBucket(Cluster):
    def __init__(self, folder, *flags):
        self.folder, self.processes, self.log = folder, [], folder / "log"
        self.cache = folder / "work/profiles+team+a"
        folder.mkdir(exist_ok=True)
        command = [BINARY, "aggregator", "--listen", "127.0.0.1:0", "--repository-root", URL]
        with self.log.open("a") as log:
            command += ["--work-dir", folder / "work", *flags]
            self.aggregator = self.start(command, stdout=subprocess.PIPE, stderr=log)
        line = self.aggregator.stdout.readline().decode()
        assert line, self.log.read_text()
        self.address, self.http = (word.partition("=")[2] for word in line.split()[1:])

    def with_agent(self):
        (self.folder / "traces").mkdir(exist_ok=True)
        self.agent(HOST, "--watch", self.folder / "traces")
        return self

    def capture(self, session_id, *flags):
        shutil.copy(
            SHARED / "corpus/xspace/tf_healthy/node-a.xplane.pb", self.folder / f"traces/{session_id}.xplane.pb"
        )
        return self.run("capture", "--duration-ms", 50, "--session-id", session_id, *flags)

    def sessions(self):
        return {session["session_id"]: session for session in self.ask("sessions")["sessions"]}

    def get(self, path):
        with urllib.request.urlopen(f"http://{self.http}{path}") as reply:
            return json.load(reply)


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    server = Server(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    # Should the guard ever break, this test's own socket is all that gets asked for credentials.
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{decoy.getsockname()[1]}")
        yield server
        server.stop()
        assert not select.select([decoy], [], [], 0)[0], "it asked a metadata service"


@pytest.fixture
def start(server, tmp_path):
    started = []
    yield lambda name, *flags: started.append(OnBucket(tmp_path / name, *flags)) or started[-1]
    for cluster in started:
        cluster.close()


def files(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())


def assert_same_files(a, b):
    assert files(a) == files(b) and len(files(a)) > 7
    assert filecmp.cmpfiles(a, b, files(a), shallow=False)[1:] == ([], [])


def test_a_fresh_aggregator_serves_what_another_stored(server, start, tmp_path):
    first = start("first").with_agent()
    assert first.capture("one").stdout.decode() == f"{URL}/one\n"
    first.close()
    original = first.cache / "one"
    assert_same_files(original, server.prefix / "one")
    written = {path: path.stat().st_ctime_ns for path in (server.prefix / "one").rglob("*") if path.is_file()}
    assert written[server.prefix / "one/manifest.json"] == max(written.values())

    fresh = start("fresh").with_agent()
    assert [(it["path"], it["state"]) for it in fresh.sessions().values()] == [(f"{URL}/one", "complete")]
    assert not (fresh.cache / "one").exists()
    assert fresh.get("/api/sessions/one/query/top") == ask("top", original)
    assert fresh.get("/api/sessions/one/overview") and fresh.get("/api/sessions")["sessions"]
    for tool in ("hosts", "top", "op", "diagnose"):
        assert fresh.ask(tool, "one") == ask(tool, original) == ask(tool, f"{URL}/one")
    fresh.run("fetch", "one", "--out", tmp_path / "fetched")
    run("fetch", f"{URL}/one", "--out", tmp_path / "direct")
    assert_same_files(original, tmp_path / "fetched")
    assert_same_files(original, tmp_path / "direct")
    run("merge", f"{URL}/one", "--out", tmp_path / "merged")
    assert ask("top", tmp_path / "merged") == ask("top", original)
    assert b"already" in fresh.run("capture", "--session-id", "one", code=1).stderr
    assert b"no manifest.json" in run("top", f"{URL}/two", code=1).stderr

    nodes = server.prefix / "one/nodes.parquet"
    nodes.write_bytes(nodes.read_bytes()[::-1])
    assert f"{URL}/one/nodes.parquet is damaged".encode() in run("top", f"{URL}/one", code=1).stderr


def test_an_outage_and_a_kill_lose_nothing_and_only_copies_leave_the_cache(server, start):
    first = start("first").with_agent()
    assert first.capture("before").stdout.decode() == f"{URL}/before\n"
    server.stop()
    done = first.capture("during")
    assert done.stdout.decode() == f"{first.cache}/during\n"
    assert b"only on the aggregator's disk: cannot" in done.stderr
    assert "session during is not uploaded" in first.log.read_text()
    expected = first.ask("top", "during")
    first.close()

    again = start("first", "--cache-mb", 0)
    wait_until(lambda: not (again.cache / "before").exists())
    assert again.ask("top", "during") == expected and server.sessions() == ["before"]
    server.start()
    wait_until(lambda: again.sessions().keys() == {"before", "during"} and not again.sessions()["during"]["caveats"])
    assert again.ask("top", "before") == ask("top", f"{URL}/during") == expected


def test_one_who_comes_between_the_storing_and_the_upload_waits_for_the_upload(server, start):
    cluster = start("first").with_agent()
    server.process.send_signal(signal.SIGSTOP)
    cluster.capture("late", "--detach")
    folder = cluster.cache / "late"
    wait_until(lambda: (folder / "manifest.json").exists() and not (folder / "journal").exists())
    threading.Timer(1, server.process.send_signal, [signal.SIGCONT]).start()
    assert cluster.run("stop", "late").stdout.decode() == f"{URL}/late\n"


def test_a_session_that_is_open_at_shutdown_is_uploaded(server, start):
    cluster = start("first").with_agent()
    cluster.run("capture", "--duration-ms", 0, "--session-id", "open", "--detach")
    cluster.aggregator.send_signal(signal.SIGTERM)
    assert cluster.aggregator.wait(90) == 0 and server.sessions() == ["open"]


def test_a_large_file_goes_in_parts(server, start, tmp_path):
    # An XSpace is stored as it came, and a reader passes over this field 1000 of 24 MiB.
    padding = b"\xc2\x3e\x80\x80\x80\x0c" + random.Random(1).randbytes(24 << 20)
    (tmp_path / "a.xplane.pb").write_bytes(
        (SHARED / "corpus/xspace/tf_healthy/node-a.xplane.pb").read_bytes() + padding
    )
    cluster = start("first")
    run("merge", tmp_path / "a.xplane.pb", "--out", tmp_path / "large")
    assert max(path.stat().st_size for path in (tmp_path / "large").iterdir()) > 24 << 20
    shutil.copytree(tmp_path / "large", tmp_path / "copy").rename(cluster.cache / "large")
    wait_until(lambda: server.sessions() == ["large"])
    run("fetch", f"{URL}/large", "--out", tmp_path / "back")
    assert_same_files(tmp_path / "large", tmp_path / "back")


def test_a_session_in_stored_format_1_goes_in_and_comes_back_whole(server, start, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1"
    cluster = start("first")
    shutil.copytree(fixture, tmp_path / "copy").rename(cluster.cache / "old")
    wait_until(lambda: server.sessions() == ["old"])
    run("fetch", f"{URL}/old", "--out", tmp_path / "back")
    assert_same_files(fixture, tmp_path / "back")
    assert start("fresh").ask("top", "old") == ask("top", fixture)


def test_two_aggregators_never_overwrite_each_other(server, start):
    first, second = start("first").with_agent(), start("second").with_agent()
    second.run("capture", "--duration-ms", 0, "--max-session-duration-ms", 0, "--session-id", "same", "--detach")
    first.capture("same")
    assert b"holds another session" in second.run("stop", "same").stderr
    assert_same_files(first.cache / "same", server.prefix / "same")
    assert second.ask("hosts", "same")["hosts"][0]["status"] == "idle"


def test_a_snapshot_is_in_the_bucket_only_under_its_last_name(server, start, stubs):
    cluster = start("first").with_agent()

    def call(rpc, **request):
        client = Path(__file__).parent / "jobs/grpc_client.py"
        subprocess.run([sys.executable, client, stubs, cluster.address, rpc, json.dumps(request)], check=True)

    shutil.copy(SHARED / "corpus/xspace/tf_healthy/node-a.xplane.pb", cluster.folder / "traces")
    call("StartContinuousProfiling", session_id="first-name")
    wait_until(lambda: cluster.sessions()["first-name"]["hosts"][0]["events"])
    cluster.run("stop", "first-name")
    wait_until(lambda: server.sessions() == ["first-name"])
    call("GetSnapshot", snapshot_session_id="last-name")
    wait_until(lambda: server.sessions() == ["last-name"])
    assert ask("top", f"{URL}/last-name")["ops"]


def test_retention_takes_only_our_old_sessions(server, start):
    first = start("first").with_agent()
    for days, name in ((11, "annotated"), (10, "cut-short"), (9, "old"), (3, "middle"), (2, "recent"), (1, "new")):
        first.capture(name)
        wait_until((first.cache / name / ".in-bucket").exists)
        os.utime(server.prefix / name / "manifest.json", (time.time() - days * 86400,) * 2)
    first.close()
    # A running rclone gives the times and the files that it remembers.
    server.stop()
    shutil.copytree(server.prefix / "old", server.prefix / "copy")
    shutil.copytree(first.cache / "old", first.cache / "cached-copy")
    for folder in (server.prefix, first.cache):
        (folder / "annotated/events/notes.txt").write_text("mine")
    (server.prefix / "cut-short/manifest.json").rename(server.prefix / "cut-short/.fleetprof-removing")
    (server.prefix / "foreign").mkdir()
    (server.prefix / "foreign/manifest.json").write_text("{}")
    os.utime(server.prefix / "foreign/manifest.json", (0, 0))
    server.start()

    def holding():
        return sorted(path.name for path in server.prefix.iterdir() if any(it.is_file() for it in path.rglob("*")))

    by_age = start("first", "--retention-days", 7)
    wait_until(lambda: not (by_age.cache / "old").exists())
    users = ["annotated", "cached-copy", "copy", "foreign"]
    assert holding() == [*users, "middle", "new", "recent"] and "old" not in by_age.sessions()
    for folder in (server.prefix, by_age.cache):
        assert files(folder / "annotated") == [Path("events/notes.txt")]
    assert_same_files(server.prefix / "copy", by_age.cache / "cached-copy")
    assert "removed session old" in by_age.log.read_text()
    by_age.close()
    one = sum(path.stat().st_size for path in (server.prefix / "new").rglob("*") if path.is_file())
    by_size = start("first", "--retention-gb", 2.5 * one / 2**30)
    wait_until(lambda: not (by_size.cache / "middle").exists())
    assert holding() == [*users, "new", "recent"]


def test_wrong_settings_stop_the_start(server, tmp_path):
    def refusal(url, code, **changes):
        env = {name: value for name, value in {**os.environ, **changes}.items() if value}
        flags = ["--listen", "127.0.0.1:0", "--work-dir", tmp_path / "work"]
        return run("aggregator", "--repository-root", url, *flags, code=code, env=env).stderr.decode()

    assert "Set AWS_ACCESS_KEY_ID" in refusal(URL, 2, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    assert f"cannot list {URL}" in refusal(URL, 1, AWS_SECRET_ACCESS_KEY="wrong")
    assert "cannot list s3://absent" in refusal("s3://absent/a", 1)
    assert "is not s3://BUCKET/PREFIX" in refusal("s3://profiles/../a", 2)

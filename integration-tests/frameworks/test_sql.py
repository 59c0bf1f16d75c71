"""`fleetprof.open`, the manual's queries, and its recipe for CI."""

import gc
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, SHARED, ask, measures_time, run, wait_until
from tables import merged_sessions, top
from test_jobs import BARE, PYTHONS

sys.path.insert(0, str(ROOT / "python"))
import fleetprof

VIEWS = ("workers", "devices", "events", "steps", "collectives", "counters")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def rows(relation):
    return [dict(zip(relation.columns, row)) for row in relation.fetchall()]


def test_the_views_agree_with_the_commands(tmp_path):
    for session in merged_sessions(tmp_path):
        with fleetprof.open(session) as profile:
            assert rows(profile.sql("FROM steps")) == ask("steps", session)["steps"], session
            sums = profile.sql(
                """SELECT host, name, if(counts = 'cpu', 'cpu', 'device'), count(*), sum(duration_ns), sum(self_ns)
                   FROM events WHERE counts IN ('cpu', 'accelerator') GROUP BY ALL"""
            )
            assert top(session).items() <= {row[:3]: row[3:] for row in sums.fetchall()}.items(), session
            stored = profile.sql("SELECT (SELECT count(*) FROM events), sum(events) FROM workers").fetchall()[0]
            assert stored[0] == stored[1], session
            for view in VIEWS:
                assert {"host", "rank"} <= set(profile.sql(f"FROM {view}").columns)
            for query in blocks("sql.md", "sql"):
                profile.sql(query).fetchall()


def test_collectives_and_events_are_on_one_clock_and_add_up_to_the_commands_rows():
    traces = SHARED / "corpus/situations/batched_sends_slow_rank"
    profile = fleetprof.open(traces)
    expected = Counter()
    for row in ask("collectives", traces)["collectives"]:
        expected[row["kind"]] += row["wait_ns"] * len(row["ranks"])
    found = dict(profile.sql("SELECT kind, sum(wait_ns) FROM collectives GROUP BY kind").fetchall())
    assert found == pytest.approx(dict(expected), rel=1e-3) and sum(found.values()) > 0
    lone = profile.sql("FROM collectives ANTI JOIN events USING (host, rank, start_ns, duration_ns)")
    assert lone.fetchall() == []
    ends = (
        "SELECT max(start_ns + duration_ns) - min(start_ns + duration_ns) AS apart FROM collectives GROUP BY collective"
    )
    assert profile.sql(f"SELECT median(apart) FROM ({ends})").fetchall()[0][0] < 100_000


def test_the_manuals_queries_find_what_they_ask_about(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("merge", SHARED / "corpus/situations/slow_inside_one_host", "--out", "profile")
    exec(blocks("sql.md", "python")[0], {})
    waits, steps, exposed, kernels, launchers, short, syncs, _ = blocks("sql.md", "sql")

    slow = SHARED / "corpus/situations/batched_sends_slow_rank"
    (culprit,) = ask("diagnose", slow)["findings"][0]["ranks"]
    profile = fleetprof.open(slow)
    assert rows(profile.sql(waits))[0]["rank"] == rows(profile.sql(kernels))[0]["slowest_rank"] == culprit
    assert len(rows(profile.sql(steps))) == len({row["step"] for row in ask("steps", slow)["steps"]})
    assert "pipeline" in {row["axis"] for row in rows(profile.sql(exposed))}

    real = SHARED / "corpus/public/field/h100_qwen"
    profile = fleetprof.open(real)
    ops = {op["name"]: op for op in ask("top", real, "--by", "op")["ops"]}
    first = rows(profile.sql(launchers))[0]
    assert (first["shapes"], round(first["ms"] * 1e6)) in [
        (it["shapes"], it["device_ns"]) for it in ops[first["name"]]["by_shape"]
    ]
    assert 0 < rows(profile.sql(short))[0]["under_10_us"] < rows(profile.sql(short))[0]["kernels"]
    assert rows(profile.sql(syncs))[0]["ms"] > 0


def test_a_live_capture_has_counters(cluster, tmp_path):
    shutil.copytree(SHARED / "corpus/kineto/healthy", tmp_path / "traces")
    cluster.agent("a", "--watch", tmp_path / "traces")
    cluster.run("capture", "--duration-ms", 1500, "--session-id", "live", "--detach")
    wait_until(lambda: not cluster.ask("status")["sessions"])
    cluster.run("fetch", "live", "--out", tmp_path / "live")
    first, last = (
        fleetprof.open(tmp_path / "live")
        .sql("SELECT min(time_ns), max(time_ns) FROM counters WHERE host = 'a'")
        .fetchall()[0]
    )
    assert 0 < last - first < 10e9


def test_an_old_session_in_an_odd_folder_opens_and_a_relation_outlives_its_profile(tmp_path):
    odd = tmp_path / "it's [a] *"
    shutil.copytree(ROOT / "integration-tests/fixtures/format-1", odd / "old")
    shutil.copytree(ROOT / "integration-tests/fixtures/format-2", odd / "new")
    relations = [
        fleetprof.open(odd / name).sql("SELECT count(*) FROM events WHERE name <> ?", ["x"]) for name in ("old", "new")
    ]
    late = fleetprof.open(odd / "old").sql("SELECT count(*) FROM events")
    gc.collect()
    assert all(relation.fetchall()[0][0] > 0 for relation in [*relations, late])


def test_what_a_profile_lacks_is_a_warning_and_a_bad_path_is_an_error(tmp_path):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        profile = fleetprof.open(SHARED / "corpus/public/hta/nccl_two_of_128")
    assert "128" in str(warned[0].message) and any("128" in caveat for caveat in profile.caveats)
    assert profile.sql("SELECT count(wait_ns), count(*) > 0 FROM collectives").fetchall()[0] == (0, True)
    with pytest.raises(RuntimeError, match="absent"):
        fleetprof.open(tmp_path / "absent")


TRAIN = """
import os, time
import fleetprof, torch

weights = torch.ones(64, 64)
for step in range(40):
    fleetprof.step(step)
    with torch.profiler.record_function("work"):
        weights @ weights
        time.sleep(float(os.environ["SECONDS_A_STEP"]))
"""


@measures_time
def test_the_recipe_for_ci_passes_a_like_run_and_fails_a_slower_one(tmp_path):
    (recipe,) = blocks("ci.md", "sh")
    (tmp_path / "train.py").write_text(TRAIN)
    path = os.pathsep.join([str(Path(BINARY).parent), str(Path(PYTHONS["torch"]).parent), os.environ["PATH"]])

    def commit(seconds):
        env = {**os.environ, **BARE, "PATH": path, "SECONDS_A_STEP": str(seconds)}
        return subprocess.run(
            ["bash", "-c", recipe], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
        )

    for seconds, status in [(0.05, 0), (0.05, 0), (0.075, 4)]:
        done = commit(seconds)
        assert done.returncode == status, done.stdout + done.stderr
    assert "slower, and the limit is 10%" in done.stderr and (tmp_path / "report.html").exists()

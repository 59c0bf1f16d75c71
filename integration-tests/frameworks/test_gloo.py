"""What a live capture stores of gloo's collectives, and of the workers that call them."""

from pathlib import Path

import duckdb
from conftest import HOOKED, wait_until
from test_jobs import PYTHONS

JOBS = Path(__file__).parent / "jobs"

CALLS = """
SELECT rank, collective, description, members, text, payload_bytes, peer, count(*)
FROM 'events/*/*.parquet'
JOIN 'collective_calls/*/*.parquet' USING (worker, event)
LEFT JOIN 'arguments/*/*.parquet' USING (worker, event)
JOIN 'workers.parquet' USING (worker)
LEFT JOIN 'groups.parquet' USING (worker, group_id)
LEFT JOIN (SELECT worker, id AS element_type, text FROM 'strings.parquet') USING (worker, element_type)
WHERE kind = 'collective' GROUP BY ALL
"""
STEPS = 2


def capture(cluster, env):
    cluster.agent("a")
    cluster.run("capture", "--detach", "--wait", "--start-step", 20, "--steps", STEPS, "--session-id", "s")
    env = {**env, **cluster.host_env("a")}
    arguments = [cluster.folder / "store", 10**6, "--hf-token", "s3cret"]
    for rank in range(3):
        cluster.start([PYTHONS["torch"], JOBS / "gloo_groups.py", rank, *arguments], env)
    wait_until((cluster.session("s") / "manifest.json").exists, 200)
    return cluster.session("s")


def expected_calls(rank):
    """Kind, group, members, element type, bytes and peer."""
    world = ("default_pg", [0, 1, 2])
    calls = [
        ("broadcast", *world, "int64", 3 * 8, None),
        ("all_gather", *world, "float32", 21 * 4, None),
        ("reduce_scatter", *world, "float32", 12 * 4, None),
        ("all_to_all", *world, "float32", 9 * 4, None),
        ("send", *world, "float32", 17 * 4, (rank + 1) % 3),
        ("receive", *world, "float32", 17 * 4, (rank - 1) % 3),
        ("barrier", *world, None, None, None),
    ]
    if rank != 1:
        calls.append(("all_reduce", "ends", [0, 2], "float32", 25 * 4, None))
    if rank != 0:
        calls.append(("all_reduce", "tail", [1, 2], "bfloat16", 11 * 2, None))
        calls.append(("send" if rank == 1 else "receive", "tail", [1, 2], "float16", 13 * 2, 3 - rank))
    return calls


def test_each_call_has_its_kind_group_size_type_and_peer_and_each_worker_its_command(cluster, monkeypatch):
    monkeypatch.chdir(capture(cluster, HOOKED))
    expected = [(rank, *call, STEPS) for rank in range(3) for call in expected_calls(rank)]
    assert sorted(duckdb.sql(CALLS).fetchall(), key=str) == sorted(expected, key=str)
    assert not duckdb.sql("FROM 'nodes.parquet' WHERE name LIKE 'fleetprof%'").fetchall()

    workers = duckdb.sql("SELECT command, framework, framework_version FROM 'workers.parquet'").fetchall()
    for command, framework, version in workers:
        assert command[1].endswith("gloo_groups.py") and command[-2:] == ["--hf-token", "***"]
        assert framework == "pytorch" and version.startswith("2.")
    assert "s3cret" not in str(cluster.manifest("s"))


def test_groups_that_were_made_before_the_hooks_were_loaded_are_not_guessed(cluster, monkeypatch):
    monkeypatch.chdir(capture(cluster, {"ATTACH_LATE": "1"}))
    with_group = {kind for _, kind, _, members, *_ in duckdb.sql(CALLS).fetchall() if members}
    assert with_group == {"send", "receive"}
    assert "Call fleetprof.attach() before" in str(cluster.ask("hosts", "s"))

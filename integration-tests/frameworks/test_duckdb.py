"""DuckDB reads a session's Parquet with the manual's queries, and agrees with `top` and with the traces."""

import gzip
import json
import re
from collections import Counter

import duckdb
from conftest import ROOT, SHARED, run
from tables import ODD_NAMES, merged_sessions, top


def queries(page):
    return re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_manuals_queries_give_the_totals_of_top(tmp_path, monkeypatch):
    (by_name,) = queries("storage.md")
    by_op_type, collectives = queries("format.md")
    seen = set()
    for session in merged_sessions(tmp_path):
        monkeypatch.chdir(session)
        rows = duckdb.connect().sql(by_name).fetchall()
        assert {row[:3]: row[3:] for row in rows} == top(session), session
        seen |= {value for host, _, on, *_ in rows for value in (host, on)}
        # This one also counts the few records that tfprof hides.
        all_ms = sum(ms for _, _, ms in duckdb.connect().sql(by_op_type).fetchall())
        assert all_ms * 1e6 >= 0.999999 * sum(row[-1] for row in rows) > 0, session
        # It runs even where a side table has no rows.
        assert len(duckdb.connect().sql(collectives).columns) == 7
    assert {*ODD_NAMES, "cpu", "device"} <= seen


def test_the_manuals_query_on_collectives_agrees_with_the_traces(tmp_path, monkeypatch):
    traces = SHARED / "corpus/situations/chained_collectives"
    expected = Counter()
    for path in traces.rglob("*.json.gz"):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        for event in trace["traceEvents"]:
            if event.get("cat") == "kernel" and "Collective name" in event["args"]:
                members = tuple(json.loads(event["args"]["Process Group Ranks"]))
                expected[trace["distributedInfo"]["rank"], event["args"]["Process Group Name"], members] += 1
    run("merge", traces, "--out", tmp_path / "out")
    monkeypatch.chdir(tmp_path / "out")
    found = Counter()
    for rank, group, members, kind, calls, size, ms in duckdb.connect().sql(queries("format.md")[1]).fetchall():
        assert kind != "unknown" and size > 0 and ms > 0
        found[rank, group, tuple(members)] += calls
    assert found == expected and len(found) > 8

    unlaunched = """
        WITH linked AS (SELECT e.worker, link, kind
                        FROM 'events/*/*.parquet' e JOIN 'kernels/*/*.parquet' USING (event))
        SELECT count(*) FILTER (launch.kind IS NULL), count(*)
        FROM linked work LEFT JOIN (FROM linked WHERE kind = 'launch') launch USING (worker, link)
        WHERE work.kind IN ('kernel', 'collective')"""
    ((missing, kernels),) = duckdb.connect().sql(unlaunched).fetchall()
    assert missing == 0 and kernels > sum(expected.values())

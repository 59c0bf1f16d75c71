"""DuckDB reads a session's Parquet with the manual's query, and agrees with `top`."""

import re

import duckdb
from conftest import ROOT
from tables import ODD_NAMES, merged_sessions, top


def test_the_manuals_query_gives_the_totals_of_top(tmp_path, monkeypatch):
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/storage.md").read_text(), re.DOTALL)
    seen = set()
    for session in merged_sessions(tmp_path):
        monkeypatch.chdir(session)
        rows = duckdb.connect().sql(query).fetchall()
        assert {row[:3]: row[3:] for row in rows} == top(session), session
        seen |= {value for host, _, on, *_ in rows for value in (host, on)}
    assert {*ODD_NAMES, "cpu", "device"} <= seen

"""Real tfprof as the judge of our profile.pb."""

import pytest
from conftest import SHARED, run

CASES = sorted(path.parent for path in (SHARED / "corpus/tfprof").glob("*/queries.json"))


def rows(node):
    """Without what tfprof can hold for only one host, or for only one slot of a node."""
    yield {field.name: value for field, value in node.ListFields() if isinstance(value, (int, str))}
    for child in [*node.children, *getattr(node, "graph_nodes", [])]:
        yield from rows(child)


def test_the_corpus_is_there():
    assert len(CASES) >= 6


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_tfprof_shows_the_rows_that_we_show(case, oracle, tmp_path):
    run("merge", case / "hosts", "--out", tmp_path)
    steps = sorted({step for host in (case / "hosts").iterdir() for step in oracle.steps_of(host)})
    for view in ("scope", "op"):
        for step in (-1, *steps):
            args = ["-max_depth", "60", "-step", str(step)]
            with oracle.loaded_from(tmp_path / "profile.pb"):
                theirs = oracle.ask(view, args)
            ours = oracle.decode_answer(view, run(view, tmp_path, *args, "--format", "proto").stdout)
            assert theirs.total_exec_micros > 0
            assert list(rows(ours)) == list(rows(theirs))

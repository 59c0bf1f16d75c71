"""Sessions of each framework, and what the binary says of them, for other engines to match."""

from conftest import ROOT, SHARED, ask, run

ODD_NAMES = ["007", "a b%41", "nœud:1*[x]"]


def merged_sessions(root):
    corpus = SHARED / "corpus"
    xspaces = sorted((corpus / "xspace/tf_healthy").glob("*.xplane.pb"))
    inputs = {
        "servers": [corpus / "tfprof/ps_2workers/hosts"],
        "gpu": [corpus / "tfprof/gpu_shaped/hosts"],
        "kineto": [corpus / "kineto/slow_op"],
        "pipeline": [corpus / "situations/batched_sends_well"],
        "upgraded": [ROOT / "integration-tests/fixtures/format-1"],
        "jax": [corpus / "xspace/jax_slow_op"],
        "odd 100% é": [f"{name}={path}" for name, path in zip(ODD_NAMES, xspaces)],
    }
    for name, paths in inputs.items():
        run("merge", *paths, "--out", root / name)
    return [root / name for name in inputs]


def top(session):
    """(host, op, where it ran) to (count, total, self time)."""
    ops = ask("top", session, "--limit", 0)["ops"]
    assert len(ops) > 3
    assert all(op[key] == sum(it[key] for it in op["hosts"]) for op in ops for key in ("count", "total_ns", "self_ns"))
    return {
        (host["name"], op["name"], op["on"]): (host["count"], host["total_ns"], host["self_ns"])
        for op in ops
        for host in op["hosts"]
        if host["count"]
    }

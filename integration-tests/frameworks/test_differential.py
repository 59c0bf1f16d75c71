"""Random graphs, steps and options, against real tfprof. DIFFERENTIAL_CASES sets how many.

The inputs stay clear of tfprof's flaws, which docs/queries.md lists and other tests cover.
"""

import gzip
import json
import os
import random
import re

import pytest
from conftest import run

CASES = int(os.environ.get("DIFFERENTIAL_CASES", "200"))
OPS = [
    "Add",
    "Const",
    "MatMul",
    "Conv2D",
    "VariableV2",
    "Identity",
    "FusedBatchNorm",
    "AnOpTypeWithAVeryLongNameIndeed",
]
PARTS = ["a", "a.b", "a-b", "a_1", "b", "BatchNorm", "conv", "Z", "é"]
TASK = "/job:worker/replica:0/task:0"
DEVICES = [f"{TASK}/device:CPU:0", f"{TASK}/device:GPU:0", "/job:ps/task:1/cpu:0", "/gpu:1"]
LANES = ["/device:GPU:0/stream:all", "/gpu:1/stream:all", "/device:GPU:0/stream:7", "/gpu:0/memcpy", "/host:CPU"]
NUMBERS = ["bytes", "peak_bytes", "residual_bytes", "output_bytes", "micros", "accelerator_micros", "cpu_micros"]
NUMBERS += ["params", "float_ops", "occurrence"]
NAME_PATTERNS = ["a.*", ".*/b", "b|conv", ".*[Cc]on.*", "gradients/.*", ".*py:1.*", ".*\\(gradient\\)", "[A-M].*", "no"]
TYPE_PATTERNS = ["Add|Const", ".*gpu.*", "/job:ps/.*", "_trainable_variables", "[^_].*", "_k.*", "V.*|M.*", ".+"]


def size(rng):
    return rng.choice([0, rng.randrange(10), rng.randrange(3000), rng.randrange(10**7), rng.randrange(10**10)])


def shape(rng):
    sizes = [rng.choice([-1, 0, 1, 3, 64, 1000]) for _ in range(rng.randrange(4))]
    return {"unknown_rank": True} if rng.random() < 0.15 else {"dim": [{"size": it} for it in sizes]}


def make_graph(rng):
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.profiler.tfprof_log_pb2 import OpLogProto

    names = ["/".join(rng.choices(PARTS, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 25))]
    names += [f"gradients/{rng.choice([*names, 'gone'])}_grad/{rng.choice(PARTS)}" for _ in range(rng.randrange(6))]
    graph = GraphDef()
    strings = ["none", "dir/model.py", "lib/ops.py", "other/model.py", "f", "build", "a_function_with_a_long_name"]
    log = OpLogProto(id_to_string=dict(enumerate(strings)))
    for index, name in enumerate(names):
        sources = rng.choices(names if rng.random() < 0.1 else names[:index] or [name], k=rng.randrange(4))
        attrs = {
            "shape": {"shape": shape(rng)},
            "_output_shapes": {"list": {"shape": [shape(rng) for _ in range(rng.randrange(3))]}},
            "data_format": {"s": rng.choice([b"NHWC", b"NCHW", b"NCHW"])},
        }
        inputs = [rng.choice(["{}", "^{}", "{}:0"]).format(source) for source in sources]
        attrs = {key: value for key, value in attrs.items() if rng.random() < 0.6}
        graph.node.add(name=name, op=rng.choice(OPS), input=inputs, attr=attrs)
        # The first node always has a stack, because tfprof's code view crashes when none does.
        depth = rng.randint(index == 0, 4)
        frames = [
            {"file_id": rng.randint(1, 3), "function_id": rng.randint(4, 6), "lineno": rng.choice([1, 12])}
            for _ in range(depth)
        ]
        types = rng.sample(["_trainable_variables", "mine"], rng.randrange(2))
        log.log_entries.add(name=name, float_ops=size(rng), types=types, code_def={"traces": frames})
    log.log_entries.add(name="unheard_of", float_ops=5)
    return names, graph, log


def make_step(rng, names, homes, clock):
    from tensorflow.core.protobuf.config_pb2 import RunMetadata

    metadata = RunMetadata(step_stats={})
    for name in rng.choices([*names, "runtime/only", "_SOURCE", "RecvTensor", "xMEMCPYx"], k=rng.randrange(1, 40)):
        home = homes.setdefault(name, rng.choice(DEVICES))
        device = rng.choices([home, rng.choice(DEVICES), rng.choice(LANES)], [6, 1, 3])[0]
        start = next(clock)
        # A GPU run of no length has its memory plotted a microsecond later than in tfprof.
        shortest = int(device in DEVICES and "gpu" in device.lower())
        micros = rng.choice([0, rng.randrange(50), rng.randrange(5000), rng.randrange(3 * 10**6)])
        record = metadata.step_stats.dev_stats.add(device=device).node_stats.add(
            node_name=name + rng.choice(["", "", ":Op"]),
            all_start_micros=start if rng.random() < 0.95 else 0,
            op_end_rel_micros=max(shortest, micros),
            memory_stats={"temp_memory_size": size(rng), "persistent_memory_size": size(rng)},
        )
        for allocator in rng.sample(["cpu", "GPU_0_bfc", "cuda_host"], rng.randrange(3)):
            sizes = {key: size(rng) for key in ("total_bytes", "peak_bytes", "live_bytes", "allocator_bytes_in_use")}
            changes = [{"alloc_micros": start + rng.randrange(900), "alloc_bytes": size(rng) - size(rng)}]
            record.memory.add(allocator_name=allocator, allocation_records=changes, **sizes)
        for slot in range(rng.randrange(3)):
            held = {"requested_bytes": size(rng), "allocated_bytes": size(rng)}
            record.output.add(slot=slot, tensor_description={"allocation_description": held} if slot != 1 else {})
    return metadata


def make_options(rng, view, steps):
    # In op and code, tfprof counts a node once for each type pattern that it matches.
    types = rng.sample(TYPE_PATTERNS, 1 if view in ("op", "code") else rng.randint(1, 2))
    choices = {
        "max_depth": rng.choice([1, 2, 3, 5, 50]),
        "step": rng.choice(steps),
        "order_by": rng.choice(["name", *NUMBERS]),
        "account_type_regexes": ",".join(types),
        "account_displayed_op_only": "true",
        "select": ",".join(rng.sample([*NUMBERS, "device", "op_types", "input_shapes"], rng.randint(1, 13))),
    }
    options = {name: value for name, value in choices.items() if rng.random() < 0.5}
    for kind in ("start", "trim", "show", "hide"):
        if rng.random() < 0.2:
            options[f"{kind}_name_regexes"] = ",".join(rng.sample(NAME_PATTERNS, rng.randint(1, 3)))
    options.update({f"min_{name}": rng.choice([1, 2, 900, 10**6]) for name in NUMBERS if rng.random() < 0.04})
    return [str(part) for name, value in options.items() for part in (f"-{name}", value)]


def without_devices(message):
    for node in [*message.children, *getattr(message, "graph_nodes", [])]:
        without_devices(node)
    if hasattr(message, "devices"):
        del message.devices[1:]
    return message


def events(path):
    found = json.loads(path.read_text())["traceEvents"]
    return sorted(json.dumps({**event, "id": None}, sort_keys=True) for event in found)


def samples(path):
    from tensorflow.core.profiler.profile_pb2 import Profile

    profile = Profile.FromString(gzip.decompress(path.read_bytes()))
    text, functions = profile.string_table, {function.id: function for function in profile.function}
    calls = {it.id: (text[functions[it.line[0].function_id].name], it.line[0].line) for it in profile.location}
    return {(text[it.label[0].str], it.value[1], *(calls[id] for id in it.location_id)) for it in profile.sample}


def inner_nodes(row):
    for child in row.children:
        yield from (node.name for node in row.graph_nodes)
        yield from inner_nodes(child)


def advice(message):
    reports = {name: list(checker.reports) for name, checker in message.checkers.items() if name != "JobChecker"}
    return {name: [re.sub(r"(graph node: .*?), cpu.*", r"\1", it) for it in all] for name, all in reports.items()}


@pytest.mark.parametrize("seed", range(CASES))
def test_no_difference(seed, oracle, tmp_path):
    rng = random.Random(seed)
    names, graph, log = make_graph(rng)
    hosts = [tmp_path / "hosts" / f"host{index}" for index in range(rng.choice([1, 1, 3]))]
    for host in hosts:
        host.mkdir(parents=True)
        (host / "graph.pb").write_bytes(graph.SerializeToString())
        (host / "op_log.pb").write_bytes(log.SerializeToString())
        homes, clock = {}, iter(rng.sample(range(10**6, 10**6 + 9000), 200))
        for step in rng.sample(range(6), rng.randint(1, 4)):
            (host / f"run_meta_{step}.pb").write_bytes(make_step(rng, names, homes, clock).SerializeToString())
    profile, host = tmp_path / "profile", rng.choice(hosts)
    run("merge", tmp_path / "hosts", "--out", profile)
    source = rng.choice([profile, profile / "profile.pb"])

    def both(view, args, output, of_host=True):
        """Each side's message. Its file is `ours` or `theirs`."""
        with oracle.fed_with(host) if of_host else oracle.loaded_from(profile / "profile.pb"):
            options = oracle.encode_options(view, [*args, "-output", f"{output}:outfile={tmp_path}/theirs"])
            theirs = oracle.decode_answer(view, oracle.tfprof.Profile(view, options))
        flags = ["-output", f"{output}:outfile={tmp_path}/ours", *(["--host", host.name] if of_host else [])]
        return oracle.decode_answer(view, run(view, source, *args, *flags, "--format", "proto").stdout), theirs

    steps = oracle.steps_of(host)
    for view in ("scope", "graph", "op", "code"):
        args = make_options(rng, view, steps)
        ours, theirs = both(view, args, "file")
        assert ours == theirs, (view, args)
        table = (tmp_path / "theirs").read_text()
        assert (tmp_path / "ours").read_text() == table[table.index("node name |") :], (view, args)
        if len(hosts) > 1:
            ours, theirs = both(view, args, "file", of_host=False)
            assert without_devices(ours) == theirs, (view, args)

    view, step = rng.choice(["scope", "graph", "graph", "code"]), rng.choice(steps)
    args = [*make_options(rng, view, steps), "-step", str(step)]
    both(view, args, "timeline")
    assert events(tmp_path / f"ours_{step}") == events(tmp_path / f"theirs_{step}"), (view, args)

    # tfprof loses the nodes of a frame that also calls others.
    inner = set(inner_nodes(both("code", ["-max_depth", "50"], "file")[1]))
    both("code", ["-max_depth", str(rng.choice([3, 50])), "-select", rng.choice(NUMBERS[:-1])], "pprof")
    ours, theirs = samples(tmp_path / "ours"), samples(tmp_path / "theirs")
    assert {sample for sample in ours if sample[0] not in inner} == theirs

    ours, theirs = both("advise", [], "file")
    assert advice(ours) == advice(theirs)

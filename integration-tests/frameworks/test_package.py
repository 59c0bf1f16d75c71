"""The parts of the Python package that need no framework and no agent."""

import ast
import json
import re
import subprocess
import sys
import time
import types

import pytest
from conftest import ROOT

sys.path.insert(0, str(ROOT / "python"))
from fleetprof._agent.notes import Note
from fleetprof._torch import devices
from fleetprof._torch.gloo import GlooEvents
from fleetprof._torch.groups import Group, Groups
from fleetprof._worker.command_line import without_secrets


def test_an_import_loads_nothing_heavy_and_tfprofs_classes_come_on_demand():
    check = """
import sys, fleetprof
fleetprof._install.attach_when_training()
assert not {"torch", "jax", "tensorflow", "ctypes", "subprocess", "grpc"} & set(sys.modules)
from fleetprof import *
assert ProfileContext.__name__ == "ProfileContext" and Profiler is fleetprof.Profiler
assert not hasattr(fleetprof, "absent") and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-S", "-c", check], check=True)


def test_every_note_is_a_variant_of_the_agents_with_the_same_fields():
    sent = {}
    for path in (ROOT / "python/fleetprof").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "Note":
                sent[call.args[0].value.title().replace("_", "")] = {keyword.arg for keyword in call.keywords}
    enum = (ROOT / "common/src/caveat/hook.rs").read_text().split("pub enum HookCaveat {")[1].split("\n}")[0]
    from_python = re.sub("///.*", "", enum).split("OptionNeedsService")[0]
    variants = re.findall(r"(\w+)(?: \{(.*?)\})?,", from_python, re.DOTALL)
    assert sent == {name: set(re.findall(r"(\w+):", fields)) for name, fields in variants}


def test_a_notes_text_is_bounded_and_valid():
    note = Note("trace_not_sent", error="\udcff" + "x" * 9000)
    assert note.value() == {"trace_not_sent": {"error": "?" + "x" * 399}}
    assert len(note.fallback_text()) < 500


@pytest.mark.parametrize(
    "given, stored",
    [
        (["--token", "X", "--lr", "1"], ["--token", "***", "--lr", "1"]),
        (["--hf-token=X"], ["--hf-token=***"]),
        (["api_key=X", "+logger.wandbApiKey=X"], ["api_key=***", "+logger.wandbApiKey=***"]),
        (["--password", "-X"], ["--password", "***"]),
        (["DB.PASSWORD", "X", "DB.PORT", "1"], ["DB.PASSWORD", "***", "DB.PORT", "1"]),
        (["--env=PGPASSWORD=X=Y"], ["--env=PGPASSWORD=***"]),
        (["--use-auth-token", "--epochs", "3"], ["--use-auth-token", "--epochs", "3"]),
        (['{"lr": 1, "secret": "X"}'], ['{"lr": 1, "secret":***']),
        (["-H", "Authorization: Bearer X"], ["-H", "Authorization:***"]),
        (["--args", "--lr 1 --token X"], ["--args", "--lr 1 --token ***"]),
        (["s3://me:X/Y@bucket/data"], ["s3://***@bucket/data"]),
        (["https://host/data?a=1&X-Amz-Signature=X"], ["https://host/data?a=1&X-Amz-Signature=***"]),
        (["--login", "hf_" + "X" * 30], ["--login", "***"]),
        (["\udcff"], ["?"]),
    ],
)
def test_secrets_on_a_command_line_are_masked(given, stored):
    assert without_secrets(given) == stored


def test_other_arguments_stay():
    command = ["python", "next_token.py", "3", "--tokenizer", "gpt2", "--max-tokens", "9", "keyframes=2", "s3://b/k"]
    assert without_secrets(command) == command


def test_a_huge_command_line_is_cut_short_quickly():
    began = time.process_time()
    stored = without_secrets(["a" * 100_000, "A" * 100_000 + "=1", "-" * 100_000, "://" * 30_000, *["b"] * 500])
    assert len(stored) == 129 and max(map(len, stored)) < 300
    assert time.process_time() - began < 1


def test_a_gpu_is_described_once_the_job_has_started_its_runtime(monkeypatch):
    """With a stand-in for `torch.cuda`."""
    card = types.SimpleNamespace(name="H100", uuid="1a", total_memory=80, multi_processor_count=132, major=9, minor=0)
    cuda = types.SimpleNamespace(is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    assert devices.in_use(None) == devices.kineto_properties() == []

    cuda.is_initialized = lambda: True
    vars(cuda).update(current_device=lambda: 1, device_count=lambda: 2, get_device_properties=lambda index: card)
    facts = {"model": "H100", "uuid": "GPU-1a", "memory_bytes": 80, "multiprocessors": 132, "compute_capability": "9.0"}
    assert devices.in_use(None) == [{"kind": "gpu", "index": 1, **facts}]
    fields = {"name": "H100", "uuid": "GPU-1a", "totalGlobalMem": 80, "numSms": 132}
    assert devices.kineto_properties()[1] == {"id": 1, **fields, "computeMajor": 9, "computeMinor": 0}


def test_a_reduce_scatter_that_nccl_served_is_not_taken_for_one_of_gloos():
    gloo = GlooEvents(Groups({0: Group("0", "", tuple(range(40)), "cpu:gloo,cuda:nccl", frozenset([2]))}))
    for name, thread, start, dims in [
        ("c10d::_reduce_scatter_base_", 1, 0, [[1], [40]]),
        ("record_param_comms", 1, 1, []),
        ("c10d::allreduce_", 1, 10, [[[40]]]),
        ("gloo:all_reduce", 2, 12, [[40]]),
    ]:
        gloo.take(json.dumps({"name": name, "tid": thread, "ts": start, "dur": 5, "args": {"Input Dims": dims}}))
    (args,) = [json.loads(event)["args"] for event in gloo.described()]
    assert args["Collective name"] == "allreduce"
    assert args["Process Group Ranks"].endswith("27, 28, ..., 39]") and args["Group size"] == 40

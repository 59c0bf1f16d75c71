"""Flops from real traces, against PyTorch's own counter."""

import json
import os
import subprocess
from pathlib import Path

from conftest import ask


def test_flops_are_those_of_pytorchs_counter(tmp_path):
    job = [f"{os.environ['VENVS']}/torch/bin/python", Path(__file__).parent / "jobs/flop_cases.py", tmp_path]
    expected = json.loads(subprocess.run(job, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    # PyTorch also counts the half that the mask skips.
    expected["causal"] //= 2
    assert all(expected.values())
    assert {name: ask("top", tmp_path / f"{name}.json", "--by", "op")["flops"] for name in expected} == expected

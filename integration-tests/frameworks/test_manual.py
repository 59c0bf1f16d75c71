"""The commands of the README, the tutorial and the quick starts, as they are written."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, SHARED, measures_time
from test_jobs import BARE, PYTHONS

# .ci/run calls the tests, and .ci/install tries each way of installing.
SET_UP = ("cargo test", "cargo install", "pip install")


def commands(text):
    return [line for block in re.findall(r"```sh\n(.*?)```", text, re.S) for line in block.splitlines() if line]


def run_all(lines, folder, framework):
    """Returns what they printed. Whatever they leave in the background is ended."""
    (folder / "bin").mkdir()
    (folder / "bin/fleetprof").symlink_to(Path(BINARY).resolve())
    (folder / "examples").symlink_to(ROOT / "examples")
    path = f"{folder / 'bin'}:{Path(PYTHONS[framework]).parent}:{os.environ['PATH']}"
    env = {**os.environ, **BARE, "PATH": path, "FLEETPROF_STATE_DIR": str(folder / "agent")}
    # A person takes a moment before the next command.
    script = "\n".join(line + "\nsleep 3" * line.split("#")[0].rstrip().endswith("&") for line in lines)
    with (folder / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = shell.wait(240)
        finally:
            subprocess.run(["kill", f"-{signal.SIGTERM.value}", "--", f"-{shell.pid}"], capture_output=True)
    printed = (folder / "log").read_text()
    assert status == 0 and "training goes on" not in printed, printed
    return printed


@measures_time
def test_the_readme(tmp_path):
    lines = [line for line in commands((ROOT / "README.md").read_text()) if not line.startswith(SET_UP)]
    shutil.copytree(SHARED / "corpus/kineto/healthy", tmp_path / "traces")
    printed = run_all([line.replace("cargo run --release --", "fleetprof") for line in lines], tmp_path, "torch")
    assert re.findall(r"Verdict: (\w+)", printed) == ["straggler"] * 3 + ["bottleneck"], printed
    assert (tmp_path / "first.pftrace").stat().st_size > 0


@pytest.mark.parametrize("framework, title", [("torch", "PyTorch"), ("jax", "JAX"), ("tensorflow", "TensorFlow")])
@measures_time
def test_a_quick_start_reaches_the_right_diagnosis(tmp_path, framework, title):
    section = (ROOT / "docs/quickstart.md").read_text().split(f"## {title}\n")[1].split("\n## ")[0]
    printed = run_all(commands(section), tmp_path, framework)
    found = re.search(r"Verdict: straggler\nRank 1 .* input.* save about ([\d.]+) ms", printed)
    assert found and float(found[1]) == pytest.approx(100, rel=0.2), printed


@measures_time
def test_the_tutorial_finds_the_slowdown_and_its_fix_saves_what_was_predicted(tmp_path):
    printed = run_all(commands((ROOT / "docs/tutorial.md").read_text()), tmp_path, "torch")
    predicted = re.search(r"Verdict: bottleneck\n.* input.* save about ([\d.]+) ms", printed)
    # The step's own change also holds that of the CPU's speed between the two runs.
    saved = re.search(r"step went from .* faster\. The cause that shrank is input, by ([\d.]+) ms", printed)
    assert predicted and saved and "tutorial.py:" in printed, printed
    assert float(saved[1]) == pytest.approx(float(predicted[1]), rel=0.3), printed


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"

"""The UI's answers for 1,024 hosts and 10 million events, and Chromium's drawing of them: each must take under 1 s."""

from __future__ import annotations

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import BINARY, ask, timed
from playwright.sync_api import sync_playwright

WORKERS, STEPS, LAYERS, BUCKETS = 1024, 5, 650, 5
CULPRIT, OP_US, SLOW_US = 77, 100, 20_000
MOST_SECONDS, MOST_BYTES = 1.0, 2_000_000


def write_rank(folder: Path, rank: int) -> None:
    """A GPU job in which each layer is an op, a launch and a kernel."""
    rng, events = random.Random(rank), []

    def span(cat: str, name: str, tid: int, start: float, length: float, link: int = 0) -> None:
        place = f'"pid":0,"tid":{tid},"ts":{start:.3f},"dur":{length:.3f}'
        events.append(f'{{"ph":"X","cat":"{cat}","name":"{name}",{place},"args":{{"correlation":{link}}}}}')

    step_us = LAYERS * OP_US + SLOW_US + BUCKETS * 2000
    for step in range(STEPS):
        now = began = 1e6 + step * step_us
        span("user_annotation", f"ProfilerStep#{step + 1}", 1, began, step_us)
        for layer in range(LAYERS):
            length = OP_US * rng.uniform(0.7, 0.95) + (SLOW_US if (rank, layer) == (CULPRIT, 7) else 0)
            span("cpu_op", f"aten::op_{layer % 40}", 1, now, 20)
            span("cuda_runtime", "cudaLaunchKernel", 1, now + 2, 3, len(events))
            span("kernel", f"kernel_{layer % 200}", 7, now + 5, length, len(events) - 1)
            now += max(OP_US, length + 5)
        for bucket in range(BUCKETS):
            end = began + step_us - 2000 * (BUCKETS - 1 - bucket) - 10
            span("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, now, end - now)
            now = end
    head = json.dumps({"host_name": f"node{rank:04}", "distributedInfo": {"rank": rank, "world_size": WORKERS}})
    (folder / f"rank{rank}.json").write_text(f'{head[:-1]},"traceEvents":[{",".join(events)}]}}')


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        traces, profile = Path(scratch, "traces"), Path(scratch, "big")
        traces.mkdir()
        with ProcessPoolExecutor() as pool:
            list(pool.map(write_rank, [traces] * WORKERS, range(WORKERS)))
        merge = timed("merge", traces, "--out", profile)
        events = sum(worker["events"] for host in ask("hosts", profile)["hosts"] for worker in host["workers"])
        diagnose = timed("diagnose", profile)
        print(f"{events} events: merge {merge.seconds:.1f} s, diagnose {diagnose.seconds:.2f} s")

        began = time.perf_counter()
        with subprocess.Popen([BINARY, "ui", profile, "--http", "127.0.0.1:0"], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().decode().strip().removeprefix("listening http=")
                print(f"ui is ready after {time.perf_counter() - began:.2f} s")
                passed = measure(f"http://{address}/api/sessions/big/")
                passed &= draw(f"http://{address}/#session=big")
                status = Path(f"/proc/{server.pid}/status").read_text()
                print(f"its peak memory is {int(status.split('VmHWM:')[1].split()[0]) // 1024} MB")
            finally:
                server.terminate()
    return 0 if passed and events >= 10_000_000 else 1


def draw(link: str) -> bool:
    """From opening a link in a new tab until two frames after the page has all its answers."""
    frames = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
    slowest: dict[str, float] = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for name in ("overview", "timeline") * 3:
            page = browser.new_page(viewport={"width": 1600, "height": 900})
            began = time.perf_counter()
            page.goto(f"{link}&page={name}")
            page.wait_for_selector(f"main[data-page={name}][aria-busy=false]:not(:has([aria-busy=true]))")
            page.evaluate(frames)
            slowest[name] = max(slowest.get(name, 0.0), time.perf_counter() - began)
            assert page.locator("#layout a" if name == "overview" else ".gutter button").count() == WORKERS
            page.close()
    for name, seconds in slowest.items():
        print(f"{name} in Chromium: at most {seconds:.3f} s")
    return max(slowest.values()) < MOST_SECONDS


def measure(base: str) -> bool:
    def get(route: str) -> tuple[float, bytes]:
        began = time.perf_counter()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(base + route) as reply:
            body = reply.read()
        return time.perf_counter() - began, body

    first = get("overview")
    overview, rng = json.loads(first[1]), random.Random(0)
    assert overview["workers"][overview["culprit"]]["rank"] == CULPRIT, overview["diagnosis"]

    def window() -> str:
        length = int(overview["end_ns"] * 10 ** rng.uniform(-5, 0))
        start, opened = rng.randint(0, overview["end_ns"] - length), rng.sample(range(WORKERS), rng.choice([0, 2, 16]))
        return f"timeline?from={start}&to={start + length}&width=1600&open={','.join(map(str, opened))}"

    everything = "timeline?width=4000&open=" + ",".join(map(str, range(WORKERS)))
    judged = {"first page": [first], "timeline, 101 windows": [get(everything), *(get(window()) for _ in range(100))]}
    others = [
        f"worker?id={overview['culprit']}",
        "ops",
        "flame",
        "node?name=kernel_7",
        "memory",
        "query/collectives",
        "query/top?by=op",
        "search?text=kernel_7",
    ]
    for name, replies in {**judged, **{route: [get(route)] for route in others}}.items():
        seconds, size = max(reply[0] for reply in replies), max(len(reply[1]) for reply in replies)
        print(f"{name:28} at most {seconds:.3f} s and {size / 1e6:.2f} MB")
    return all(seconds < MOST_SECONDS and len(body) < MOST_BYTES for all in judged.values() for seconds, body in all)


if __name__ == "__main__":
    sys.exit(main())

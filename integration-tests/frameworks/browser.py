"""Chromium on the pages, and traces to show in them."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from conftest import BINARY
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
COLOURS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const counts = {};
    for (let at = 0; at < data.length; at += 4) {
        const colour = data.slice(at, at + 3).toString();
        if (data[at + 3] === 255) counts[colour] = (counts[colour] ?? 0) + 1;
    }
    return counts;
}"""

expect.set_options(timeout=15_000)


class Tab:
    """A page that records console errors, dialogs, and every request."""

    def __init__(self, page, address):
        self.page, self.origin, self.errors, self.requests = page, f"http://{address}/", [], []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append("a script opened a dialog"), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, **view):
        self.load(self.origin + (f"#{urlencode(view, doseq=True)}" if view else ""))

    def load(self, url):
        self.page.goto("about:blank")
        self.page.goto(url)
        self.settle()

    def settle(self, page=None):
        if page:
            expect(self.page.locator("main")).to_have_attribute("data-page", page)
        self.frames()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
        self.frames()

    def frames(self):
        self.page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def view(self):
        return {key: values[-1] for key, values in parse_qs(self.page.evaluate("() => location.hash")[1:]).items()}

    def asked(self, route):
        """The parameters of each request for that route."""
        urls = [urlsplit(url) for url in self.requests]
        return [parse_qs(url.query) for url in urls if url.path.endswith(f"/{route}")]

    def column(self, table, number):
        return self.page.locator(f"{table} tbody td:nth-child({number})").all_inner_texts()

    def pixels(self, canvas):
        """How many opaque pixels there are of each "r,g,b"."""
        return self.page.locator(canvas).evaluate(COLOURS)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def tab_on(browser, address, **options):
    """Fails at its end if a page logged an error or asked another server."""
    with browser.new_context(**{"viewport": {"width": 1366, "height": 768}, **options}) as context:
        tab = Tab(context.new_page(), address)
        yield tab
        assert tab.errors == []
        assert [url for url in tab.requests if not url.startswith((tab.origin, "file:", "data:"))] == []


@contextmanager
def serving(*arguments):
    """Runs the binary until the end of the block, and gives the address of its pages."""
    with subprocess.Popen([BINARY, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split("http=")[1].strip()
        finally:
            server.kill()


def write_job(folder, hosts, op, slow_rank):
    """PyTorch traces of one rank a host and six steps, in which `op` takes 60 ms on `slow_rank` and 20 elsewhere."""
    folder.mkdir()
    for rank, host in enumerate(hosts):
        events, own = [], 60 if rank == slow_rank else 20
        for step in range(6):
            spans = [
                ("user_annotation", f"ProfilerStep#{step}", 0, 75),
                ("cpu_op", op, 0.1, own),
                ("cpu_op", "aten::mm", own + 0.2, 10),
                ("user_annotation", "gloo:all_reduce", own + 10.3, 64.5 - own),
            ]
            for category, name, start_ms, ms in spans:
                times = {"ts": 1e6 + 1e3 * (75 * step + start_ms), "dur": 1e3 * ms}
                events.append({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "args": {}, **times})
        place = {"backend": "gloo", "rank": rank, "world_size": len(hosts)}
        trace = {"schemaVersion": 1, "host_name": host, "distributedInfo": place, "traceEvents": events}
        (folder / f"rank{rank}.json").write_text(json.dumps(trace))
    return folder

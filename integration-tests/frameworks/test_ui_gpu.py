"""Every page and the report in Chromium, on real GPU traces and on a simulated job of 32 ranks.

With SCREENSHOTS=FOLDER, it also saves each page there: light and dark, wide and narrow.
"""

import json
import os
import re
import subprocess
import sys

import pytest
from browser import chromium, expect, serving, tab_on  # noqa: F401
from conftest import SHARED, ask, run

# Data 4, pipeline 4 and tensor 2, with one slow GPU.
SEED = 52
FIELD = SHARED / "corpus/public/field"
PAGES = {
    "overview": ({}, "#parts"),
    "timeline": ({}, "#tracks"),
    "steps": ({}, "#workers"),
    "worker": ({}, "#step-ops"),
    "ops": ({}, "#work"),
    "ops-module": ({"by": "module"}, "#work"),
    "ops-category": ({"by": "category"}, "#work"),
    "ops-name": ({"by": "name"}, "tbody"),
    "collectives": ({}, "#collectives, .state"),
    "flame": ({}, ".flame"),
    "memory": ({}, "#level, .state"),
    "diff": ({"before": "dlrm"}, "#by-op"),
}
# Names that have less room than this cannot be read.
LEAST_NAME_PIXELS = 150


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    exam = [sys.executable, SHARED / "bench/parallel_exam.py", "write", str(SEED), folder / "traces"]
    (folder / "truth.json").write_bytes(subprocess.check_output(exam))
    for name, traces in {
        "exam": folder / "traces",
        "h100": FIELD / "h100_qwen",
        "dlrm": FIELD / "dlrm_8_ranks",
    }.items():
        run("merge", traces, "--out", folder / "sessions" / name)
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with serving("ui", folder / "sessions", "--http", "127.0.0.1:0") as address:
        yield address


@pytest.fixture
def tab(chromium, address):  # noqa: F811
    with tab_on(chromium, address) as tab:
        yield tab


def check_at_each_width(tab, name):
    page = tab.page
    for width in (1366, 1024, 390):
        page.set_viewport_size({"width": width, "height": 800})
        tab.settle()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, (name, width)
        cut = "all => all.filter(it => it.clientWidth > 0 && it.scrollWidth > it.clientWidth).map(it => it.clientWidth)"
        assert min(page.locator("td.name, td.short, .crumb").evaluate_all(cut), default=999) >= LEAST_NAME_PIXELS, name
        assert max(page.locator("h1, h2, dd").evaluate_all("all => all.map(it => it.clientHeight)")) < 300, name
        if "SCREENSHOTS" in os.environ and width != 1024:
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                tab.frames()
                page.screenshot(path=f"{os.environ['SCREENSHOTS']}/{name}-{width}-{theme}.png", full_page=True)


@pytest.mark.parametrize("session", ["h100", pytest.param("exam", marks=pytest.mark.slow)])
def test_every_page_draws_and_fits_from_a_desk_to_a_phone(tab, session):
    for name, (view, content) in PAGES.items():
        tab.open(session=session, page=name.split("-")[0], **view)
        expect(tab.page.locator(content).first).to_be_visible()
        expect(tab.page.locator(".state[role=alert]")).to_have_count(0)
        check_at_each_width(tab, f"{session}-{name}")


def test_a_long_kernel_name_does_not_fill_its_page(tab, folder):
    name = max((op["name"] for op in ask("top", folder / "sessions/h100", "--limit", 0)["ops"]), key=len)
    assert len(name) > 500
    tab.open(session="h100", page="node", name=name)
    expect(tab.page.locator("dd .long")).to_have_text(name)
    check_at_each_width(tab, "h100-node")


def test_the_overview_lays_the_ranks_out_and_leads_from_the_fix_to_its_kernel(tab, folder):
    page = tab.page
    (slow_rank,) = json.loads((folder / "truth.json").read_text())["ranks"]
    diagnosis = ask("diagnose", folder / "sessions/exam")
    tab.open(session="exam")
    assert page.locator("#layout > div").evaluate_all("all => all.map(it => it.children.length)") == [8] * 4
    expect(page.locator("#layout .blamed")).to_have_text([str(slow_rank)])
    expect(page.locator("#job")).to_contain_text(re.compile("data 4 . tensor 2 . pipeline 4"))
    expect(page.locator("#job")).to_contain_text(f"{100 * diagnosis['utilization']['mfu']:.0f}%")

    page.locator(".finding", has_text="compute").first.get_by_role("link", name="See it in the timeline").click()
    tab.settle("timeline")
    expect(page.locator(".gutter button").first).to_contain_text(f"rank {slow_rank} ")
    page.get_by_role("button", name="Next match").click()
    expect(page.locator("#details h2")).to_be_visible()
    expect(page.locator("#search")).to_have_value(diagnosis["findings"][0]["op"])


def selected_is_in_view(tab):
    """Its outline is the only box in the colour of text that is wider than a letter."""
    tab.settle()
    longest_line = """canvas => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let [longest, run] = [0, 0];
        for (let at = 0; at < data.length; at += 4) {
            run = data[at] === 27 && data[at + 1] === 33 && data[at + 3] === 255 ? run + 1 : 0;
            longest = Math.max(longest, run);
        }
        return longest / canvas.width;
    }"""
    return 0.3 < tab.page.locator("#tracks").evaluate(longest_line) < 0.7


def test_a_kernel_leads_to_its_op_and_back_and_a_link_keeps_it(tab):
    page, details = tab.page, tab.page.locator("#details")
    tab.open(session="h100", page="timeline", find="gemm > 20 us", order="longest")
    expect(page.locator("#matches")).to_have_text(re.compile(r"^1 of \d+$"))
    page.locator("#search").press("Enter")
    page.locator("#search").press("Enter")
    expect(page.locator("#matches")).to_have_text(re.compile(r"^3 of \d+$"))
    assert selected_is_in_view(tab)
    kernel, place = details.locator("h2").inner_text(), tab.view()["span"]
    expect(details).to_contain_text(re.compile(r"Inputs.*\[\d+, \d+"))

    details.locator("dd button").click()
    expect(details.locator("h2")).to_have_text(re.compile("^aten::"))
    expect(details).to_contain_text("FLOP")
    assert selected_is_in_view(tab)
    check_at_each_width(tab, "h100-details")
    page.set_viewport_size({"width": 1366, "height": 768})
    page.emulate_media(color_scheme="light")
    details.locator("#launched").get_by_role("button", name=kernel).click()
    expect(details.locator("h2")).to_have_text(kernel)
    assert selected_is_in_view(tab) and tab.view()["span"] == place

    tab.load(page.evaluate("() => location.href"))
    expect(details.locator("h2")).to_have_text(kernel)
    page.keyboard.press("Escape")
    expect(details).to_be_hidden()


def test_a_click_on_a_collective_leads_to_its_other_members(tab):
    page, details = tab.page, tab.page.locator("#details")
    tab.open(session="exam", page="timeline", find="nccl", order="longest")
    expect(details.locator("#members tbody tr").nth(1)).to_be_visible()
    expect(details).to_contain_text(re.compile(r"Bytes\d+.* [kMG]B"))
    tab.settle()
    page.keyboard.press("Escape")
    expect(details).to_be_hidden()
    # The call fills the middle third of the window, and its mark lies under its worker's band.
    worker = page.locator(f"#track-{tab.asked('span')[-1]['worker'][0]}")
    worker.scroll_into_view_if_needed()
    tab.settle()
    canvas = page.locator("#tracks").bounding_box()
    page.mouse.click(canvas["x"] + canvas["width"] / 2, worker.bounding_box()["y"] + 24)
    other = details.locator("#members tr:not(.marked) button").first
    label = other.inner_text()
    other.click()
    expect(details.locator("#members tr.marked")).to_contain_text(label)
    assert selected_is_in_view(tab)
    check_at_each_width(tab, "exam-details")


def hover_a_dot(tab, canvas):
    first_filled = """canvas => {
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let at = 0;
        const isFill = at => data[4 * at + 3] > 100 && data[4 * at + 2] - data[4 * at] > 100;
        while (4 * at < data.length && ![at, at + 1, at + 2].every(isFill)) at++;
        return { x: at % width, y: Math.floor(at / width) };
    }"""
    tab.page.locator(canvas).hover(position=tab.page.locator(canvas).evaluate(first_filled))
    return tab.page.get_by_role("tooltip")


def test_the_plots_and_their_tables_have_the_commands_figures(tab, folder):
    rows = ask("collectives", folder / "sessions/exam")["collectives"]
    tab.open(session="exam", page="collectives")
    assert tab.column("#collectives", 1) == [row["kind"] for row in rows[:100]]
    expect(hover_a_dot(tab, "#bandwidth")).to_contain_text("B/s")
    (slow_rank,) = json.loads((folder / "truth.json").read_text())["ranks"]
    assert any(name.startswith(f"rank {slow_rank} ") for name in tab.column("#latecomers", 1))

    ops = ask("top", folder / "sessions/h100", "--by", "op")["ops"]
    tab.open(session="h100", page="ops")
    assert tab.column("#work", 1)[:20] == [op["short_name"] for op in ops]
    expect(hover_a_dot(tab, "#roofline")).to_contain_text("flops a byte")
    assert re.search(r"\[\d+, \d+", tab.column("#shapes", 2)[0])

    tab.open(session="h100", page="memory")
    expect(tab.page.locator("#peak")).to_contain_text(re.compile(r"The peak is [\d.]+ GB, .* of the device's"))
    tab.page.get_by_role("link", name="See the peak in the timeline").click()
    tab.settle("timeline")


@pytest.mark.parametrize("session, workers", [("exam", ["blamed", "typical"]), ("h100", [""])])
def test_the_report_has_it_all_with_no_server_and_its_diagnosis_with_no_script(chromium, folder, session, workers):  # noqa: F811
    report = folder / f"{session}.html"
    printed = run("diagnose", folder / "sessions" / session, "--html", report).stdout.decode()
    with tab_on(chromium, "nowhere", offline=True) as tab:
        tab.load(report.as_uri())
        expect(tab.page.locator(".verdict p")).to_have_text(printed.splitlines()[1].replace("`", ""))
        of_many = [".finding", "#collectives", "#layout"] if session == "exam" else []
        for part in ["#parts", "#job", "#work", "#roofline", *of_many]:
            expect(tab.page.locator(part).first).to_be_visible()
        expect(tab.page.locator(".gutter [aria-expanded=true]")).to_contain_text(workers)
        assert sum(tab.pixels("#tracks").values()) > 10_000
        check_at_each_width(tab, f"{session}-report")
    with tab_on(chromium, "nowhere", java_script_enabled=False) as tab:
        tab.page.goto(report.as_uri())
        assert printed.strip() in tab.page.locator("pre").inner_text()

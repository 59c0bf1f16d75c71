"""The pages of `fleetprof ui`, in Chromium."""

import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from browser import chromium, expect, serving, tab_on, write_job  # noqa: F401
from conftest import SHARED, ask, run, wait_until

HOT, COMPUTE, WAIT = "213,94,0", "0,114,178", "230,159,0"
OP = "<img src=x onerror=alert(1)>\"'&amp;#%\x07\n\u202eop"
SHOWN_OP = "<img src=x onerror=alert(1)>\"'&amp;#%\\u{7}\\n\\u{202e}op"
HOST = "<u>\"'&host=,\x1b\u202e"
SHOWN_HOST = "<u>\"'&host=,\\u{1b}\\u{202e}"
UNSEEN = re.compile("[\x07\x1b\u202e]")
CROWD, SLOW = 200, 151


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    inputs = {
        "slow": [SHARED / "corpus/kineto/slow_op", "--ranks-per-host", 2],
        "healthy": [SHARED / "corpus/kineto/healthy", "--ranks-per-host", 2],
        "graph": [SHARED / "corpus/tfprof/ps_2workers/hosts"],
        "hostile": [write_job(folder / "hostile-traces", ["plain", HOST, "other"], OP, 1)],
        "crowd": [write_job(folder / "crowd-traces", [f"n{rank:03}" for rank in range(CROWD)], "work", SLOW)],
    }
    for name, arguments in inputs.items():
        run("merge", *arguments, "--out", folder / name)
    return {name: folder / name for name in inputs}


@pytest.fixture(scope="module")
def address(profiles):
    with serving("ui", *profiles.values(), "--http", "127.0.0.1:0") as address:
        yield address


@pytest.fixture
def tab(chromium, address):  # noqa: F811
    with tab_on(chromium, address) as tab:
        yield tab


def click_hottest_cell(tab):
    x, y = tab.page.locator("#heat").evaluate(
        f"""canvas => {{
            const {{ data, width }} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const isHot = at => data.slice(4 * at, 4 * at + 3).toString() === "{HOT}";
            let at = 0;
            while (4 * at < data.length && !isHot(at)) at++;
            return [at % width + 2, Math.floor(at / width) + 1];
        }}"""
    )
    tab.page.locator("#heat").click(position={"x": x, "y": y})
    tab.settle("worker")


@pytest.mark.parametrize("session", ["slow", "crowd"])
def test_the_hottest_cell_leads_to_the_culprits_op(tab, profiles, session):
    diagnosis = ask("diagnose", profiles[session])
    (finding,) = [finding for finding in diagnosis["findings"] if finding["ranks"]]
    ranked = sorted(diagnosis["findings"], key=lambda finding: -finding["saving_ns_per_step"])
    tab.open()
    tab.page.get_by_role("link", name=session, exact=True).click()
    tab.settle("overview")
    expect(tab.page.locator(".verdict")).to_contain_text(diagnosis["summary"])
    expect(tab.page.locator(".finding li")).to_have_text(
        [line.replace("`", "") for it in ranked for line in it["evidence"]]
    )
    click_hottest_cell(tab)
    expect(tab.page.locator("h1")).to_contain_text(re.compile(rf"rank {finding['ranks'][0]}\b", re.I))
    assert tab.column("#step-ops", 1)[0] == finding["op"]


def test_a_column_of_several_steps_opens_the_worst_of_them(tab, profiles):
    steps = [step for step in ask("steps", profiles["slow"])["steps"] if step["rank"] == 0]
    worst = max(steps[1:], key=lambda step: step["compute_ns"] + step["input_ns"] + step["idle_ns"])
    assert worst is not steps[1]
    tab.open(session="slow", page="worker", id=0, step=steps[1]["step"], last=steps[-1]["step"])
    expect(tab.page.locator("h1")).to_have_text(re.compile(f"rank 0 .*, step {worst['step']}$"))


def test_a_job_with_no_slow_worker_has_no_hot_cell(tab):
    tab.open(session="healthy")
    expect(tab.page.locator("h1")).to_have_text("bottleneck")
    expect(tab.page.locator(".finding .badge")).to_have_text(["input"])
    pixels = tab.pixels("#heat")
    assert sum(pixels.values()) > 10_000 and HOT not in pixels


def test_the_timeline_opens_on_the_culprit_and_asks_only_for_the_screen(tab):
    tab.open(session="crowd", page="timeline")
    opened = tab.page.locator(".gutter [aria-expanded=true]")
    expect(opened).to_have_text([re.compile(f"n{SLOW}.*blamed"), re.compile("typical")])
    expect(opened.last).to_be_in_viewport()
    pixels = tab.pixels("#tracks")
    assert pixels[COMPUTE] > 10_000 and pixels[WAIT] > 10_000
    first = tab.asked("timeline")[-1]
    assert int(first["to"][0]) - int(first["from"][0]) < 100e6

    tab.page.locator(".gutter button").last.scroll_into_view_if_needed()
    tab.settle()
    assert tab.asked("timeline")[-1]["workers"] != first["workers"]
    assert all(len(query["workers"][0].split(",")) < 30 for query in tab.asked("timeline"))
    assert tab.pixels("#tracks")[WAIT] > 10_000


def test_the_calls_of_a_collective_are_joined_across_workers(tab):
    tab.open(session="hostile", page="timeline")
    canvas = tab.page.locator("#tracks")
    inked_rows = """canvas => {
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const rows = new Array(width).fill(0);
        for (let at = 0; at < data.length; at += 4) rows[(at / 4) % width] += data[at + 3] > 0 && data[at + 2] < 110;
        return Math.max(...rows.slice(width / 2));
    }"""
    dashed = canvas.evaluate(inked_rows)
    canvas.hover(position={"x": canvas.bounding_box()["width"] * 0.92, "y": 24})
    expect(tab.page.get_by_role("tooltip")).to_contain_text("Collective")
    tab.frames()
    assert canvas.evaluate(inked_rows) > dashed > 60


def test_the_timeline_zooms_pans_and_finds_and_its_url_gives_the_same_picture(tab):
    page = tab.page

    def window():
        tab.settle()
        return int(tab.view()["from"]), int(tab.view()["to"]) - int(tab.view()["from"])

    tab.open(session="slow", page="timeline")
    page.keyboard.press("f")
    _, whole = window()
    page.keyboard.press("w")
    start, length = window()
    assert length < whole
    page.mouse.move(900, 400)
    page.mouse.down()
    page.mouse.move(800, 400)
    page.mouse.up()
    assert window()[0] > start and window()[1] == length

    page.keyboard.press("/")
    page.keyboard.type("mlpop")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text(re.compile(r"\d+ of \d+"))
    assert window()[1] < length / 5

    picture = "canvas => canvas.toDataURL()"
    before = page.locator("#tracks").evaluate(picture)
    tab.load(page.evaluate("() => location.href"))
    expect(page.locator("#search")).to_have_value("mlpop")
    assert page.locator("#tracks").evaluate(picture) == before


def test_ops_sort_and_search_and_the_url_keeps_both(tab):
    tab.open(session="slow", page="ops")
    tab.page.get_by_role("button", name="Calls").click()
    expect(tab.page.locator("[aria-sort=descending]")).to_contain_text("Calls")
    tab.page.locator("#search").fill("aten::")
    tab.page.wait_for_url(re.compile("search=aten"))
    tab.settle()
    expect(tab.page.locator("tbody tr", has_not_text="aten::")).to_have_count(0)
    names, calls = tab.column("main", 1), [int(text.replace(",", "")) for text in tab.column("main", 3)]
    assert len(set(calls)) > 2 and calls == sorted(calls, reverse=True)
    tab.load(tab.page.evaluate("() => location.href"))
    assert tab.column("main", 1) == names


def test_one_host_filter_holds_on_every_page(tab, profiles):
    host = ask("hosts", profiles["slow"])["hosts"][1]["name"]
    page = tab.page
    tab.open(session="slow", page="steps")
    assert len(tab.column("#workers", 1)) == 4
    page.locator("#hosts").click()
    page.get_by_role("checkbox", name=host).check()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#workers tbody td:first-child")).to_have_text([re.compile(f" on {host}$")] * 2)
    for name in ("timeline", "ops", "flame", "memory"):
        page.locator(f"#tab-{name}").click()
        tab.settle(name)
        assert tab.asked(name)[-1]["host"] == [host]
    page.go_back()
    tab.settle("flame")
    expect(page.locator("#hosts")).to_contain_text(host)


def test_a_graph_has_a_flame_graph_neighbours_and_memory(tab):
    page = tab.page
    tab.open(session="graph", page="flame", view="code")
    assert page.locator(".flame button").count() > 3
    tab.open(session="graph", page="flame")
    scope = page.locator(".flame button:not(.op)").nth(1)
    name = scope.get_attribute("aria-label")
    scope.click()
    expect(page.locator("#zoomed")).to_have_attribute("aria-label", name)

    tab.open(session="graph", page="memory")
    page.locator("#memory a").first.click()
    tab.settle("node")
    node = page.locator("h1").inner_text()
    consumer = page.locator("#consumers a").first
    name = consumer.inner_text()
    consumer.click()
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("#inputs").get_by_role("link", name=node, exact=True).first).to_be_visible()


def test_the_diff_is_the_command_lines(tab, profiles):
    diff = ask("diff", profiles["healthy"], profiles["slow"])
    tab.open(session="slow", page="diff")
    tab.page.get_by_label("Before").select_option("healthy")
    expect(tab.page.locator(".verdict")).to_contain_text(diff["summary"])
    assert tab.column("#by-op", 1)[0] == diff["ops"][0]["name"]
    tab.page.get_by_role("link", name="Swap them").click()
    expect(tab.page.locator("h1").last).to_have_text("faster")
    tab.page.locator("#by-op a").first.click()
    tab.settle("node")
    expect(tab.page.locator("h1")).to_have_text(diff["ops"][0]["name"])


def test_the_keyboard_alone_reaches_a_step_the_filter_and_the_dark_theme(tab):
    page, press = tab.page, tab.page.keyboard.press
    tab.open(session="hostile")
    for _ in range(25):
        press("Tab")
        if page.evaluate("() => document.activeElement.id") == "heat":
            break
    for key in ["ArrowLeft"] * 6 + ["ArrowRight"] * 2 + ["Enter"]:
        press(key)
    tab.settle("worker")
    expect(page.locator("h1")).to_contain_text(f"{SHOWN_HOST}, step 2")

    press("3")
    tab.settle("steps")
    for key in ("h", "Tab", "Space", "Tab", "Tab", "Tab", "Enter"):
        press(key)
    expect(page.locator("#workers tbody tr")).to_have_count(1)

    press("1")
    tab.settle("overview")
    light = tab.pixels("#heat")
    press("t")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    tab.settle()
    assert tab.pixels("#heat") != light
    press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Host filter")


def assert_only_text(page):
    assert page.locator("u, img[src=x]").count() == 0
    assert not UNSEEN.search(page.locator("body").text_content() + page.title())
    titles = page.locator("[title]").evaluate_all("all => all.map(it => it.title)")
    assert not UNSEEN.search("".join(titles))


@pytest.mark.parametrize(
    "view, shown",
    [
        ({}, [SHOWN_OP, SHOWN_HOST]),
        ({"page": "steps", "host": HOST}, [SHOWN_HOST]),
        ({"page": "worker"}, [SHOWN_OP, SHOWN_HOST]),
        ({"page": "ops"}, [SHOWN_OP, SHOWN_HOST]),
        ({"page": "ops", "by": "op"}, [SHOWN_OP]),
        ({"page": "collectives"}, [SHOWN_HOST]),
        ({"page": "flame"}, [SHOWN_OP]),
        ({"page": "node", "name": OP}, [SHOWN_OP, SHOWN_HOST]),
        ({"page": "timeline"}, [SHOWN_HOST]),
        ({"page": "diff", "before": "hostile"}, [SHOWN_OP, SHOWN_HOST]),
    ],
    ids=lambda value: value.get("page", "overview") if isinstance(value, dict) else "",
)
def test_hostile_names_show_as_text(tab, view, shown):
    tab.open(session="hostile", **view)
    for name in shown:
        expect(tab.page.locator("main")).to_contain_text(name)
    assert_only_text(tab.page)


def test_hostile_names_show_as_text_on_canvases_and_in_tooltips_and_survive_links(tab):
    page = tab.page
    page.add_init_script(
        """window.written = [];
        const { fillText } = CanvasRenderingContext2D.prototype;
        CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
            written.push(text);
            fillText.call(this, text, ...rest);
        };"""
    )
    tab.open(session="hostile")
    page.locator("#tab-ops").click()
    tab.settle("ops")
    page.get_by_role("link", name=SHOWN_OP).click()
    expect(page.locator("h1")).to_have_text(SHOWN_OP)
    page.locator("#tab-timeline").click()
    tab.settle("timeline")
    page.locator("#tracks").hover(position={"x": 400, "y": 55})
    expect(page.get_by_role("tooltip")).to_contain_text(SHOWN_OP)
    assert_only_text(page)
    written = page.evaluate("() => written")
    assert SHOWN_OP in written and not UNSEEN.search("".join(written))


def test_the_html_report_stands_alone_and_shows_hostile_names_as_text(tab, profiles, tmp_path):
    report = tmp_path / "report.html"
    run("diagnose", profiles["hostile"], "--html", report)
    tab.page.goto(report.as_uri())
    for text in ("straggler", "<img src=x onerror=alert(1)>\"'&amp;#%", "<u>\"'&host=,"):
        expect(tab.page.locator("body")).to_contain_text(text, ignore_case=True)
    expect(tab.page.locator(".verdict")).to_contain_text(SHOWN_OP)
    assert_only_text(tab.page)
    assert [url for url in tab.requests if not url.startswith("data:")] == [report.as_uri()]


@pytest.mark.parametrize(
    "view, says",
    [
        ({"page": "ops", "search": "no such op"}, "No op matches"),
        ({"page": "memory"}, "No op records an allocation"),
        ({"page": "flame", "metric": "bytes"}, "Nothing to draw"),
        ({"page": "diff"}, "Choose the session"),
        ({"page": "worker", "id": 99}, "not among the chosen hosts"),
        ({"page": "constructor"}, "There is no such page"),
    ],
)
def test_a_page_with_nothing_to_show_says_why(tab, view, says):
    tab.open(session="hostile", **view)
    expect(tab.page.locator(".state")).to_contain_text(says)


def test_loading_and_errors_show_and_a_retry_recovers(tab):
    page, held = tab.page, []
    tab.open(session="missing")
    expect(page.get_by_role("alert")).to_contain_text("missing")

    page.route("**/overview?*", lambda route: held.append(route), times=1)
    page.goto(f"{tab.origin}#{urlencode({'session': 'slow'})}")
    expect(page.locator("#loading")).to_be_visible()
    wait_until(lambda: tab.frames() or held)
    held[0].fulfill(status=500, body=json.dumps({"error": "The disk is gone."}))
    expect(page.get_by_role("alert")).to_contain_text("The disk is gone.")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("h1")).to_have_text("straggler")
    expect(page.locator("#loading")).to_be_hidden()
    assert [re.search(r"status of (\d+)", error)[1] for error in tab.errors] == ["404", "404", "500"]
    tab.errors.clear()


def test_a_single_profile_opens_at_once_in_the_systems_theme(chromium, profiles):  # noqa: F811
    with (
        serving("ui", profiles["slow"], "--http", "127.0.0.1:0") as address,
        tab_on(chromium, address, color_scheme="dark") as tab,
    ):
        tab.open()
        expect(tab.page.locator("h1")).to_have_text("straggler")
        expect(tab.page.locator("html")).to_have_css("color-scheme", "dark")
        tab.page.locator("#tab-sessions").click()
        expect(tab.page.locator("#sessions tbody tr")).to_have_count(1)
        expect(tab.page.locator("form")).to_have_count(0)


def test_a_new_profile_under_an_old_name_shows_at_once(chromium, profiles, tmp_path):  # noqa: F811
    folder = shutil.copytree(profiles["slow"], tmp_path / "profile")
    with serving("ui", folder, "--http", "127.0.0.1:0") as address, tab_on(chromium, address) as tab:
        tab.open(session="profile", page="steps")
        shutil.rmtree(folder)
        shutil.copytree(profiles["healthy"], folder)
        tab.page.locator("#tab-overview").click()
        expect(tab.page.locator("h1")).to_have_text("bottleneck")


def test_show_more_goes_past_a_thousand_ops(chromium, tmp_path):  # noqa: F811
    spans = [
        {"ph": "X", "cat": "cpu_op", "name": f"op{at}", "pid": 1, "tid": 1, "ts": 10 * at + 5, "dur": 5}
        for at in range(1200)
    ]
    (tmp_path / "many.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": spans}))
    with serving("ui", tmp_path / "many.json", "--http", "127.0.0.1:0") as address, tab_on(chromium, address) as tab:
        tab.open(session="many.json", page="ops", limit=900)
        tab.page.get_by_role("button", name="Show more").click()
        expect(tab.page.locator("tbody tr")).to_have_count(1200)


def test_a_wrong_password_gets_a_page(chromium, profiles, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FLEETPROF_TOKEN", "the-right-token-is-long-enough")
    wrong = {"username": "me", "password": "wrong"}
    with (
        serving("ui", profiles["slow"], "--http", "127.0.0.1:0") as address,
        tab_on(chromium, address, http_credentials=wrong) as tab,
    ):
        assert tab.page.goto(tab.origin).status == 401
        expect(tab.page.locator("h1")).to_have_text("fleetprof did not let you in")
        expect(tab.page.get_by_role("link", name="Sign in again")).to_be_visible()
        tab.errors.clear()

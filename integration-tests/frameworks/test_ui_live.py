"""The pages of a live aggregator, in Chromium."""

import re
import signal
import sys

import pytest
import test_jobs
from browser import chromium, expect, tab_on  # noqa: F401
from conftest import SHARED, measures_time
from test_jobs import PYTHONS

fleet = test_jobs.fleet

# It ends up waiting inside Python's own library.
STALLING_JOB = """
import concurrent.futures, time
import fleetprof

fleetprof.attach()
for step in range(60):
    fleetprof.step(step)
    time.sleep(0.02)
concurrent.futures.wait([concurrent.futures.Future()])
"""


@pytest.fixture
def tab(chromium, fleet):  # noqa: F811
    with tab_on(chromium, fleet.http) as tab:
        yield tab


@measures_time
def test_from_the_capture_form_to_the_slow_op_in_one_click(fleet, tab):
    hosts = ["a", "<b>&'b\""]
    for rank, host in enumerate(hosts):
        fleet.agent(host)
        env = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "21450"}
        fault = ["--fault", "slow_op", "--module", "mlp", "--delay-ms", 150, "--fault-rank", 1]
        fleet.launch(host, PYTHONS["torch"], SHARED / "jobs/torch_ddp.py", "--seconds", 150, *fault, env=env)
    page = tab.page
    tab.open()
    expect(page.locator(".alert")).to_contain_text(hosts[1], timeout=90_000)
    expect(page.locator("#live tr.marked")).to_contain_text(re.compile(re.escape(hosts[1]) + r".*\d ms"))
    assert page.locator("#live canvas").first.evaluate(
        "it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean)"
    )

    page.get_by_label("Length").fill("10")
    page.get_by_role("button", name="Capture").click()
    expect(page.locator("#progress tbody td:first-child")).to_have_text(sorted(hosts))
    expect(page.locator("h1")).to_have_text("straggler", timeout=60_000)
    assert len(fleet.manifest(tab.view()["session"])["hosts"][0]["workers"][0]["steps"]) == 10

    page.get_by_role("link", name="See its step").first.click()
    tab.settle("worker")
    expect(page.locator("h1")).to_contain_text(hosts[1])
    first = page.locator("#step-ops tbody tr").first
    expect(first).to_have_class("marked")
    expect(first).to_be_in_viewport()
    name, _, _, here, peers, _ = first.locator("td").all_inner_texts()
    assert name == "MlpOp"
    assert float(here.removesuffix(" ms")) - float(peers.removesuffix(" ms")) == pytest.approx(150, rel=0.25)

    page.get_by_role("link", name="See the timeline").click()
    tab.settle("timeline")
    expect(page.locator(".gutter p", has_text="CPU user")).to_have_count(2)
    page.locator("#tab-memory").click()
    expect(page.locator("#counters canvas").first).to_be_visible()
    expect(page.locator("#peak")).to_contain_text(re.compile(r"The peak is \d+ MB"))

    tab.open(session=tab.view()["session"], page="timeline", find="MlpOp", order="longest")
    expect(page.locator("#details")).to_contain_text(re.compile(r"Module.*Source.*torch_ddp.py:\d+"))


def test_an_idle_aggregator_says_what_to_do_and_its_loss_is_noticed(fleet, tab):
    page = tab.page
    tab.open()
    expect(page.locator(".state h2")).to_have_text(["No sessions yet", "No host is connected"])
    assert tab.errors == []

    page.get_by_label("Name").fill("not/plain")
    page.get_by_role("button", name="Capture").click()
    expect(page.get_by_role("alert")).to_contain_text("not/plain")
    expect(page.get_by_role("button", name="Capture")).to_be_enabled()
    page.get_by_label("Name").fill("")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.get_by_role("button", name="Capture").click()
    expect(page.get_by_role("alert").locator("code").first).to_have_text("fleetprof agent")
    fleet.agent("a")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Capture").click()
    expect(page.get_by_role("alert")).to_contain_text("choose to wait for the job")
    assert not re.search("--|`", page.get_by_role("alert").inner_text())

    tab.open(page="sessions", capture="gone")
    expect(page.get_by_role("alert")).to_contain_text("no session named gone")
    assert "capture" not in tab.view()
    page.get_by_label("Name").fill("x")

    fleet.aggregator.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    fleet.aggregator.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_have_count(0)
    fleet.aggregator.kill()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.close()
    tab.errors[:] = [error for error in tab.errors if "Failed to load resource" not in error]


def test_a_capture_is_followed_across_a_reload_and_can_be_stopped(fleet, tab, tmp_path):
    fleet.agent("a", "--watch", tmp_path / "traces")
    page = tab.page
    tab.open()
    page.get_by_label("Length").fill("50")
    page.get_by_label("Unit").select_option("seconds")
    page.get_by_label("Name").fill("by-time")
    page.get_by_role("button", name="Capture").click()
    expect(page.locator("#progress")).to_contain_text("tracing")
    page.reload()
    colleague = page.context.new_page()
    colleague.goto(f"{tab.origin}#session=by-time&page=steps")
    expect(colleague.locator("h2")).to_have_text("This capture is still running")
    page.get_by_role("button", name="Stop now").click()
    expect(colleague.locator("h1")).to_have_text("Steps")
    colleague.close()
    tab.settle("overview")
    assert tab.view()["session"] == "by-time"
    for name, says in {"timeline": "No worker", "steps": "No steps", "ops": "No ops", "flame": "Nothing"}.items():
        page.locator(f"#tab-{name}").click()
        tab.settle(name)
        expect(page.locator(".state h2")).to_contain_text(says)


def test_a_stalled_job_shows_its_name_and_own_line_and_a_refresh_leaves_the_reader_alone(fleet, tab, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(STALLING_JOB)
    fleet.agent("a")
    fleet.start([sys.executable, script], {**fleet.host_env("a"), "FLEETPROF_JOB": "nightly"})
    page = tab.page
    tab.open()
    expect(page.locator(".alert")).to_contain_text(re.compile("stall.*Job nightly"), timeout=40_000)
    expect(page.locator(".alert .own")).to_have_text([re.compile(r"train.py:\d+ in <module>")])
    expect(page.locator("#live tbody tr")).to_contain_text(re.compile(r"no step for [\d.]+ s.*nightly"))

    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".alert summary").click()
    page.locator("#live .scroll").evaluate("it => it.scrollLeft = 60")
    page.locator("#live td:first-child span").evaluate("it => getSelection().selectAllChildren(it)")
    page.locator(".alert summary").focus()
    expect(page.locator("#live .badge")).not_to_have_text(page.locator("#live .badge").inner_text())
    expect(page.locator(".alert details")).to_contain_text("frames in libraries")
    expect(page.locator(".alert details div").first).to_be_visible()
    expect(page.locator(".alert summary")).to_be_focused()
    assert page.locator("#live .scroll").evaluate("it => it.scrollLeft") == 60
    assert page.evaluate("() => `${getSelection()}`") == "a"

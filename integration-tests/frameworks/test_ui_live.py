"""The pages of a live aggregator, in Chromium."""

import re

import pytest
import test_jobs
from browser import chromium, expect, tab_on  # noqa: F401
from conftest import SHARED
from test_jobs import PYTHONS

fleet = test_jobs.fleet


@pytest.fixture
def tab(chromium, fleet):  # noqa: F811
    with tab_on(chromium, fleet.http) as tab:
        yield tab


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

    page.get_by_role("link", name="See its step").click()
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


def test_an_idle_aggregator_says_what_to_do_and_its_loss_is_noticed(fleet, tab):
    page = tab.page
    tab.open()
    expect(page.locator(".state h2")).to_have_text(["No sessions yet", "No host is connected"])
    assert tab.errors == []

    page.get_by_label("Name").fill("not/plain")
    page.get_by_role("button", name="Capture").click()
    expect(page.get_by_role("alert")).to_contain_text("not/plain")
    expect(page.get_by_role("button", name="Capture")).to_be_enabled()

    fleet.aggregator.kill()
    expect(page.get_by_role("alert").first).to_contain_text("The server does not answer")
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
    page.get_by_role("button", name="Stop now").click()
    tab.settle("overview")
    assert tab.view()["session"] == "by-time"
    for name, says in {"timeline": "No worker", "steps": "No steps", "ops": "No ops", "flame": "Nothing"}.items():
        page.locator(f"#tab-{name}").click()
        tab.settle(name)
        expect(page.locator(".state h2")).to_contain_text(says)
